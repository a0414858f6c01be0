// Package ginlimit limits gin routes. It has the same options, under the same
// names, as package middleware.
//
// A mount, made by [New] or [Limit], binds rules to [Key] strategies. It adds
// X-RateLimit headers to responses, and answers a refused request with 429,
// Retry-After and an application/problem+json body.
package ginlimit

import (
	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/gate"
)

// New returns middleware that applies the [Rule] options as one all-or-nothing
// decision. Like gin's router, it panics on a mistake such as an unknown rule.
func New(lim *core.Limiter, options ...Option) gin.HandlerFunc {
	g := gate.New(lim, options)
	return func(c *gin.Context) { g.Serve(adapter{}, c.Writer, c.Request, c) }
}

// Limit is New for one limit that is kept in memory, under the rule name "default".
func Limit(limit core.Limit, key Key, options ...Option) gin.HandlerFunc {
	return New(gate.NewSingleRuleLimiter(limit), append([]Option{Rule(gate.DefaultRuleName, key)}, options...)...)
}

// Decision returns the tightest decision of the mounts that a request has met.
// It reports false if none of them limited the request.
func Decision(c *gin.Context) (core.Decision, bool) { return gate.Decision(c.Request.Context()) }

// Decisions returns the decision of each rule of each mount that the request has
// met, outermost first and in the order of the [Rule] options.
func Decisions(c *gin.Context) []core.Decision { return gate.Decisions(c.Request.Context()) }

// Settle replaces the estimate that [Cost] charged with the request's true cost,
// up or down; see [core.Reservation.Settle]. It corrects the named rules on any
// mount around the handler, or else those with a Cost on the innermost mount that
// has one. Each rule is settled once, and one with no Cost only while the handler
// runs. It fails if there is no such charge.
func Settle(c *gin.Context, cost int64, rules ...string) error {
	return gate.Settle(c.Request.Context(), cost, rules)
}

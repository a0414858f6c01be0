// Package middleware applies rate limits and load shedding to net/http handlers. It
// works with ServeMux, chi or any other router.
//
// [New] and [Limit] each create a middleware instance, which binds rules to [Key]
// strategies. By default an instance adds X-RateLimit headers to responses, and
// responds to a rejected request with status 429, Retry-After and an
// application/problem+json body. Instances can be nested. An outer instance is one that
// the request passes through earlier.
package middleware

import (
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/gate"
)

// New returns middleware that applies all its [Rule] options as one all-or-nothing
// decision. Like ServeMux, it panics on invalid configuration, such as a rule that
// limiter does not have.
func New(limiter *core.Limiter, options ...Option) func(http.Handler) http.Handler {
	g := gate.New(limiter, options)
	return func(next http.Handler) http.Handler {
		return &handler{gate: g, next: next, logger: limiter.Logger}
	}
}

// Limit is a shorthand for [New] with a new in-memory limiter that has one rule, named
// "default".
func Limit(limit core.Limit, key Key, options ...Option) func(http.Handler) http.Handler {
	return New(gate.NewSingleRuleLimiter(limit), append([]Option{Rule(gate.DefaultRuleName, key)}, options...)...)
}

// Decision returns the most restrictive decision of the middleware instances that the
// request has passed through. It reports false if none of them made a decision, for
// example because they skipped the request.
func Decision(r *http.Request) (core.Decision, bool) { return gate.Decision(r.Context()) }

// Decisions returns one decision for each rule of each middleware instance that the
// request has passed through, outermost first and in the order of the [Rule] options.
func Decisions(r *http.Request) []core.Decision { return gate.Decisions(r.Context()) }

// Settle replaces the estimate that [Cost] charged with the request's actual cost,
// which may be higher or lower; see [core.Reservation.Settle].
//
// It settles the named rules in every middleware instance around the handler. If no
// rules are named, it uses the innermost instance that has a Cost option, and settles
// the rules to which that option applies. Each rule can be settled once. A rule without
// a Cost option can be settled only while the handler runs. Settle returns an error if
// there is no matching charge.
func Settle(r *http.Request, cost int64, rules ...string) error {
	return gate.Settle(r.Context(), cost, rules)
}

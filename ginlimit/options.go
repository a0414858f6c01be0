package ginlimit

import (
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/gate"
	"github.com/ratelimit/ratelimit/internal/response"
)

type config = gate.Config[*gin.Context]

// An Option configures a mount.
type Option func(*config)

// Rule applies the limiter's rule of that name to each key. Several are layers:
// if one refuses, none is charged, and enclosing mounts take back their charges
// too, but for those of [ByIP] layers.
func Rule(name string, key Key) Option { return func(c *config) { c.Rule(name, key.strategy) } }

// TrustProxies lists the proxies whose X-Forwarded-For is believed: CIDRs, single
// addresses, or "unix" for peers on a unix socket. The client is the rightmost
// address there that is not one of them. Mounts further in that list none take
// the client that this one finds.
func TrustProxies(proxies ...string) Option { return func(c *config) { c.TrustProxies(proxies) } }

// ClientIPHeader names the header that the trusted proxies write, if it is not
// X-Forwarded-For: "Forwarded", or one with a single address such as "X-Real-IP".
func ClientIPHeader(name string) Option { return func(c *config) { c.ClientIPHeader(name) } }

// IPv6Prefix sets how many bits of an IPv6 address name a client. The default is 64.
func IPv6Prefix(bits int) Option { return func(c *config) { c.IPv6Prefix(bits) } }

// Skip lets requests such as health checks pass uncounted. It may be repeated.
func Skip(skip func(*gin.Context) bool) Option { return func(c *config) { c.Skip(skip) } }

// SkipIPs lets clients at these addresses or in these CIDRs pass uncounted.
func SkipIPs(networks ...string) Option { return func(c *config) { c.SkipIPs(networks) } }

// Cost sets how many units a request takes under the named rules, or under all
// that no other Cost names. The default is 1. A cost of 0 passes unless the key is
// in debt, locked out or blocked, and a negative one is an error. The handler can
// correct it with [Settle].
func Cost(cost func(*gin.Context) int64, rules ...string) Option {
	return func(c *config) { c.Cost(cost, rules) }
}

// Plan chooses among the Plans of the named rules, or of all that no other Plan
// names. An unknown plan gets a rule's own limit.
func Plan(plan func(*gin.Context) string, rules ...string) Option {
	return func(c *config) { c.Plan(plan, rules) }
}

// CustomLimit gives a request its own numbers, such as a customer's from your
// database, under the named rules or under all that no other CustomLimit names.
// They go ahead of plans and schedules, and usage is kept. The zero Limit leaves
// the rule's in force. One of another algorithm than the rule's is an error.
func CustomLimit(limit func(*gin.Context) core.Limit, rules ...string) Option {
	return func(c *config) { c.CustomLimit(limit, rules) }
}

// MaxWait holds a request for up to d instead of refusing it. One that would need
// longer is refused at once. Without it, only a leaky bucket holds requests.
func MaxWait(d time.Duration) Option { return func(c *config) { c.MaxWait(d) } }

// RefundIf takes back a request's charge under the named rules, or under all of
// them, if the function accepts the response's status. A handler that panics,
// writes nothing after its client has left, or leaves its answer to outer
// middleware with Context.Error, keeps its charge.
func RefundIf(refund func(status int) bool, rules ...string) Option {
	return func(c *config) { c.RefundIf(refund, rules) }
}

// A HeaderStyle is a set of response headers. Retry-After is sent with all of them.
type HeaderStyle uint8

const (
	// LegacyHeaders are X-RateLimit-Limit, -Remaining and -Reset. They are the default.
	LegacyHeaders = HeaderStyle(response.LegacyHeaders)
	// IETFHeaders are RateLimit and RateLimit-Policy, which list every rule.
	IETFHeaders = HeaderStyle(response.IETFHeaders)
	// AllHeaders are both sets.
	AllHeaders = HeaderStyle(response.AllHeaders)
	// NoHeaders are neither.
	NoHeaders = HeaderStyle(response.NoHeaders)
)

// Headers selects the headers that describe the limit.
func Headers(style HeaderStyle) Option {
	return func(c *config) { c.Headers(response.HeaderStyle(style)) }
}

// OnReject answers refused requests. The headers are set before it runs, the
// status is 429 unless it writes another, and the chain is aborted regardless.
func OnReject(respond func(*gin.Context, core.Decision)) Option {
	return func(c *config) { c.OnReject(adaptResponder(respond)) }
}

// OnError answers requests that could not be decided. Unless it writes another,
// the status is 503 if a [core.FailDeny] rule has no Redis ([core.ErrUnavailable])
// or the request's context ended, and 500 for a mistake such as a negative cost.
func OnError(respond func(*gin.Context, error)) Option {
	return func(c *config) { c.OnError(adaptResponder(respond)) }
}

// adaptResponder suits a gin-style function to the gate. Nil stays nil, for the
// gate to report.
func adaptResponder[T any](respond func(*gin.Context, T)) func(http.ResponseWriter, *gin.Context, T) {
	if respond == nil {
		return nil
	}
	return func(_ http.ResponseWriter, c *gin.Context, outcome T) { respond(c, outcome) }
}

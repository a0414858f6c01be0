package middleware

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/gate"
	"github.com/ratelimit/ratelimit/internal/response"
)

type config = gate.Config[*http.Request]

// An Option configures a middleware instance.
type Option func(*config)

// Rule applies the limiter's rule with the given name, counting requests by key. It may
// be repeated. If any rule rejects a request, none of them is charged. Outer middleware
// instances then refund their charges too, except those of rules that use [ByIP].
func Rule(name string, key Key) Option { return func(c *config) { c.Rule(name, key.strategy) } }

// TrustProxies lists the proxies whose X-Forwarded-For header is trusted. Each is a
// CIDR, a single address, or "unix" for peers on a Unix socket. The client is the
// rightmost address in the header that is not a trusted proxy. An inner middleware
// instance without this option inherits the client address that this instance resolves.
func TrustProxies(proxies ...string) Option { return func(c *config) { c.TrustProxies(proxies) } }

// ClientIPHeader names the header that the trusted proxies write, if it is not
// X-Forwarded-For. It can be "Forwarded", or a header with a single address, such as
// "X-Real-IP". It requires [TrustProxies].
func ClientIPHeader(name string) Option { return func(c *config) { c.ClientIPHeader(name) } }

// IPv6Prefix sets how many leading bits of an IPv6 address identify a client. The
// default is 64.
func IPv6Prefix(bits int) Option { return func(c *config) { c.IPv6Prefix(bits) } }

// Skip exempts the requests for which shouldSkip returns true, such as health checks.
// They are neither limited nor counted. It may be repeated.
func Skip(shouldSkip func(*http.Request) bool) Option { return func(c *config) { c.Skip(shouldSkip) } }

// SkipIPs exempts the clients in networks, each of which is a CIDR or a single address.
// Their requests are neither limited nor counted.
func SkipIPs(networks ...string) Option { return func(c *config) { c.SkipIPs(networks) } }

// Cost sets how many units a request consumes under the named rules. If no rules are named, it
// applies to every rule that no other Cost option names. The default cost is 1, and a negative cost
// is an error. A request with a cost of 0 is allowed unless its key is over the limit, locked out
// or blocked, or the limit is 0. The handler can correct the cost with [Settle].
func Cost(getCost func(*http.Request) int64, rules ...string) Option {
	return func(c *config) { c.Cost(getCost, rules) }
}

// Plan selects a request's entry in the Plans of the named rules. If no rules are
// named, it applies to every rule that no other Plan option names. If a rule has no
// such plan, its default limit applies.
func Plan(getPlan func(*http.Request) string, rules ...string) Option {
	return func(c *config) { c.Plan(getPlan, rules) }
}

// CustomLimit overrides a request's limit under the named rules, for example with a
// customer's limit from your database. If no rules are named, it applies to every rule
// that no other CustomLimit option names.
//
// The limit takes precedence over plans and schedules, and does not reset the key's
// usage. If getLimit returns the zero Limit, nothing is overridden. A limit with a
// different algorithm from the rule's is an error.
func CustomLimit(getLimit func(*http.Request) core.Limit, rules ...string) Option {
	return func(c *config) { c.CustomLimit(getLimit, rules) }
}

// MaxWait delays a request for up to maxWait instead of rejecting it. A request that would have to
// wait longer is rejected immediately, and a delayed request is rejected if capacity does not
// become available in time. maxWait also bounds the wait for a leaky bucket's time slot. Without
// this option, only a leaky bucket delays requests.
func MaxWait(maxWait time.Duration) Option { return func(c *config) { c.MaxWait(maxWait) } }

// RefundIf refunds a request's charges if shouldRefund returns true for the response's
// status. It applies to the named rules, or to all rules if none are named. Nothing is
// refunded if the handler panics, or if the client disconnects and the handler writes
// no response.
func RefundIf(shouldRefund func(status int) bool, rules ...string) Option {
	return func(c *config) { c.RefundIf(shouldRefund, rules) }
}

// A HeaderStyle selects the rate-limit headers of responses. Retry-After is sent in
// every style.
type HeaderStyle uint8

const (
	// LegacyHeaders are X-RateLimit-Limit, -Remaining and -Reset. They are the default.
	LegacyHeaders = HeaderStyle(response.LegacyHeaders)
	// IETFHeaders are RateLimit and RateLimit-Policy, which list every rule.
	IETFHeaders = HeaderStyle(response.IETFHeaders)
	// AllHeaders selects both LegacyHeaders and IETFHeaders.
	AllHeaders = HeaderStyle(response.AllHeaders)
	// NoHeaders disables the rate-limit headers.
	NoHeaders = HeaderStyle(response.NoHeaders)
)

// Headers selects the rate-limit headers of responses. The default is [LegacyHeaders].
func Headers(style HeaderStyle) Option {
	return func(c *config) { c.Headers(response.HeaderStyle(style)) }
}

// OnReject sets the function that responds to a rejected request. The rate-limit
// headers are set before respond runs, and the status is 429 unless respond writes
// another.
func OnReject(respond func(http.ResponseWriter, *http.Request, core.Decision)) Option {
	return func(c *config) { c.OnReject(respond) }
}

// OnError sets the function that responds to a request that the limiter could not check. Unless
// respond writes another status, the status is 503 if the request's context ended or it was
// rejected as [core.Unavailable] during a Redis outage ([core.ErrUnavailable]). It is 500 for an
// invalid request, such as one with a negative cost.
func OnError(respond func(http.ResponseWriter, *http.Request, error)) Option {
	return func(c *config) { c.OnError(respond) }
}

// Package adaptertest runs one test against both HTTP adapters, middleware and ginlimit.
//
// A [Key] or an [Option] holds the equivalent value from each adapter (options.go). An
// [AppFactory] builds a test application from them (apps.go). A [TestCase] is a table of
// requests and expected responses for such an application (test_case.go). Tests
// dot-import this package, so that their tables read like the adapters' own options.
package adaptertest

import (
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	"github.com/ratelimit/ratelimit/middleware"
)

// A Key is the same key strategy in both adapters.
type Key struct {
	NetHTTP middleware.Key
	Gin     ginlimit.Key
}

// An Option is the same option in both adapters.
type Option struct {
	NetHTTP middleware.Option
	Gin     ginlimit.Option
}

// Middleware is the options of one middleware instance.
type Middleware []Option

// Common key strategies.
var (
	Global         = Key{middleware.Global(), ginlimit.Global()}
	ByIP           = Key{middleware.ByIP(), ginlimit.ByIP()}
	ByAPI          = Key{middleware.ByAPI(), ginlimit.ByAPI()}
	ByUserHeader   = Key{middleware.ByUID(HeaderValue("User")), ginlimit.ByUID(AdaptToGin(HeaderValue("User")))}
	ByAPIKeyHeader = ByHeader("x-api-key")
	ByTenantHeader = ByFunc("tenant", HeaderValue("Tenant"))
)

// WithAllHeaders enables both the legacy and the IETF headers.
var WithAllHeaders = Headers(middleware.AllHeaders)

// AdaptToGin converts a net/http callback to a gin callback.
func AdaptToGin[T any](callback func(*http.Request) T) func(*gin.Context) T {
	return func(c *gin.Context) T { return callback(c.Request) }
}

// ByHeader pairs [middleware.ByHeader] with its gin equivalent.
func ByHeader(name string) Key { return Key{middleware.ByHeader(name), ginlimit.ByHeader(name)} }

// ByFunc pairs [middleware.ByFunc] with its gin equivalent.
func ByFunc(label string, getValue func(*http.Request) string) Key {
	return Key{middleware.ByFunc(label, getValue), ginlimit.ByFunc(label, AdaptToGin(getValue))}
}

// Combine pairs [middleware.Combine] with its gin equivalent.
func Combine(first, second Key) Key {
	return Key{middleware.Combine(first.NetHTTP, second.NetHTTP), ginlimit.Combine(first.Gin, second.Gin)}
}

// Rule pairs [middleware.Rule] with its gin equivalent.
func Rule(name string, key Key) Option {
	return Option{middleware.Rule(name, key.NetHTTP), ginlimit.Rule(name, key.Gin)}
}

// TrustProxies pairs [middleware.TrustProxies] with its gin equivalent.
func TrustProxies(proxies ...string) Option {
	return Option{middleware.TrustProxies(proxies...), ginlimit.TrustProxies(proxies...)}
}

// ClientIPHeader pairs [middleware.ClientIPHeader] with its gin equivalent.
func ClientIPHeader(name string) Option {
	return Option{middleware.ClientIPHeader(name), ginlimit.ClientIPHeader(name)}
}

// IPv6Prefix pairs [middleware.IPv6Prefix] with its gin equivalent.
func IPv6Prefix(bits int) Option {
	return Option{middleware.IPv6Prefix(bits), ginlimit.IPv6Prefix(bits)}
}

// Skip pairs [middleware.Skip] with its gin equivalent.
func Skip(shouldSkip func(*http.Request) bool) Option {
	return Option{middleware.Skip(shouldSkip), ginlimit.Skip(AdaptToGin(shouldSkip))}
}

// SkipIPs pairs [middleware.SkipIPs] with its gin equivalent.
func SkipIPs(networks ...string) Option {
	return Option{middleware.SkipIPs(networks...), ginlimit.SkipIPs(networks...)}
}

// Cost pairs [middleware.Cost] with its gin equivalent.
func Cost(getCost func(*http.Request) int64, rules ...string) Option {
	return Option{middleware.Cost(getCost, rules...), ginlimit.Cost(AdaptToGin(getCost), rules...)}
}

// Plan pairs [middleware.Plan] with its gin equivalent.
func Plan(getPlan func(*http.Request) string, rules ...string) Option {
	return Option{middleware.Plan(getPlan, rules...), ginlimit.Plan(AdaptToGin(getPlan), rules...)}
}

// CustomLimit pairs [middleware.CustomLimit] with its gin equivalent.
func CustomLimit(getLimit func(*http.Request) core.Limit, rules ...string) Option {
	return Option{middleware.CustomLimit(getLimit, rules...), ginlimit.CustomLimit(AdaptToGin(getLimit), rules...)}
}

// MaxWait pairs [middleware.MaxWait] with its gin equivalent.
func MaxWait(maxWait time.Duration) Option {
	return Option{middleware.MaxWait(maxWait), ginlimit.MaxWait(maxWait)}
}

// RefundIfStatus is a RefundIf option that matches exactly one status.
func RefundIfStatus(refundedStatus int, rules ...string) Option {
	shouldRefund := func(status int) bool { return status == refundedStatus }
	return Option{middleware.RefundIf(shouldRefund, rules...), ginlimit.RefundIf(shouldRefund, rules...)}
}

// Headers pairs [middleware.Headers] with its gin equivalent.
func Headers(style middleware.HeaderStyle) Option {
	return Option{middleware.Headers(style), ginlimit.Headers(ginlimit.HeaderStyle(style))}
}

// OnReject pairs [middleware.OnReject] with its gin equivalent.
func OnReject(respond func(http.ResponseWriter, *http.Request, core.Decision)) Option {
	return Option{
		middleware.OnReject(respond),
		ginlimit.OnReject(func(c *gin.Context, decision core.Decision) { respond(c.Writer, c.Request, decision) }),
	}
}

// OnError pairs [middleware.OnError] with its gin equivalent.
func OnError(respond func(http.ResponseWriter, *http.Request, error)) Option {
	return Option{
		middleware.OnError(respond),
		ginlimit.OnError(func(c *gin.Context, err error) { respond(c.Writer, c.Request, err) }),
	}
}

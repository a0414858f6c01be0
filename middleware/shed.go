package middleware

import (
	"net/http"

	"github.com/ratelimit/ratelimit/internal/shedgate"
	"github.com/ratelimit/ratelimit/shed"
)

type shedGate = shedgate.Gate[*http.Request]

// Shed returns load-shedding middleware. It admits as many requests as the service can
// complete promptly, and immediately rejects the rest with status 503 and Retry-After.
// A shed request is not charged under any rate limit. Shed panics if shedder or an
// option is invalid.
func Shed(shedder *shed.Shedder, options ...ShedOption) func(http.Handler) http.Handler {
	g := shedgate.New(shedder, options)
	return func(next http.Handler) http.Handler {
		h := &shedHandler{gate: g, next: next}
		if inner := findInnerRouter(next); inner != nil {
			return shedRouter{h, inner}
		}
		return h
	}
}

// A ShedOption configures [Shed].
type ShedOption func(*shedGate)

// ShedPriority assigns a priority to each request. Requests with the lowest priority
// are shed first.
func ShedPriority(getPriority func(*http.Request) shed.Priority) ShedOption {
	return func(g *shedGate) { g.Priority(getPriority) }
}

// ShedSkip exempts the requests for which shouldSkip returns true, such as health
// checks. They are neither shed nor measured. It may be repeated.
func ShedSkip(shouldSkip func(*http.Request) bool) ShedOption {
	return func(g *shedGate) { g.Skip(shouldSkip) }
}

// ShedRoute names a request's route, for which the shedder keeps a separate latency
// baseline. Use it if neither the route pattern nor the path distinguishes requests
// with different latencies, as with GraphQL operations. If getRoute returns an empty
// string, the pattern or the path is used.
func ShedRoute(getRoute func(*http.Request) string) ShedOption {
	return func(g *shedGate) { g.Route(getRoute) }
}

// OnShed sets the function that responds to a shed request. Retry-After is set before
// respond runs, and the status is 503 unless respond writes another.
func OnShed(respond func(http.ResponseWriter, *http.Request)) ShedOption {
	return func(g *shedGate) { g.OnShed(respond) }
}

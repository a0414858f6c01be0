package ginlimit

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/internal/shedgate"
	"github.com/ratelimit/ratelimit/shed"
)

type shedGate = shedgate.Gate[*gin.Context]

// Shed returns load-shedding middleware. It admits as many requests as the service can
// complete promptly, and immediately rejects the rest with status 503 and Retry-After.
// A shed request is not charged under any rate limit. Shed panics if shedder or an
// option is invalid.
func Shed(shedder *shed.Shedder, options ...ShedOption) gin.HandlerFunc {
	g := shedgate.New(shedder, options)
	return func(c *gin.Context) {
		if g.ShouldSkip(c) {
			return
		}
		admission, admitted := g.Admit(adapter{}, c.Writer, c.Request, c)
		if admitted {
			runAdmittedHandlers(c, admission)
		}
	}
}

// A ShedOption configures [Shed].
type ShedOption func(*shedGate)

// ShedPriority assigns a priority to each request. Requests with the lowest priority
// are shed first.
func ShedPriority(getPriority func(*gin.Context) shed.Priority) ShedOption {
	return func(g *shedGate) { g.Priority(getPriority) }
}

// ShedSkip exempts the requests for which shouldSkip returns true, such as health
// checks. They are neither shed nor measured. It may be repeated.
func ShedSkip(shouldSkip func(*gin.Context) bool) ShedOption {
	return func(g *shedGate) { g.Skip(shouldSkip) }
}

// ShedRoute names a request's route, for which the shedder keeps a separate latency
// baseline. Use it if neither the route pattern nor the path distinguishes requests
// with different latencies, as with GraphQL operations. If getRoute returns an empty
// string, the pattern or the path is used.
func ShedRoute(getRoute func(*gin.Context) string) ShedOption {
	return func(g *shedGate) { g.Route(getRoute) }
}

// OnShed sets the function that responds to a shed request. Retry-After is set before
// respond runs, and the status is 503 unless respond writes another.
func OnShed(respond func(*gin.Context)) ShedOption {
	if respond == nil {
		return func(g *shedGate) { g.OnShed(nil) }
	}
	return func(g *shedGate) { g.OnShed(func(_ http.ResponseWriter, c *gin.Context) { respond(c) }) }
}

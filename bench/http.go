package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/throttled/throttled/v2"
	ululegin "github.com/ulule/limiter/v3/drivers/middleware/gin"
	ululestd "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	"github.com/ratelimit/ratelimit/middleware"
)

var httpTables = []table{
	{"http-std", "net/http middleware by IP, 10,000 clients", benchmarkStdlibMiddleware},
	{"http-gin", "gin middleware by IP, 10,000 clients", benchmarkGinMiddleware},
}

// A discardWriter is an http.ResponseWriter that discards the body, so that writing adds no cost.
type discardWriter struct {
	header http.Header
	status int
}

func (w *discardWriter) Header() http.Header            { return w.header }
func (w *discardWriter) WriteHeader(status int)         { w.status = status }
func (w *discardWriter) Write(body []byte) (int, error) { return len(body), nil }

// A handlerClient calls a handler directly, with no network. It is not safe for concurrent use.
type handlerClient struct {
	request  *http.Request
	response discardWriter
}

func newHandlerClient(ctx context.Context) *handlerClient {
	return &handlerClient{httptest.NewRequestWithContext(ctx, http.MethodGet, "/orders", nil), discardWriter{header: http.Header{}}}
}

func (c *handlerClient) sendRequest(handler http.Handler, remoteAddr string) (status int) {
	clear(c.response.header)
	c.request.RemoteAddr = remoteAddr
	c.response.status = 0
	handler.ServeHTTP(&c.response, c.request)
	return c.response.status
}

func generateAddresses(count int) []string {
	addresses := make([]string, count)
	for i := range addresses {
		addresses[i] = fmt.Sprintf("198.18.%d.%d:50000", i>>8, i&255)
	}
	return addresses
}

// measureRequests returns the nanoseconds and allocations per request, over 10,000 client
// addresses.
func measureRequests(handler http.Handler, expectedStatus int) []float64 {
	c := newHandlerClient(context.Background())
	addresses := generateAddresses(10_000)
	return measurePerCall(len(addresses), func(i int) {
		assertInRange("status", int64(c.sendRequest(handler, addresses[i])), int64(expectedStatus), int64(expectedStatus))
	})
}

var noContent = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })

func newGinHandler(middlewares ...gin.HandlerFunc) http.Handler {
	r := gin.New()
	r.GET("/orders", append(middlewares, func(c *gin.Context) { c.Status(http.StatusNoContent) })...)
	return r
}

// newHandlerImplementation measures the handler that build returns, which must admit every request.
func newHandlerImplementation(name string, build func() http.Handler) implementation {
	return implementation{name, func() []float64 { return measureRequests(build(), http.StatusNoContent) }}
}

var (
	highLimitWindow = core.FixedWindow(highLimit, time.Hour)
	highLimitBucket = core.TokenBucket(1, time.Minute, 10_000_000)
)

func benchmarkStdlibMiddleware() {
	runComparison(perCallColumns,
		newHandlerImplementation("ours, fixed window", func() http.Handler { return middleware.Limit(highLimitWindow, middleware.ByIP())(noContent) }),
		newHandlerImplementation("ours, token bucket", func() http.Handler { return middleware.Limit(highLimitBucket, middleware.ByIP())(noContent) }),
		implementation{"sethvargo/go-limiter", func() []float64 {
			store, stop := newSethvargoStore()
			defer stop()
			return measureRequests(must(httplimit.NewMiddleware(store, httplimit.IPKeyFunc())).Handle(noContent), http.StatusNoContent)
		}},
		newHandlerImplementation("throttled", func() http.Handler {
			return (&throttled.HTTPRateLimiterCtx{RateLimiter: newThrottledLimiter(), VaryBy: &throttled.VaryBy{RemoteAddr: true}}).RateLimit(noContent)
		}),
		newHandlerImplementation("ulule/limiter", func() http.Handler {
			return ululestd.NewMiddleware(newUluleLimiter(ululememory.NewStore(), highLimit)).Handler(noContent)
		}),
	)
}

func benchmarkGinMiddleware() {
	runComparison(perCallColumns,
		newHandlerImplementation("ours, fixed window", func() http.Handler { return newGinHandler(ginlimit.Limit(highLimitWindow, ginlimit.ByIP())) }),
		newHandlerImplementation("ours, token bucket", func() http.Handler { return newGinHandler(ginlimit.Limit(highLimitBucket, ginlimit.ByIP())) }),
		newHandlerImplementation("ulule/limiter", func() http.Handler {
			return newGinHandler(ululegin.NewMiddleware(newUluleLimiter(ululememory.NewStore(), highLimit)))
		}),
	)
}

package adaptertest

import (
	"net/http"
	"slices"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
	"github.com/ratelimit/ratelimit/middleware"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// A HandlerContext is the argument of a test's handler. Its functions call those of the
// adapter that serves the request.
type HandlerContext struct {
	http.ResponseWriter
	Request   *http.Request
	Decision  func() (core.Decision, bool)
	Decisions func() []core.Decision
	Settle    func(cost int64, rules ...string) error
}

// DoNothing is a handler that responds with an empty 200.
func DoNothing(HandlerContext) {}

// NewHandler converts a test's handler to an http.Handler.
func NewHandler(handle func(HandlerContext)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle(HandlerContext{
			ResponseWriter: w,
			Request:        r,
			Decision:       func() (core.Decision, bool) { return middleware.Decision(r) },
			Decisions:      func() []core.Decision { return middleware.Decisions(r) },
			Settle:         func(cost int64, rules ...string) error { return middleware.Settle(r, cost, rules...) },
		})
	})
}

// An AppFactory builds an application in which handle serves GET /a, GET /b,
// GET /orders/{id} and POST /a. configs lists its middleware, outermost first.
type AppFactory func(limiter *core.Limiter, handle func(HandlerContext), configs ...Middleware) http.Handler

// NewNetHTTPApp is the [AppFactory] of package middleware.
func NewNetHTTPApp(limiter *core.Limiter, handle func(HandlerContext), configs ...Middleware) http.Handler {
	mux := http.NewServeMux()
	for _, pattern := range []string{"GET /a", "GET /b", "GET /orders/{id}", "POST /a"} {
		mux.Handle(pattern, NewHandler(handle))
	}
	var app http.Handler = mux
	for _, config := range slices.Backward(configs) {
		app = NewNetHTTPWrapper(limiter, config)(app)
	}
	return app
}

// NewGinApp is the [AppFactory] of package ginlimit.
func NewGinApp(limiter *core.Limiter, handle func(HandlerContext), configs ...Middleware) http.Handler {
	app := gin.New() // like gin.Default, this engine trusts any X-Forwarded-For
	for _, config := range configs {
		app.Use(newGinMiddleware(limiter, config))
	}
	handler := func(c *gin.Context) {
		handle(HandlerContext{
			ResponseWriter: c.Writer,
			Request:        c.Request,
			Decision:       func() (core.Decision, bool) { return ginlimit.Decision(c) },
			Decisions:      func() []core.Decision { return ginlimit.Decisions(c) },
			Settle:         func(cost int64, rules ...string) error { return ginlimit.Settle(c, cost, rules...) },
		})
	}
	for _, path := range []string{"/a", "/b", "/orders/:id"} {
		app.GET(path, handler)
	}
	app.POST("/a", handler)
	return app
}

// A Wrapper is any net/http middleware.
type Wrapper = func(http.Handler) http.Handler

// A WrapperFactory builds one rate-limiting middleware instance as a [Wrapper], so that
// a test can mix the adapters and insert other middleware between instances.
type WrapperFactory func(*core.Limiter, Middleware) Wrapper

// WrapperFactories has the factory of each adapter, by name.
var WrapperFactories = map[string]WrapperFactory{"net-http": NewNetHTTPWrapper, "gin": newGinWrapper}

// NewNetHTTPWrapper is the [WrapperFactory] of package middleware.
func NewNetHTTPWrapper(limiter *core.Limiter, config Middleware) Wrapper {
	var options []middleware.Option
	for _, option := range config {
		options = append(options, option.NetHTTP)
	}
	return middleware.New(limiter, options...)
}

// newGinWrapper runs the middleware in a gin engine of its own.
func newGinWrapper(limiter *core.Limiter, config Middleware) Wrapper {
	ginMiddleware := newGinMiddleware(limiter, config)
	return func(next http.Handler) http.Handler {
		app := gin.New()
		app.Any("/*path", ginMiddleware, gin.WrapH(next))
		return app
	}
}

func newGinMiddleware(limiter *core.Limiter, config Middleware) gin.HandlerFunc {
	var options []ginlimit.Option
	for _, option := range config {
		options = append(options, option.Gin)
	}
	return ginlimit.New(limiter, options...)
}

// RunOnEachAdapter runs test as one subtest for each adapter.
func RunOnEachAdapter(t *testing.T, test func(*testing.T, AppFactory)) {
	t.Run("net-http", func(t *testing.T) { test(t, NewNetHTTPApp) })
	t.Run("gin", func(t *testing.T) { test(t, NewGinApp) })
}

// RunOnEachAdapterPair runs test for each combination of an outer and an inner adapter.
func RunOnEachAdapterPair(t *testing.T, test func(t *testing.T, outer, inner WrapperFactory)) {
	for outerName, outer := range WrapperFactories {
		for innerName, inner := range WrapperFactories {
			t.Run(outerName+" around "+innerName, func(t *testing.T) { test(t, outer, inner) })
		}
	}
}

// RunOnEachStoreAndAdapter runs test for each combination of a store and an adapter,
// under a fake clock that starts at [Epoch].
func RunOnEachStoreAndAdapter(t *testing.T, test func(*testing.T, storetest.Backend, AppFactory)) {
	RunOnEachAdapter(t, func(t *testing.T, newApp AppFactory) {
		storetest.RunOnEachStore(t, func(t *testing.T, store storetest.Backend) { test(t, store, newApp) })
	})
}

// Stdlib is a net/http server with a different limit and key on each route.
package main

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/example/internal/demo"
	"github.com/ratelimit/ratelimit/middleware"
	"github.com/ratelimit/ratelimit/shed"
)

func main() { demo.Run(newRouter) }

func newRouter(lim *core.Limiter, shedder *shed.Shedder) http.Handler {
	mux := http.NewServeMux()
	okHandler := http.HandlerFunc(handleOK)
	mux.Handle("GET /healthz", okHandler)
	mux.Handle("GET /metrics", promhttp.Handler())

	mux.Handle("GET /api/test", middleware.New(lim, middleware.Rule("test", middleware.ByAPI()))(okHandler))
	mux.Handle("GET /search", middleware.New(lim, middleware.Rule("search", middleware.ByIP()))(okHandler))
	mux.Handle("GET /export", middleware.New(lim, middleware.Rule("export", middleware.ByAPI()))(okHandler))
	mux.Handle("GET /slow", middleware.Shed(shedder)(http.HandlerFunc(handleSlow)))

	limitFailedLogins := middleware.New(lim,
		middleware.Rule("login", middleware.ByIP()),
		middleware.RefundIf(func(status int) bool { return status == http.StatusOK }),
		middleware.OnReject(func(w http.ResponseWriter, _ *http.Request, _ core.Decision) {
			fmt.Fprintf(w, "Too many failed logins. Try again in %s seconds.\n", w.Header().Get("Retry-After"))
		}),
	)
	mux.Handle("POST /login", limitFailedLogins(http.HandlerFunc(handleLogin)))

	// A real server takes the user and the plan from its own authentication.
	byUser := middleware.ByUID(func(r *http.Request) string { return r.Header.Get("X-User") })
	v1 := middleware.New(lim,
		middleware.Rule("site", middleware.Global()),
		middleware.Rule("user", byUser),
		middleware.Rule("route", middleware.ByAPI()),
		middleware.Plan(func(r *http.Request) string { return r.Header.Get("X-Plan") }),
	)
	mux.Handle("GET /v1/orders", v1(okHandler))
	mux.Handle("GET /v1/usage", v1(http.HandlerFunc(handleUsage)))

	// If this inner middleware rejects a request, the charges under v1's rules are rolled back.
	search := middleware.New(lim, middleware.Rule("search", byUser))
	mux.Handle("GET /v1/search/orders", v1(search(okHandler)))
	mux.Handle("GET /v1/search/products", v1(search(okHandler)))
	return mux
}

func handleOK(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }

func handleSlow(w http.ResponseWriter, r *http.Request) {
	demo.RunSlowQuery(r.Context())
	handleOK(w, r)
}

func handleLogin(w http.ResponseWriter, r *http.Request) {
	if r.PostFormValue("password") != "secret" {
		http.Error(w, "wrong password", http.StatusUnauthorized)
		return
	}
	fmt.Fprintln(w, "welcome")
}

func handleUsage(w http.ResponseWriter, r *http.Request) {
	for _, d := range middleware.Decisions(r) {
		fmt.Fprintf(w, "%s: %d of %d used\n", d.Rule, d.Used, d.Limit)
	}
}

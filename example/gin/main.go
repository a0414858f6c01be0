// Gin is a gin server with a different limit and key on each route.
package main

import (
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/example/internal/demo"
	"github.com/ratelimit/ratelimit/ginlimit"
	"github.com/ratelimit/ratelimit/shed"
)

func main() { demo.Run(newRouter) }

func newRouter(lim *core.Limiter, shedder *shed.Shedder) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.Use(gin.Recovery())
	r.GET("/healthz", handleOK)
	r.GET("/metrics", gin.WrapH(promhttp.Handler()))

	r.GET("/api/test", ginlimit.New(lim, ginlimit.Rule("test", ginlimit.ByAPI())), handleOK)
	r.GET("/search", ginlimit.New(lim, ginlimit.Rule("search", ginlimit.ByIP())), handleOK)
	r.GET("/export", ginlimit.New(lim, ginlimit.Rule("export", ginlimit.ByAPI())), handleOK)
	r.GET("/slow", ginlimit.Shed(shedder), handleSlow)

	limitFailedLogins := ginlimit.New(lim,
		ginlimit.Rule("login", ginlimit.ByIP()),
		ginlimit.RefundIf(func(status int) bool { return status == http.StatusOK }),
		ginlimit.OnReject(func(c *gin.Context, _ core.Decision) {
			c.String(http.StatusTooManyRequests, "Too many failed logins. Try again in %s seconds.\n", c.Writer.Header().Get("Retry-After"))
		}),
	)
	r.POST("/login", limitFailedLogins, handleLogin)

	// A real server takes the user and the plan from its own authentication.
	byUser := ginlimit.ByUID(func(c *gin.Context) string { return c.GetHeader("X-User") })
	v1 := r.Group("/v1", ginlimit.New(lim,
		ginlimit.Rule("site", ginlimit.Global()),
		ginlimit.Rule("user", byUser),
		ginlimit.Rule("route", ginlimit.ByAPI()),
		ginlimit.Plan(func(c *gin.Context) string { return c.GetHeader("X-Plan") }),
	))
	v1.GET("/orders", handleOK)
	v1.GET("/usage", handleUsage)

	// If this inner group rejects a request, the charges under v1's rules are rolled back.
	search := v1.Group("/search", ginlimit.New(lim, ginlimit.Rule("search", byUser)))
	search.GET("/orders", handleOK)
	search.GET("/products", handleOK)
	return r
}

func handleOK(c *gin.Context) { c.String(http.StatusOK, "ok\n") }

func handleSlow(c *gin.Context) {
	demo.RunSlowQuery(c.Request.Context())
	handleOK(c)
}

func handleLogin(c *gin.Context) {
	if c.PostForm("password") != "secret" {
		c.String(http.StatusUnauthorized, "wrong password\n")
		return
	}
	c.String(http.StatusOK, "welcome\n")
}

func handleUsage(c *gin.Context) {
	for _, d := range ginlimit.Decisions(c) {
		c.String(http.StatusOK, "%s: %d of %d used\n", d.Rule, d.Used, d.Limit)
	}
}

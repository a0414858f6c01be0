package main

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
)

// rules define the algorithms. Each customer's custom limits replace the parameters of every rule
// except "address".
var rules = []core.Rule{
	{Name: "address", Limit: core.TokenBucket(500, time.Second, 1000)},
	{Name: "rate", Limit: core.TokenBucket(2, time.Second, 10)},
	{Name: "calls", Limit: core.MonthlyQuota(1000, time.UTC)},
	{Name: "tokens", Limit: core.MonthlyQuota(100_000, time.UTC)},
}

const estimatedTokens = 500

func newRouter(lim *core.Limiter) http.Handler {
	byCustomer := ginlimit.ByFunc("org", getCustomerID)
	router := gin.New()
	router.Use(gin.Recovery())

	// The limit by IP address precedes authentication, so that it also limits API key guessing.
	v1 := router.Group("/v1",
		ginlimit.New(lim, ginlimit.Rule("address", ginlimit.ByIP())),
		authenticate,
		ginlimit.New(lim, ginlimit.Rule("rate", byCustomer), ginlimit.CustomLimit(getRateLimit)),
	)

	billed := v1.Group("", ginlimit.New(lim,
		ginlimit.Rule("calls", byCustomer), ginlimit.CustomLimit(getCallQuota),
		ginlimit.RefundIf(func(status int) bool { return status >= http.StatusBadRequest }),
	))
	billed.GET("/models", handleModels)

	// A request that the token quota rejects is not billed as a call.
	billed.POST("/complete", ginlimit.New(lim,
		ginlimit.Rule("tokens", byCustomer), ginlimit.CustomLimit(getTokenQuota),
		ginlimit.Cost(func(*gin.Context) int64 { return estimatedTokens }),
	), handleComplete)

	// A cost of 0 reads the quotas without charging them. OnReject serves the same report to a
	// customer who has exceeded a quota.
	v1.GET("/usage", ginlimit.New(lim,
		ginlimit.Rule("calls", byCustomer), ginlimit.CustomLimit(getCallQuota, "calls"),
		ginlimit.Rule("tokens", byCustomer), ginlimit.CustomLimit(getTokenQuota, "tokens"),
		ginlimit.Cost(func(*gin.Context) int64 { return 0 }),
		ginlimit.OnReject(func(c *gin.Context, _ core.Decision) { handleUsage(c) }),
	), handleUsage)
	return router
}

func handleModels(c *gin.Context) { c.JSON(http.StatusOK, []string{"echo"}) }

// handleComplete simulates a language model that uses one token per byte of input and output.
func handleComplete(c *gin.Context) {
	prompt := c.PostForm("prompt")
	tokens := 2 * int64(len(prompt))
	err := ginlimit.Settle(c, tokens)
	if err != nil {
		slog.Warn("settling the token cost failed", "customer", getCustomerID(c), "cause", err)
	}
	if prompt == "" {
		c.JSON(http.StatusBadRequest, gin.H{"error": "the prompt is missing"})
		return
	}
	c.JSON(http.StatusOK, gin.H{"text": prompt, "tokens": tokens})
}

func handleUsage(c *gin.Context) {
	report := gin.H{}
	for _, d := range ginlimit.Decisions(c) {
		report[d.Rule] = gin.H{"used": d.Used, "limit": d.Limit}
	}
	c.JSON(http.StatusOK, report)
}

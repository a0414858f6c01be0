package ginlimit_test

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
)

func ExampleLimit() {
	r := gin.New()
	r.Use(ginlimit.Limit(core.TokenBucket(10, time.Hour, 2), ginlimit.ByIP()))
	r.GET("/", func(c *gin.Context) { c.String(http.StatusOK, "hello") })

	fmt.Println(sendGet(r, "/").Code, sendGet(r, "/").Code, sendGet(r, "/").Code)
	// Output: 200 200 429
}

func ExampleNew() {
	limiter, err := core.New(core.Config{Rules: []core.Rule{
		{Name: "site", Limit: core.TokenBucket(1000, time.Second, 1000)},
		{Name: "user", Limit: core.SlidingWindow(1, time.Hour)},
	}})
	if err != nil {
		log.Fatal(err)
	}
	r := gin.New()
	v1 := r.Group("/v1", ginlimit.New(limiter,
		ginlimit.Rule("site", ginlimit.Global()),
		ginlimit.Rule("user", ginlimit.ByUID(func(c *gin.Context) string { return c.Query("user") })),
		ginlimit.OnReject(func(c *gin.Context, d core.Decision) {
			c.JSON(http.StatusTooManyRequests, gin.H{"limit": d.Rule})
		}),
	))
	v1.GET("/orders", func(c *gin.Context) {
		d, _ := ginlimit.Decision(c)
		c.String(http.StatusOK, "%s has %d left", d.Key, d.Remaining)
	})

	fmt.Println(sendGet(r, "/v1/orders?user=1001").Body)
	fmt.Println(sendGet(r, "/v1/orders?user=1001").Body)
	// Output:
	// uid:1001 has 0 left
	// {"limit":"user"}
}

func ExampleDecisions() {
	limiter, err := core.New(core.Config{Rules: []core.Rule{
		{Name: "monthly", Limit: core.MonthlyQuota(50, time.UTC)},
		{Name: "reports", Limit: core.FixedWindow(2, time.Hour)},
	}})
	if err != nil {
		log.Fatal(err)
	}
	org := ginlimit.ByFunc("org", func(c *gin.Context) string { return c.Query("org") })
	contracts := map[string]core.Limit{"acme": core.MonthlyQuota(9000, time.UTC)}

	r := gin.New()
	v1 := r.Group("/v1", ginlimit.New(limiter,
		ginlimit.Rule("monthly", org),
		ginlimit.CustomLimit(func(c *gin.Context) core.Limit { return contracts[c.Query("org")] }),
	))
	v1.GET("/report", ginlimit.New(limiter, ginlimit.Rule("reports", org)), func(c *gin.Context) {
		for _, d := range ginlimit.Decisions(c) {
			fmt.Printf("%s: %d of %d used\n", d.Rule, d.Used, d.Limit)
		}
	})

	sendGet(r, "/v1/report?org=acme")
	// Output:
	// monthly: 1 of 9000 used
	// reports: 1 of 2 used
}

package main

import (
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
)

// A customer is a row of your database.
type customer struct {
	id            string
	perSecond     int64
	monthlyCalls  int64 // per billing month
	monthlyTokens int64 // per billing month
	signedUpAt    time.Time
}

// customers represents a cached database query by API key.
var customers = map[string]customer{
	"acme-key":    {id: "acme", perSecond: 50, monthlyCalls: 100_000, monthlyTokens: 5_000_000, signedUpAt: time.Date(2026, time.January, 31, 9, 30, 0, 0, time.UTC)},
	"hobby-key":   {id: "hobby", perSecond: 2, monthlyCalls: 20, monthlyTokens: 3000, signedUpAt: time.Date(2026, time.June, 12, 18, 0, 0, 0, time.UTC)},
	"expired-key": {id: "expired", perSecond: 2, signedUpAt: time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)},
}

func authenticate(c *gin.Context) {
	found, ok := customers[c.GetHeader("X-API-Key")]
	if !ok {
		c.AbortWithStatusJSON(http.StatusUnauthorized, gin.H{"error": "unknown API key"})
		return
	}
	c.Set("customer", found)
}

func getCustomer(c *gin.Context) customer { return c.MustGet("customer").(customer) }

func getCustomerID(c *gin.Context) string { return getCustomer(c).id }

func getRateLimit(c *gin.Context) core.Limit {
	current := getCustomer(c)
	return core.TokenBucket(current.perSecond, time.Second, 5*current.perSecond)
}

func getCallQuota(c *gin.Context) core.Limit {
	current := getCustomer(c)
	return core.MonthlyQuotaFrom(current.monthlyCalls, current.signedUpAt)
}

func getTokenQuota(c *gin.Context) core.Limit {
	current := getCustomer(c)
	return core.MonthlyQuotaFrom(current.monthlyTokens, current.signedUpAt)
}

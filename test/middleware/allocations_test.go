//go:build !race

package middleware_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
)

var highLimitRules = []core.Rule{
	{Name: "fixed", Limit: core.FixedWindow(1e6, time.Minute)},
	{Name: "sliding", Limit: core.SlidingWindow(1e6, Day)},
	{Name: "token", Limit: core.TokenBucket(1, time.Minute, 1e6)},
	{Name: "leaky", Limit: core.LeakyBucket(1, time.Minute, 1)},
	{Name: "quota", Limit: core.DailyQuota(1e6, Epoch.Location())},
}

func TestAllow_DoesNotAllocate(t *testing.T) {
	limiter := NewMemoryLimiter(t, highLimitRules...)
	for _, r := range highLimitRules {
		if allocationCount := testing.AllocsPerRun(100, func() { _, _ = limiter.Allow(t.Context(), r.Name, "uid:1") }); allocationCount != 0 {
			t.Errorf("%s: %v allocations, expected 0", r.Name, allocationCount)
		}
	}
}

func TestMiddleware_AllocatesAtMostTwice(t *testing.T) {
	configs := map[string]Middleware{
		"by IP":       {Rule("fixed", ByIP)},
		"proxied":     {Rule("fixed", ByIP), TrustProxies("192.0.2.1")},
		"by API key":  {Rule("fixed", ByAPIKeyHeader)},
		"three rules": {Rule("token", Global), Rule("sliding", ByUserHeader), Rule("fixed", ByAPI)},
	}
	r := httptest.NewRequest(http.MethodGet, "/a", nil)
	w := httptest.NewRecorder()
	r.Header = http.Header{"User": {"1001"}, "X-Forwarded-For": {"203.0.113.7"}, "X-Api-Key": {"k-0123456789"}}
	RunOnEachAdapter(t, func(t *testing.T, newApp AppFactory) {
		countAllocations := func(configs ...Middleware) float64 {
			app := newApp(NewMemoryLimiter(t, highLimitRules...), DoNothing, configs...)
			return testing.AllocsPerRun(100, func() { app.ServeHTTP(w, r) })
		}
		for name, config := range configs {
			if allocationCount := countAllocations(config) - countAllocations(); allocationCount > 2 {
				t.Errorf("%s: %v allocations, expected at most 2", name, allocationCount)
			}
		}
		nested := []Middleware{{Rule("token", Global)}, {Rule("sliding", ByUserHeader)}, {Rule("fixed", ByIP)}}
		if allocationCount := countAllocations(nested...) - countAllocations(); allocationCount > 3 {
			t.Errorf("three nested single-rule instances: %v allocations, expected at most 3", allocationCount)
		}
	})
}

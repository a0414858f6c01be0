package conformance_test

import (
	"context"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

// The snapshot of the usage under the old limit remains long after that usage has expired
// under the new limit. It must not be counted again.
func TestUsageSnapshot_CountsOnceAfterPermanentChange(t *testing.T) {
	const year = 365 * 24 * time.Hour
	newBillingQuota := func(day int) core.Limit { return core.MonthlyQuotaFrom(10, storetest.Epoch.AddDate(0, 0, day-1)) }
	for name, testCase := range map[string]struct {
		before, after   core.Limit
		oldUsageExpiry  time.Duration // when the old usage has expired under the new limit
		requestInterval time.Duration // long enough to stay within the new limit
	}{
		"fixed":          {core.FixedWindow(10, year), core.FixedWindow(10, time.Minute), time.Minute, 7 * time.Second},
		"sliding window": {core.SlidingWindow(10, year), core.SlidingWindow(10, time.Minute), time.Minute, 7 * time.Second},
		"log":            {core.SlidingLog(10, year), core.SlidingLog(10, time.Minute), time.Minute, 7 * time.Second},
		"token":          {core.TokenBucket(10, year, 10), core.TokenBucket(1, time.Second, 5), 10 * time.Second, 2 * time.Second},
		"leaky":          {core.LeakyBucket(10, year, 9), core.LeakyBucket(1, time.Second, 9), 10 * time.Second, 2 * time.Second},
		"monthly":        {newBillingQuota(1), newBillingQuota(3), 48 * time.Hour, 96 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
				limiter := backend.NewLimiter(t, core.Rule{Name: "api", Limit: testCase.before})
				take := func(cost int64, limit core.Limit) core.Decision {
					decision, err := limiter.Take(context.Background(), core.Request{Checks: []core.Check{{Rule: "api", Key: "k", Cost: cost, Limit: limit}}})
					assert.NoError(t, err)
					return decision
				}
				if !take(10, testCase.before).Allowed || take(1, testCase.after).Allowed {
					t.Fatal("expected the old limit to admit 10 units, and the new limit then to reject 1")
				}
				time.Sleep(testCase.oldUsageExpiry)
				for i := range 30 {
					if decision := take(1, testCase.after); !decision.Allowed {
						t.Fatalf("request %d: actual %+v, expected Allowed", i, decision)
					}
					time.Sleep(testCase.requestInterval)
				}
			})
		})
	}
}

func TestUsageSnapshot_BillingMonthRenewsUnderOtherLimit(t *testing.T) {
	storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
		limiter := backend.NewLimiter(t, core.Rule{Name: "api", Limit: core.MonthlyQuota(5, time.UTC)})
		billingCheck := core.Check{Rule: "api", Key: "k", Cost: 100, Limit: core.MonthlyQuotaFrom(100, storetest.Epoch.AddDate(0, 0, 14))}
		for month := range 2 {
			decision, err := limiter.Take(context.Background(), core.Request{Checks: []core.Check{billingCheck}})
			if err != nil || !decision.Allowed {
				t.Fatalf("month %d: actual %+v and error %v, expected Allowed", month, decision, err)
			}
			assert.NoError(t, limiter.Block(context.Background(), "api", "k", time.Hour))
			time.Sleep(decision.ResetAfter)
		}
	})
}

package conformance_test

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

// These tests cover bugs that are common in other rate limiters and in textbook
// implementations.

func TestSimultaneousRequests_AllCount(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(10, time.Second))
		f.AssertAllowedCount(100, 10)
	})
}

func TestSubsecondWindow_SetsKeyExpiry(t *testing.T) {
	const window = 500 * time.Millisecond
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(1, window), Lockout: window})
		f.AssertAllowedCount(2, 1)
		if client := f.Backend.Client; client != nil {
			keys := client.Keys(f.Context(), "*").Val()
			assert.Equal(f.T, "keys", len(keys), 2)
			for _, key := range keys {
				if ttl := client.PTTL(f.Context(), key).Val(); ttl <= 0 {
					f.Errorf("TTL of %s: actual %v, expected a positive value", key, ttl)
				}
			}
		}
		f.AdvanceTo(window)
		f.TakeCost(1).AssertAllowed()
	})
}

func TestSlidingAlgorithms_ExpireAllEntriesWhenIdle(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.SlidingAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(10, time.Minute))
		for i := range time.Duration(10) {
			f.AdvanceTo(5 * i * time.Second)
			f.TakeCost(1).AssertAllowed()
		}
		f.AdvanceTo(92 * time.Second)
		f.AssertAllowedCount(11, 7)
		f.AdvanceTo(time.Hour)
		f.AssertAllowedCount(11, 10)
	})
}

func TestLeakyBucket_RejectsBeyondQueueSize(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.LeakyBucket(1, time.Second, 2))
		var waiters []*limitertest.PendingRequest
		for range 5 {
			waiters = append(waiters, f.StartRequest(core.Request{Checks: limitertest.NewRequestFor("r").Checks, Pace: true}))
		}
		for i, waiter := range waiters[:3] {
			waiter.AssertEndsAt(time.Duration(i) * time.Second).AssertAllowed().AssertRemaining(int64(2 - i))
		}
		for _, waiter := range waiters[3:] {
			waiter.AssertEndsAt(0).AssertExceeded().AssertRetryAfter(time.Second)
		}
	})
}

func TestMultiRule_RejectedUserDoesNotChargeSite(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "user", Limit: newLimit(2, time.Minute)}, core.Rule{Name: "site", Limit: newLimit(10, time.Minute)})
		userCheck := core.Check{Rule: "user", Key: "uid:1"}
		siteCheck := core.Check{Rule: "site", Key: "k"}
		for _, checks := range [][]core.Check{{userCheck, siteCheck}, {siteCheck, userCheck}} {
			for i := range 8 {
				assert.Equal(f.T, "allowed", f.TakeRequest(core.Request{Checks: checks}).AssertRule("user").Allowed, i < 2)
			}
			f.PeekRule("site").AssertRemaining(8)
			time.Sleep(time.Minute)
		}
	})
}

func TestScriptFlush_KeepsUsage(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(5, time.Minute))
		f.TakeCost(2).AssertAllowed()
		if client := f.Backend.Client; client != nil {
			f.AssertNoError(client.ScriptFlush(f.Context()).Err())
		}
		f.TakeCost(1).AssertAllowed().AssertRemaining(2)
	})
}

package conformance_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

// rejectionCacheTTL is how long an instance may repeat a cached rejection without querying
// Redis.
const rejectionCacheTTL = 100 * time.Millisecond

func TestBlock_RejectsOnEveryInstanceUntilExpiry(t *testing.T) {
	assert.Equal(t, "Reason.String()", core.Blocked.String(), "blocked")
	algorithms := append([]ruletest.Algorithm{
		{Name: "Unlimited", NewLimit: func(int64, time.Duration) core.Limit { return core.Unlimited() }},
	}, ruletest.AllAlgorithms...)
	limitertest.RunCases(t, crossWithVariants(algorithms, map[string]bool{"new key": false, "known key": true}), func(f *limitertest.Fixture, testCase algorithmVariant[bool]) {
		rules := []core.Rule{
			{
				Name: "r", Limit: testCase.newLimit(10, time.Second),
				Plans: map[string]core.Limit{"staff": core.Unlimited(), "pro": testCase.newLimit(20, time.Minute)},
			},
			ruletest.NewHourlyRule("site", 10),
		}
		peer := &limitertest.Fixture{T: f.T, Backend: f.Backend}
		f.UseRules(rules...)
		peer.UseRules(rules...)
		if isKnownKey := testCase.variant; isKnownKey {
			peer.ReserveAndRelease(f.NewRequest(1)).AssertAllowed()
		}
		f.BlockKey(time.Hour)
		for _, elapsed := range []time.Duration{0, 30 * time.Minute, time.Hour - storetest.Tick} {
			f.AdvanceTo(elapsed)
			for _, instance := range []*limitertest.Fixture{f, peer} {
				for _, request := range []core.Request{
					f.NewRequest(1), f.NewRequest(0), withOneHourWait(f.NewRequest(1)), limitertest.NewRequestFor("site", "r"),
					f.WithPlan("staff").NewRequest(1), f.WithPlan("pro").NewRequest(1),
					newCustomLimitRequest(core.Unlimited(), 1), newCustomLimitRequest(testCase.newLimit(500, time.Hour), 1),
				} {
					result := instance.ReserveAndRelease(request).AssertRejected(core.Blocked).AssertRule("r").AssertRetryAfter(time.Hour - elapsed).AssertRemaining(0)
					assert.Equal(f.T, "Waited", result.Waited, 0)
				}
				instance.PeekRule("r").AssertRejected(core.Blocked)
			}
			peer.ReserveAndRelease(newKeyRequest("r", fmt.Sprint("bystander ", elapsed))).AssertAllowed()
			peer.PeekRule("site").AssertAllowed().AssertUsed(0)
		}
		f.AdvanceTo(time.Hour)
		peer.ReserveAndRelease(f.NewRequest(1)).AssertAllowed()
	})
}

func TestBlock_KeepsUsage(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.RateAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(10, longWindow))
		reservation := f.ReserveAllowed(f.NewRequest(4))
		f.BlockKey(time.Minute)
		f.AssertAllowedCount(20, 0)
		f.AssertNoError(reservation.Settle(f.Context(), 6))
		f.TakeCost(1).AssertRejected(core.Blocked)
		f.AdvanceTo(time.Minute)
		f.PeekRule("r").AssertUsed(6)
	})
}

func TestBlock_SurvivesRefundReleaseAndSetRules(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.AllAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(10, time.Second))
		reservation := f.ReserveAllowed(f.NewRequest(1))
		f.BlockKey(time.Hour)
		f.AssertNoError(reservation.Refund(f.Context()))
		f.AssertNoError(reservation.Release(f.Context()))
		f.AdvanceTo(time.Minute)
		f.PeekRule("r").AssertRejected(core.Blocked)
		f.UseLimit(newLimit(50, time.Minute))
		f.PeekRule("r").AssertRejected(core.Blocked).AssertRetryAfter(59 * time.Minute)
	})
}

func TestBlock_KeepsConcurrencySlots(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.InFlight(1))
		holder := f.ReserveAllowed(f.NewRequest(1))
		f.BlockKey(time.Minute)
		f.AdvanceTo(time.Minute) // several lease durations
		f.PeekRule("r").AssertExceeded().AssertUsed(1)
		f.AssertNoError(holder.Release(f.Context()))
		f.PeekRule("r").AssertAllowed()
	})
}

func TestBlock_IsOnlyExtendedAndEndsOnReset(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.AllAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(10, time.Second))
		peer := f.NewPeer(newLimit(10, time.Second))
		f.BlockKey(time.Hour)
		peer.BlockKey(time.Minute)
		peer.PeekRule("r").AssertRejected(core.Blocked).AssertRetryAfter(time.Hour)
		peer.BlockKey(ruletest.MaxPeriod)
		peer.PeekRule("r").AssertRejected(core.Blocked).AssertRetryAfter(ruletest.MaxPeriod)
		f.AssertNoError(f.Reset(f.Context(), "r", "k"))
		f.ReserveAndRelease(f.NewRequest(1)).AssertAllowed()
		f.AdvanceTo(time.Second)
		peer.ReserveAndRelease(f.NewRequest(1)).AssertAllowed()
	})
}

func TestBlock_IsIndependentOfLockout(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(1, time.Second), Lockout: time.Hour})
		f.BlockKey(time.Minute)
		f.AssertAllowedCount(5, 0)
		f.AdvanceTo(time.Minute) // the blocked requests started no lockout
		reservation := f.ReserveAllowed(f.NewRequest(1))
		f.AssertAllowedCount(1, 0)
		f.BlockKey(time.Minute)
		f.AdvanceTo(2 * time.Minute) // the shorter block did not end the lockout
		f.TakeCost(1).AssertRejected(core.LockedOut)
		f.BlockKey(time.Minute)
		f.AssertNoError(reservation.Refund(f.Context()))
		assert.Equal(f.T, "Allowed after the refund", f.TakeCost(1).Allowed, false)
	})
}

func TestBlock_RejectsWaiters(t *testing.T) {
	limitertest.RunAlgorithms(t, waitAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(1, time.Second))
		f.TakeCost(1).AssertAllowed()
		waiter := f.StartWaiter(24 * time.Hour)
		f.NewPeer(newLimit(1, time.Second)).BlockKey(time.Hour)
		f.AdvanceTo(rejectionCacheTTL)
		f.AssertWaitRejected(f.Wait(f.Context(), "r", "k")).AssertRejected(core.Blocked).AssertRetryAfter(time.Hour - rejectionCacheTTL)
		<-waiter.Done
		f.AssertNoError(waiter.Err)
		f.NewResult(waiter.Decision).AssertRejected(core.Blocked)
		assert.Between(f.T, "end time of the waiter", waiter.EndedAt, 0, time.Second)
	})
}

func TestBlock_ValidatesArguments(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.FixedWindow(1, time.Hour))
		assert.ErrorIs(f.T, f.Block(f.Context(), "missing", "k", time.Hour), core.ErrUnknownRule)
		for _, duration := range []time.Duration{-time.Hour, 0, time.Millisecond - 1, ruletest.MaxPeriod + time.Second} {
			assert.ErrorIs(f.T, f.Block(f.Context(), "r", "k", duration), core.ErrInvalidRequest)
		}
		f.TakeCost(1).AssertAllowed()
	})
}

func TestBlock_SurvivesKeyFlood(t *testing.T) {
	runWithKeyLimit(t, ruletest.RateAlgorithms, func(newLimit ruletest.LimitFactory) []core.Rule {
		return []core.Rule{{Name: "flood", Limit: newLimit(1, time.Hour)}}
	}, func(f *limitertest.Fixture, flood func(keys, requests int)) {
		f.AssertNoError(f.Block(f.Context(), "flood", "k", time.Hour))
		flood(20*maxKeys, 2)
		f.TakeRequest(limitertest.NewRequestFor("flood")).AssertRejected(core.Blocked)
	})
}

package conformance_test

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

func TestRefund_ReturnsChargeOnce(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(5, time.Hour))
		reservation := f.ReserveAllowed(f.NewRequest(2))
		f.AssertAllowedCount(4, 3)
		f.AssertNoError(reservation.Refund(f.Context()))
		f.AssertNoError(reservation.Refund(f.Context()))
		f.AssertNoError(reservation.Settle(f.Context(), 9))
		f.AssertAllowedCount(4, 2)
	})
}

func TestRefund_NeverCreditsLaterWindow(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.FixedWindow(2, time.Minute))
		f.TakeCost(1).AssertAllowed()
		f.AdvanceTo(59 * time.Second)
		reservation := f.ReserveAllowed(f.NewRequest(1))
		f.AdvanceTo(61 * time.Second)
		f.TakeCost(1).AssertAllowed()
		f.AssertNoError(reservation.Refund(f.Context()))
		f.AssertNoError(reservation.Refund(f.Context()))
		f.AssertAllowedCount(3, 1)
	})
}

func TestRefund_IgnoresExpiredCharge(t *testing.T) {
	const day = 24 * time.Hour
	limits := map[string]core.Limit{"DailyQuota": core.DailyQuota(2, time.UTC)}
	for _, algorithm := range ruletest.PeriodAlgorithms {
		limits[algorithm.Name] = algorithm.NewLimit(2, day)
	}
	limitertest.RunCases(t, limits, func(f *limitertest.Fixture, limit core.Limit) {
		f.UseLimit(limit)
		reservation := f.ReserveAllowed(f.NewRequest(2))
		f.AdvanceTo(day)
		f.TakeCost(2).AssertAllowed()
		f.AssertNoError(reservation.Refund(f.Context()))
		f.TakeCost(2).AssertExceeded().AssertRetryAfter(day)
	})
}

func TestRefund_ReturnsOnlyUnrefilledTokens(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.TokenBucket(1, time.Second, 10))
		reservation := f.ReserveAllowed(f.NewRequest(5))
		f.AdvanceTo(2 * time.Second)
		f.TakeCost(7).AssertAllowed().AssertRemaining(0)
		f.AssertNoError(reservation.Refund(f.Context()))
		f.PeekRule("r").AssertRemaining(3)
	})
}

func TestSettle_LowersAndRaisesCharge(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(100, time.Minute))
		f.AssertNoError(f.ReserveAllowed(f.NewRequest(50)).Settle(f.Context(), 10))
		f.PeekRule("r").AssertRemaining(90)
		f.AssertNoError(f.ReserveAllowed(f.NewRequest(0)).Settle(f.Context(), 30))
		f.PeekRule("r").AssertRemaining(60)
		f.AssertNoError(f.ReserveAllowed(f.NewRequest(1)).Settle(f.Context(), 160))
		time.Sleep(f.TakeCost(1).AssertExceeded().AssertRemaining(0).RetryAfter - storetest.Tick)
		f.TakeCost(1).AssertExceeded()
		time.Sleep(storetest.Tick)
		f.TakeCost(1).AssertAllowed()
	})
}

func TestSettle_BucketDebtDrainsAtRate(t *testing.T) {
	limitertest.RunCases(t, onePerSecondBuckets, func(f *limitertest.Fixture, limit core.Limit) {
		f.UseLimit(limit)
		f.AssertNoError(f.ReserveAllowed(f.NewRequest(1)).Settle(f.Context(), 60))
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(time.Minute)
	})
}

func TestSettle_AffectsOnlyNamedRules(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "calls", Limit: core.FixedWindow(10, time.Minute)},
			core.Rule{Name: "tokens", Limit: core.SlidingLog(100, time.Minute)})
		reservation := f.ReserveAllowed(limitertest.NewRequestFor("calls", "tokens"))
		assert.ErrorIs(f.T, reservation.Settle(f.Context(), -1), core.ErrInvalidRequest)
		assert.ErrorIs(f.T, reservation.Refund(f.Context(), "typo"), core.ErrUnknownRule)
		f.AssertNoError(reservation.Settle(f.Context(), 40, "tokens"))
		f.PeekRule("calls").AssertRemaining(9)
		f.AssertNoError(reservation.Refund(f.Context()))
		f.PeekRule("calls").AssertRemaining(10)
		f.PeekRule("tokens").AssertRemaining(60)
	})
}

func TestRefund_IgnoresRejectedReservation(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(1, time.Minute))
		f.TakeCost(1).AssertAllowed()
		rejected, err := f.Reserve(f.Context(), f.NewRequest(1))
		f.AssertNoError(err)
		f.AssertNoError(rejected.Refund(f.Context()))
		f.AssertNoError(rejected.Release(f.Context()))
		f.TakeCost(1).AssertExceeded()
	})
}

func TestRefund_KeepsOtherUsageAfterWindowGrows(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.WindowAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(5, time.Second))
		f.TakeCost(4).AssertAllowed()
		time.Sleep(100 * time.Millisecond)
		f.UseLimit(newLimit(5, time.Hour))
		reservation, err := f.Reserve(f.Context(), core.Request{Checks: []core.Check{{Rule: "r", Key: "k"}}})
		time.Sleep(2 * time.Second)
		if err != nil || reservation.Refund(f.Context()) != nil {
			f.Fatal("Reserve or Refund returned an error")
		}
		f.AssertAllowedCount(3, 1)
	})
}

func TestReservation_ZeroValueDoesNothing(t *testing.T) {
	var reservation core.Reservation
	ctx := t.Context()
	for _, err := range []error{
		reservation.Refund(ctx), reservation.Refund(ctx, "r"), reservation.Settle(ctx, 2, "r"),
		reservation.Cancel(ctx), reservation.Release(ctx),
	} {
		assert.ErrorIs(t, err, nil)
	}
}

func TestRefund_AcceptsRemovedRule(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		limit := core.FixedWindow(1, time.Hour)
		f.UseRules(core.Rule{Name: "r", Limit: limit}, core.Rule{Name: "gone", Limit: limit})
		reservation := f.ReserveAllowed(limitertest.NewRequestFor("r", "gone"))
		f.UseLimit(limit)
		f.AssertNoError(reservation.Refund(f.Context(), "r", "gone"))
		f.TakeCost(1).AssertAllowed()
	})
}

func TestZeroCost_IsRejectedWhileInDebt(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.RateAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(10_000, time.Hour))
		for _, cost := range []int64{6000, 4000, 2000} { // the last reservation starts exactly at the limit
			f.AssertNoError(f.ReserveAllowed(f.NewRequest(0)).Settle(f.Context(), cost))
		}
		wait := f.TakeCost(0).AssertExceeded().AssertUsed(12_000).AssertRemaining(0).RetryAfter
		f.AdvanceTo(wait - storetest.Tick)
		f.TakeCost(0).AssertExceeded()
		f.AdvanceTo(wait)
		f.TakeCost(0).AssertAllowed()
	})
}

package conformance_test

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

func TestSetRules_RaisedLimitKeepsUsage(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(10, time.Hour))
		f.AssertAllowedCount(50, 10)
		f.UseLimit(newLimit(20, time.Hour))
		f.AssertAllowedCount(50, 10)
	})
}

func TestSetRules_LoweredLimitKeepsResetTime(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(1000, time.Minute))
		f.TakeCost(1000).AssertAllowed()
		f.UseLimit(newLimit(2, time.Minute))
		f.TakeCost(1).AssertExceeded().AssertRemaining(0).AssertRetryAfter(time.Minute).AssertResetAfter(time.Minute)
		f.AdvanceTo(time.Minute)
		f.TakeCost(2).AssertAllowed()
	})
}

func TestSetRules_SettleUnderLoweredLimitBoundsDebt(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BucketAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		for cost, expected := range map[int64]time.Duration{999: time.Minute, 1001: 90 * time.Second} {
			f.UseLimit(newLimit(1000, time.Minute))
			earlier := f.ReserveAllowed(f.NewRequest(1000))
			f.UseLimit(newLimit(2, time.Minute))
			f.AssertNoError(earlier.Settle(f.Context(), cost))
			f.TakeCost(1).AssertExceeded().AssertRetryAfter(expected)
			f.AssertNoError(f.Reset(f.Context(), "r", "k"))
		}
	})
}

func TestSetRules_NewPeriodAppliesImmediately(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(1, time.Hour))
		f.AssertAllowedCount(2, 1)
		f.UseLimit(newLimit(1, time.Second))
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(time.Second)
		f.UseLimit(newLimit(1, time.Minute))
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(time.Minute)
		f.AdvanceTo(59 * time.Second)
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(time.Second)
	})
}

func TestSetRules_NewAlgorithmHasSeparateUsage(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		limits := []core.Limit{core.DailyQuota(1, time.UTC), core.MonthlyQuota(1, time.UTC)}
		for _, algorithm := range ruletest.PeriodAlgorithms {
			limits = append(limits, algorithm.NewLimit(1, time.Hour))
		}
		for _, limit := range limits {
			f.UseLimit(limit)
			f.AssertAllowedCount(2, 1)
		}
		for _, limit := range limits {
			f.NewPeer(limit).TakeCost(1).AssertExceeded()
		}
	})
}

func TestPlans_ShareUsage(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(2, time.Hour), Plans: map[string]core.Limit{
			"pro": newLimit(5, time.Hour), "staff": core.Unlimited(), "banned": newLimit(0, time.Hour),
		}})
		f.WithPlan("unknown").AssertAllowedCount(3, 2)
		f.WithPlan("staff").TakeCost(100).AssertAllowed().AssertLimit(core.NoLimit).AssertRemaining(core.NoLimit)
		f.WithPlan("banned").TakeCost(1).AssertRejected(core.Closed)
		f.WithPlan("pro").PeekRule("r").AssertLimit(5).AssertRemaining(3)
		f.WithPlan("pro").AssertAllowedCount(4, 3)
		f.TakeCost(1).AssertExceeded().AssertLimit(2).AssertRemaining(0)
	})
}

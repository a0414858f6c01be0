package conformance_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

func TestCustomLimit_TakesPrecedenceAndKeepsUsage(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAndQuotaAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		newHourlyLimit := func(count int64) core.Limit { return newLimit(count, time.Hour) }
		f.UseRules(core.Rule{
			Name: "r", Limit: newHourlyLimit(1), Plans: map[string]core.Limit{"pro": newHourlyLimit(2)},
			Schedule: []core.Range{
				{When: core.EveryDay("00:00", "12:00", time.UTC), Limit: newHourlyLimit(3), Plans: map[string]core.Limit{"pro": newHourlyLimit(4)}},
			},
		})
		request := newCustomLimitRequest(newHourlyLimit(10), 5)
		request.Plan = "pro"
		f.TakeRequest(request).AssertAllowed().AssertLimit(10).AssertUsed(5).AssertRemaining(5)
		f.TakeRequest(request).AssertAllowed().AssertUsed(10)
		f.TakeRequest(request).AssertExceeded().AssertUsed(10)
		f.TakeRequest(newCustomLimitRequest(newHourlyLimit(20), 5)).AssertAllowed().AssertLimit(20).AssertUsed(15) // an upgrade applies at once
		f.TakeRequest(newCustomLimitRequest(core.Unlimited(), 100)).AssertAllowed().AssertLimit(core.NoLimit)
		f.WithPlan("pro").TakeCost(1).AssertExceeded().AssertLimit(4).AssertUsed(15).AssertRemaining(0)
		f.TakeRequest(newCustomLimitRequest(core.Limit{}, 1)).AssertExceeded().AssertLimit(3).AssertUsed(15)
	})
}

func TestCustomLimit_SupportsEveryAlgorithm(t *testing.T) {
	limitertest.RunCases(t, crossWithVariants(ruletest.AllAlgorithms,
		map[string]bool{"limited rule": false, "unlimited rule": true}), func(f *limitertest.Fixture, testCase algorithmVariant[bool]) {
		f.UseLimit(testCase.newLimit(100, time.Hour))
		if isRuleUnlimited := testCase.variant; isRuleUnlimited {
			f.UseLimit(core.Unlimited())
		}
		request := newCustomLimitRequest(testCase.newLimit(1, time.Hour), 1)
		first := f.ReserveAllowed(request)
		f.NewResult(first.Decision).AssertLimit(1).AssertUsed(1).AssertRemaining(0)
		second, err := f.Reserve(f.Context(), request)
		f.AssertNoError(err)
		f.NewResult(second.Decision).AssertExceeded().AssertLimit(1).AssertUsed(1)
		f.AssertNoError(first.Refund(f.Context()))
		f.AssertNoError(first.Release(f.Context()))
		f.AssertNoError(f.ReserveAllowed(request).Release(f.Context()))
	})
}

func TestCustomLimit_ValidationErrorNamesRule(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "orders", Limit: core.FixedWindow(5, time.Hour)},
			core.Rule{Name: "billing", Limit: core.MonthlyQuota(5, time.UTC)}, ruletest.NewHourlyRule("r", 5))
		for rule, limits := range map[string][]core.Limit{
			"orders": {
				core.FixedWindow(-1, time.Hour), core.FixedWindow(5, 0), core.FixedWindow(ruletest.MaxCount+1, time.Hour), core.FixedWindow(5, ruletest.MaxPeriod+storetest.Tick),
				core.SlidingWindow(5, time.Hour), core.TokenBucket(5, time.Hour, 5), core.DailyQuota(5, time.UTC), core.InFlight(5),
			},
			"billing": {core.MonthlyQuota(5, nil), core.MonthlyQuotaFrom(-1, storetest.Epoch), core.DailyQuota(5, time.UTC)},
		} {
			for _, limit := range limits {
				decision, err := f.Take(f.Context(), core.Request{Checks: []core.Check{{Rule: "r", Key: "k"}, {Rule: rule, Key: "k", Limit: limit}}})
				if err == nil || decision.Allowed || !strings.Contains(err.Error(), rule) {
					f.Errorf("%v under rule %s: actual %+v and error %v, expected an error that names the rule", limit, rule, decision, err)
				}
			}
		}
		f.PeekRule("r").AssertUsed(0)
	})
}

func TestZeroLimit_RejectsAsClosed(t *testing.T) {
	assert.Equal(t, "Reason.String()", core.Closed.String(), "closed")
	limitertest.RunAlgorithms(t, ruletest.AllAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		closed := newLimit(0, time.Hour)
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(5, time.Hour), Plans: map[string]core.Limit{"suspended": closed}},
			core.Rule{Name: "shut", Limit: closed})
		for _, request := range []core.Request{
			newCustomLimitRequest(closed, 1), newCustomLimitRequest(closed, 7),
			withOneHourWait(newCustomLimitRequest(closed, 1)), f.WithPlan("suspended").NewRequest(1),
			limitertest.NewRequestFor("r", "shut"),
		} {
			reservation, err := f.Reserve(f.Context(), request)
			f.AssertNoError(err)
			result := f.NewResult(reservation.Decision).AssertRejected(core.Closed).AssertLimit(0).AssertRemaining(0).AssertRetryAfter(0)
			assert.Equal(f.T, "Waited", result.Waited, 0)
		}
		f.PeekRule("r").AssertAllowed().AssertUsed(0)
	})
}

func TestUsage_MatchesDecisionUsed(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.RateAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		assertUsage := func(expected int64) {
			f.Helper()
			actual, err := f.Usage(f.Context(), "r", "k")
			f.AssertNoError(err)
			assert.Equal(f.T, "Usage", actual, expected)
		}
		f.UseLimit(newLimit(10, time.Hour))
		f.PeekRule("r").AssertUsed(0)
		assertUsage(0)
		reservation := f.ReserveAllowed(f.NewRequest(4))
		f.NewResult(reservation.Decision).AssertUsed(4)
		f.TakeCost(7).AssertExceeded().AssertUsed(4)
		f.AssertNoError(reservation.Settle(f.Context(), 25))
		f.PeekRule("r").AssertExceeded().AssertUsed(25).AssertLimit(10).AssertRemaining(0)
		assertUsage(25)
		f.AssertNoError(f.Reset(f.Context(), "r", "k"))
		assertUsage(0)

		f.UseLimit(newLimit(10, time.Second))
		f.TakeRequest(newCustomLimitRequest(newLimit(100, longWindow), 60)).AssertAllowed().AssertUsed(60)
		f.AdvanceTo(time.Hour)
		assertUsage(60)
	})
}

func TestMonthlyQuotaFrom_RenewsOnBillingDay(t *testing.T) {
	newYork := ruletest.MustLoadLocation("America/New_York")
	renewalOn := func(year int, month time.Month, dayOfMonth int) time.Time {
		return time.Date(year, month, dayOfMonth, 21, 0, 0, 0, newYork)
	}
	limitertest.RunCases(t, map[string][]time.Time{
		"day 31": {
			renewalOn(2027, 1, 31), renewalOn(2027, 2, 28), renewalOn(2027, 3, 31), renewalOn(2027, 4, 30),
			renewalOn(2027, 5, 31),
		},
		"leap year":            {renewalOn(2027, 12, 30), renewalOn(2028, 1, 30), renewalOn(2028, 2, 29), renewalOn(2028, 3, 30)},
		"leap day":             {renewalOn(2028, 2, 29), renewalOn(2028, 3, 29)},
		"daylight saving time": {renewalOn(2027, 10, 15), renewalOn(2027, 11, 15), renewalOn(2027, 12, 15), renewalOn(2028, 1, 15)},
	}, func(f *limitertest.Fixture, renewals []time.Time) {
		limit := core.MonthlyQuotaFrom(10, renewals[0])
		f.UseRules(core.Rule{Name: "r", Limit: core.MonthlyQuota(1, time.UTC)}, core.Rule{Name: "own", Limit: limit})
		for i, next := range renewals[1:] {
			requests := []core.Request{newCustomLimitRequest(limit, 10), {Checks: []core.Check{{Rule: "own", Key: "k", Cost: 10}}}}
			f.SleepUntil(renewals[i])
			for _, request := range requests {
				f.TakeRequest(request).AssertAllowed().AssertRemaining(0).AssertResetAfter(next.Sub(renewals[i]))
			}
			f.SleepUntil(next.Add(-storetest.Tick))
			for _, request := range requests {
				f.TakeRequest(request).AssertExceeded().AssertRetryAfter(storetest.Tick)
			}
		}
	})
}

func TestMonthlyQuotaFrom_SurvivesCalendarMonthEnd(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		day := func(month time.Month, dayOfMonth int) time.Time {
			return time.Date(2027, month, dayOfMonth, 0, 0, 0, 0, time.UTC)
		}
		billingQuota := core.MonthlyQuotaFrom(10, day(1, 15).AddDate(-3, 0, 0))
		f.UseLimit(core.MonthlyQuota(100, time.UTC))
		f.SleepUntil(day(1, 20))
		f.TakeRequest(newCustomLimitRequest(billingQuota, 10)).AssertAllowed()
		for _, when := range []time.Time{day(1, 31), day(2, 2)} { // as if the custom limit could not be loaded
			f.SleepUntil(when)
			f.TakeCost(1).AssertAllowed()
		}
		f.TakeRequest(newCustomLimitRequest(billingQuota, 1)).AssertExceeded().AssertRetryAfter(13 * 24 * time.Hour)
		f.SleepUntil(day(2, 15))
		// The first request after the renewal is under the calendar quota.
		f.TakeCost(0).AssertAllowed()
		f.TakeRequest(newCustomLimitRequest(billingQuota, 10)).AssertAllowed()
	})
}

func TestCustomLimit_AllocatesNothingInMemory(t *testing.T) {
	algorithms := append([]ruletest.Algorithm{{Name: "MonthlyQuotaFrom", NewLimit: func(count int64, _ time.Duration) core.Limit {
		return core.MonthlyQuotaFrom(count, storetest.Epoch.Add(-time.Duration(count)*time.Hour))
	}}}, ruletest.RateAlgorithms...)
	for _, algorithm := range algorithms {
		if strings.HasPrefix(algorithm.Name, "Sliding") {
			continue // their state grows with each request under any limit
		}
		f := &limitertest.Fixture{T: t}
		f.Configure(core.Config{Store: core.NewMemoryStore(), Rules: []core.Rule{{Name: "r", Limit: algorithm.NewLimit(1, time.Hour)}}})
		var customers []core.Request
		for count := range int64(500) {
			customers = append(customers, core.Request{
				Checks: []core.Check{{Rule: "r", Key: fmt.Sprint(count), Limit: algorithm.NewLimit(1000+count, time.Hour)}},
			})
		}
		ctx := t.Context()
		assert.Equal(t, algorithm.Name+": allocations for 500 known customers", testing.AllocsPerRun(2, func() {
			for _, request := range customers {
				_, _ = f.Take(ctx, request) // other tests check the decisions
			}
		}), 0)
	}
}

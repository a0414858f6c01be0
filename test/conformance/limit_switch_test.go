package conformance_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

// longWindow is a period in which a bucket refills less than 1% during the first hour of a
// test.
const longWindow = 30 * 24 * time.Hour

func TestLimitSwitch_ShorterLimitKeepsLongerUsage(t *testing.T) {
	// A switchSetup configures the rules, and returns functions that send a request under each
	// limit.
	type switchSetup func(f *limitertest.Fixture, long, short core.Limit) (takeUnderLong, takeUnderShort func(cost int64) limitertest.Result)
	limitertest.RunCases(t, crossWithVariants(ruletest.PeriodAlgorithms, map[string]switchSetup{
		"no plan": func(f *limitertest.Fixture, long, short core.Limit) (_, _ func(int64) limitertest.Result) {
			f.UseRules(core.Rule{Name: "r", Limit: short, Plans: map[string]core.Limit{"pro": long}})
			return f.WithPlan("pro").TakeCost, f.TakeCost
		},
		"custom limit": func(f *limitertest.Fixture, long, short core.Limit) (_, _ func(int64) limitertest.Result) {
			f.UseLimit(short)
			return func(cost int64) limitertest.Result { return f.TakeRequest(newCustomLimitRequest(long, cost)) }, f.TakeCost
		},
		"schedule": func(f *limitertest.Fixture, long, short core.Limit) (_, _ func(int64) limitertest.Result) {
			f.UseRules(core.Rule{Name: "r", Limit: long, Schedule: []core.Range{{When: core.EveryDay("00:01", "00:25", time.UTC), Limit: short}}})
			return f.TakeCost, f.TakeCost
		},
		"another instance": func(f *limitertest.Fixture, long, short core.Limit) (_, _ func(int64) limitertest.Result) {
			f.UseLimit(long)
			return f.TakeCost, f.NewPeer(short).TakeCost
		},
	}), func(f *limitertest.Fixture, testCase algorithmVariant[switchSetup]) {
		takeUnderLong, takeUnderShort := testCase.variant(f, testCase.newLimit(100, longWindow), testCase.newLimit(10, time.Minute))
		takeUnderLong(100).AssertAllowed()
		f.AdvanceTo(2 * time.Minute)
		takeUnderShort(1)
		f.AdvanceTo(20 * time.Minute)
		takeUnderShort(10).AssertAllowed() // the old usage has expired under the shorter limit
		takeUnderShort(1).AssertExceeded()
		f.AdvanceTo(30 * time.Minute)
		takeUnderLong(1).AssertExceeded().AssertRemaining(0)
		f.AdvanceTo(longWindow * 5 / 4) // a bucket may also count the 10 units under the shorter limit
		takeUnderLong(100).AssertAllowed()
	})
}

func TestLimitSwitch_SettleKeepsLongerUsage(t *testing.T) {
	limitertest.RunCases(t, crossWithVariants(ruletest.PeriodAlgorithms,
		map[string]int64{"refund": 0, "lower": 2, "higher": 20}), func(f *limitertest.Fixture, testCase algorithmVariant[int64]) {
		long := testCase.newLimit(100, longWindow)
		f.UseLimit(testCase.newLimit(10, time.Minute))
		f.TakeRequest(newCustomLimitRequest(long, 100)).AssertAllowed()
		f.AdvanceTo(2 * time.Minute)
		f.TakeCost(0)
		f.AdvanceTo(20 * time.Minute)
		f.AssertNoError(f.ReserveAllowed(f.NewRequest(5)).Settle(f.Context(), testCase.variant))
		f.AdvanceTo(30 * time.Minute)
		f.TakeRequest(newCustomLimitRequest(long, 1)).AssertExceeded()
		f.AssertNoError(f.Reset(f.Context(), "r", "k"))
		f.TakeRequest(newCustomLimitRequest(long, 100)).AssertAllowed()
	})
}

func TestLimitSwitch_EnforcesEachLimitWhenInterleaved(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		plans := []struct {
			count    int64
			period   time.Duration
			admitted []time.Time
		}{{count: 3, period: time.Second}, {count: 8, period: time.Minute}, {count: 20, period: time.Hour}}
		rule := core.Rule{Name: "r", Limit: newLimit(1, time.Second), Plans: map[string]core.Limit{}}
		for i, plan := range plans {
			rule.Plans[fmt.Sprint(i)] = newLimit(plan.count, plan.period)
		}
		f.UseRules(rule)
		random := rand.New(rand.NewPCG(4, 3))
		for range 80 {
			time.Sleep([]time.Duration{0, 300 * time.Millisecond, 2 * time.Second, 15 * time.Second, 70 * time.Second}[random.IntN(5)])
			i := random.IntN(len(plans))
			for cost := 1 + random.Int64N(3); f.WithPlan(fmt.Sprint(i)).TakeCost(cost).Allowed; {
				plans[i].admitted = append(plans[i].admitted, slices.Repeat([]time.Time{time.Now()}, int(cost))...)
			}
		}
		for _, plan := range plans {
			for first, from := range plan.admitted {
				for laterCount, until := range plan.admitted[first:] {
					duration := until.Sub(from)
					maxAdmitted := plan.count
					switch {
					case strings.Contains(f.Name(), "Bucket"):
						maxAdmitted += plan.count * int64(duration) / int64(plan.period)
					case strings.Contains(f.Name(), "Fixed"):
						maxAdmitted *= 2
					}
					if duration < plan.period && int64(laterCount) >= maxAdmitted {
						f.Fatalf("%d per %v admitted %d in %v", plan.count, plan.period, laterCount+1, duration)
					}
				}
			}
		}
	})
}

func TestLimitSwitch_DailyQuotaSurvivesEarlierMidnight(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.DailyQuota(10, time.UTC))
		f.TakeCost(10).AssertAllowed()
		east := core.DailyQuota(100, time.FixedZone("east", 12*3600))
		for _, hour := range []time.Duration{11, 13} {
			f.AdvanceTo(hour * time.Hour)
			f.TakeRequest(newCustomLimitRequest(east, 1)).AssertAllowed()
		}
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(11 * time.Hour)
	})
}

func TestLimitSwitch_BucketRefillsAtOldRateUntilChange(t *testing.T) {
	buckets := []ruletest.Algorithm{
		{Name: "TokenBucket", NewLimit: func(rate int64, period time.Duration) core.Limit { return core.TokenBucket(rate, period, 100) }},
		{Name: "LeakyBucket", NewLimit: func(rate int64, period time.Duration) core.Limit { return core.LeakyBucket(rate, period, 99) }},
	}
	limitertest.RunCases(t, crossWithVariants(buckets, map[string]int64{"slower": 10, "faster": 200}), func(f *limitertest.Fixture, testCase algorithmVariant[int64]) {
		f.UseLimit(testCase.newLimit(100, time.Hour))
		f.TakeCost(100).AssertAllowed()
		f.AdvanceTo(30 * time.Minute)
		f.UseLimit(testCase.newLimit(testCase.variant, time.Hour))
		f.PeekRule("r").AssertUsed(50)
		f.TakeCost(0).AssertUsed(50)
		f.TakeCost(51).AssertExceeded()
		f.AdvanceTo(36 * time.Minute) // from now on, the new rate
		f.PeekRule("r").AssertUsed(50 - testCase.variant/10)
	})
}

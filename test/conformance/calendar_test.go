package conformance_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

func mustParseTime(text string) time.Time {
	t, err := time.Parse("2006-01-02 15:04 -07", text)
	if err != nil {
		panic(err)
	}
	return t
}

func TestQuota_RenewsAtCalendarBoundary(t *testing.T) {
	type quotaCase struct {
		limit              core.Limit
		exhaustedAt        string
		retryAfter, window time.Duration
	}
	const hour = time.Hour
	const day = 24 * time.Hour
	newDailyQuota := func(zone string) core.Limit { return core.DailyQuota(2, ruletest.MustLoadLocation(zone)) }
	limitertest.RunCases(t, map[string]quotaCase{
		"leap month":        {core.MonthlyQuota(2, time.UTC), "2028-02-28 00:00 +00", 172_800 * time.Second, 29 * day},
		"end of a year":     {core.MonthlyQuota(2, ruletest.MustLoadLocation("Asia/Shanghai")), "2027-12-31 23:00 +08", hour, 31 * day},
		"short day":         {newDailyQuota("America/New_York"), "2027-03-14 00:00 -05", 82_800 * time.Second, 23 * hour},
		"long day":          {newDailyQuota("America/New_York"), "2027-11-07 01:30 -05", 22*hour + 30*time.Minute, 25 * hour},
		"skipped midnight":  {newDailyQuota("America/Sao_Paulo"), "2017-10-14 23:00 -03", hour, day},
		"repeated midnight": {newDailyQuota("America/Havana"), "2023-11-05 00:00 -04", 25 * hour, 25 * hour},
		"skipped day":       {newDailyQuota("Pacific/Apia"), "2011-12-29 12:00 -10", 12 * hour, day},
		"far leap year":     {newDailyQuota("America/New_York"), "2040-12-31 12:00 -05", 12 * hour, day},
	}, func(f *limitertest.Fixture, testCase quotaCase) {
		f.UseLimit(testCase.limit)
		f.SleepUntil(mustParseTime(testCase.exhaustedAt))
		f.AssertAllowedCount(3, 2)
		assert.Equal(f.T, "Window",
			f.TakeCost(1).AssertExceeded().AssertRetryAfter(testCase.retryAfter).AssertResetAfter(testCase.retryAfter).Window,
			testCase.window)
		time.Sleep(testCase.retryAfter - storetest.Tick)
		f.TakeCost(1).AssertExceeded()
		time.Sleep(storetest.Tick)
		f.AssertAllowedCount(3, 2)
	})
}

func TestSchedule_ChangesLimitAndKeepsUsage(t *testing.T) {
	from := mustParseTime("2027-11-11 00:00 +08")
	until := mustParseTime("2027-11-11 02:00 +08")
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(10, ruletest.MaxPeriod), Schedule: []core.Range{
			{When: core.Between(from, until), Limit: newLimit(4, ruletest.MaxPeriod)},
		}})
		f.SleepUntil(from.Add(-storetest.Tick))
		f.TakeCost(3).AssertAllowed().AssertLimit(10)
		f.SleepUntil(from)
		f.AssertAllowedCount(3, 1)
		f.SleepUntil(until.Add(-storetest.Tick))
		f.TakeCost(1).AssertExceeded().AssertLimit(4)
		f.SleepUntil(until)
		f.AssertAllowedCount(7, 6)
	})
}

func TestSchedule_RetryAfterAccountsForRangeEnd(t *testing.T) {
	type rangeCase struct {
		rangeLimit, defaultLimit func(ruletest.LimitFactory) core.Limit
		allowedCount             int
	}
	withParameters := func(count int64, period time.Duration) func(ruletest.LimitFactory) core.Limit {
		return func(newLimit ruletest.LimitFactory) core.Limit { return newLimit(count, period) }
	}
	for name, testCase := range map[string]rangeCase{
		"higher limit afterwards":   {withParameters(2, ruletest.MaxPeriod), withParameters(3, ruletest.MaxPeriod), 2},
		"shorter period afterwards": {withParameters(2, ruletest.MaxPeriod), withParameters(1, time.Second), 2},
		"closed":                    {withParameters(0, time.Second), withParameters(1, time.Second), 0},
		"unlimited afterwards":      {withParameters(2, ruletest.MaxPeriod), func(ruletest.LimitFactory) core.Limit { return core.Unlimited() }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
				const rangeDuration = 30 * time.Hour // spans several intervals of the daily range
				f.UseRules(core.Rule{Name: "r", Limit: testCase.defaultLimit(newLimit), Schedule: []core.Range{
					{When: core.Between(storetest.Epoch, storetest.Epoch.Add(rangeDuration)), Limit: testCase.rangeLimit(newLimit)},
					{When: core.EveryDay("01:00", "02:00", time.UTC), Limit: testCase.rangeLimit(newLimit)},
				}})
				f.AssertAllowedCount(testCase.allowedCount, testCase.allowedCount)
				retryAfter := rangeDuration
				if name == "shorter period afterwards" && strings.HasSuffix(f.Name(), "TokenBucket") {
					retryAfter += 1_993_170 * time.Microsecond // the remaining usage drains at the new rate
				}
				f.TakeCost(1).AssertExceeded().AssertRetryAfter(retryAfter)
				if decision := f.TakeCost(4); decision.Reason != core.NeverFits && name != "unlimited afterwards" {
					f.Errorf("cost above every limit: actual %+v, expected NeverFits", decision.Decision)
				}
				time.Sleep(retryAfter - storetest.Tick)
				f.PeekRule("r").AssertExceeded()
				time.Sleep(storetest.Tick)
				f.TakeCost(1).AssertAllowed()
			})
		})
	}
}

func TestSchedule_DailyRangesFollowLocalTime(t *testing.T) {
	type rangeCase struct {
		from, until string
		boundaries  []string // start and end times, alternating
	}
	limitertest.RunCases(t, map[string]rangeCase{
		"office hours":   {"09:00", "17:30", []string{"2027-03-13 09:00 -05", "2027-03-13 17:30 -05", "2027-03-14 09:00 -04"}},
		"over midnight":  {"22:00", "06:00", []string{"2027-03-13 22:00 -05", "2027-03-14 06:00 -04", "2027-03-14 22:00 -04"}},
		"until midnight": {"23:00", "24:00", []string{"2027-06-01 23:00 -04", "2027-06-02 00:00 -04"}},
		"skipped start":  {"02:30", "04:00", []string{"2027-03-14 03:00 -04", "2027-03-14 04:00 -04"}},
		"repeated hour":  {"01:15", "01:45", []string{"2027-11-07 01:15 -04", "2027-11-07 01:45 -04", "2027-11-07 01:15 -05", "2027-11-07 01:45 -05"}},
	}, func(f *limitertest.Fixture, testCase rangeCase) {
		f.UseRules(core.Rule{Name: "r", Limit: core.Unlimited(), Schedule: []core.Range{
			{When: core.EveryDay(testCase.from, testCase.until, ruletest.MustLoadLocation("America/New_York")), Limit: core.FixedWindow(5, time.Second)},
		}})
		limits := []int64{core.NoLimit, 5}
		for i, boundary := range testCase.boundaries {
			f.SleepUntil(mustParseTime(boundary).Add(-storetest.Tick))
			f.TakeCost(1).AssertLimit(limits[i%2])
			f.SleepUntil(mustParseTime(boundary))
			f.TakeCost(1).AssertLimit(limits[1-i%2])
		}
	})
}

func TestSchedule_FirstRangeOverridesOnlyItsPlans(t *testing.T) {
	newLimit := func(count int64) core.Limit { return core.FixedWindow(count, time.Second) }
	firstHours := func(count time.Duration) core.When {
		return core.Between(storetest.Epoch, storetest.Epoch.Add(count*time.Hour))
	}
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(1), Plans: map[string]core.Limit{"pro": newLimit(2)}, Schedule: []core.Range{
			{When: firstHours(1), Plans: map[string]core.Limit{"pro": newLimit(20)}},
			{When: firstHours(2), Limit: newLimit(10)},
		}})
		for _, expected := range []map[string]int64{{"": 1, "pro": 20, "unknown": 1}, {"": 10, "pro": 2, "unknown": 10}, {"": 1, "pro": 2}} {
			for plan, count := range expected {
				f.WithPlan(plan).PeekRule("r").AssertLimit(count)
			}
			time.Sleep(time.Hour)
		}
	})
}

func TestSchedule_AdmitsWaitersWhenLimitRises(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.WindowAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		rangeStart := storetest.Epoch.Add(5 * time.Second)
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(1, time.Hour), Schedule: []core.Range{
			{When: core.Between(rangeStart, rangeStart.Add(time.Hour)), Limit: newLimit(9, time.Hour)},
		}})
		f.TakeCost(1).AssertAllowed()
		f.StartWaiter(time.Second).AssertEndsAt(0).AssertExceeded().AssertRetryAfter(5 * time.Second)
		for _, waiter := range []*limitertest.PendingRequest{f.StartWaiter(time.Minute), f.StartWaiter(time.Minute)} {
			waiter.AssertEndsAt(5 * time.Second).AssertAllowed()
		}
	})
}

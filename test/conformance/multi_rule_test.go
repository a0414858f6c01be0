package conformance_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

func TestMultiRule_ChargesAllOrNothing(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		rules := []core.Rule{{Name: "r", Limit: core.FixedWindow(1, time.Minute)}}
		names := []string{"r"}
		for _, limit := range []core.Limit{
			core.SlidingWindow(1, time.Hour), core.SlidingLog(1, time.Hour), core.TokenBucket(1, time.Hour, 1),
			core.LeakyBucket(1, time.Hour, 0), core.DailyQuota(1, time.UTC), core.InFlight(1),
		} {
			rules = append(rules, core.Rule{Name: limit.String(), Limit: limit})
			names = append(names, limit.String())
		}
		f.UseRules(rules...)
		f.TakeCost(1).AssertAllowed()
		rejected, err := f.Reserve(f.Context(), limitertest.NewRequestFor(names...))
		f.AssertNoError(err)
		f.NewResult(rejected.Decision).AssertExceeded().AssertRule("r")
		for _, name := range names[1:] {
			f.PeekRule(name).AssertAllowed().AssertRemaining(1)
		}
	})
}

func TestMultiRule_ReportsMostRestrictiveRule(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.WindowAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(
			core.Rule{Name: "wide", Limit: newLimit(9, time.Hour)},
			core.Rule{Name: "second", Limit: newLimit(1, time.Second)},
			core.Rule{Name: "minute", Limit: newLimit(2, time.Minute)},
		)
		request := limitertest.NewRequestFor("wide", "second", "minute")
		f.TakeRequest(request).AssertAllowed().AssertRule("second").AssertRemaining(0)
		f.AdvanceTo(time.Second)
		f.TakeRequest(request).AssertAllowed().AssertRule("minute").AssertRemaining(0)

		request.Results = make([]core.Decision, 3)
		f.TakeRequest(request).AssertExceeded().AssertRule("minute").AssertRetryAfter(59 * time.Second)
		f.NewResult(request.Results[0]).AssertAllowed().AssertRule("wide").AssertRemaining(7)
		f.NewResult(request.Results[1]).AssertExceeded().AssertRule("second").AssertRetryAfter(time.Second)

		request.Checks[0].Cost = 10
		f.TakeRequest(request).AssertRejected(core.NeverFits).AssertRule("wide").AssertRetryAfter(0).AssertRemaining(7)
	})
}

func TestMultiRule_SumsDuplicateChecks(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(3, time.Minute))
		f.TakeRequest(limitertest.NewRequestFor("r", "r", "r", "r")).AssertRejected(core.NeverFits)
		f.TakeRequest(limitertest.NewRequestFor("r", "r")).AssertAllowed().AssertRemaining(1)
		f.TakeRequest(limitertest.NewRequestFor("r", "r")).AssertExceeded().AssertRemaining(1)
	})
}

func TestMultiRule_LocksOutMaxChecks(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "r", Limit: core.SlidingLog(1, time.Second), Lockout: time.Hour})
		request := core.Request{Results: make([]core.Decision, core.MaxChecks)}
		for i := range core.MaxChecks {
			request.Checks = append(request.Checks, core.Check{Rule: "r", Key: strconv.Itoa(i)})
		}
		f.TakeRequest(request).AssertAllowed()
		f.TakeRequest(request).AssertRejected(core.LockedOut)
		f.AdvanceTo(time.Minute)
		f.TakeRequest(request)
		for _, decision := range request.Results {
			f.NewResult(decision).AssertRejected(core.LockedOut).AssertRetryAfter(59 * time.Minute)
		}
	})
}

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

func TestRemaining_EqualsAdmissibleRequests(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(7, time.Second))
		for _, elapsed := range []time.Duration{0, 300, 650, 1000, 1301, 1990, 5000} {
			f.AdvanceTo(elapsed * time.Millisecond)
			f.TakeCost(1)
			remaining := int(f.PeekRule("r").Remaining)
			f.AssertAllowedCount(remaining+1, remaining)
		}
	})
}

func TestAlgorithms_AdmitFirstRequestAtLimitOne(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(1, time.Minute))
		f.AdvanceTo(17 * time.Second)
		expected := core.Decision{Allowed: true, Rule: "r", Key: "k", Limit: 1, Window: time.Minute, Used: 1, ResetAfter: time.Minute}
		assert.Equal(f.T, "decision", f.TakeCost(1).Decision, expected)
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(time.Minute).AssertResetAfter(time.Minute).AssertRemaining(0)
	})
}

func TestRetryAfter_IsEarliestAdmissionTime(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(7, time.Second))
		for _, cost := range []int64{5, 3, 7, 1, 6, 2, 2, 4} {
			time.Sleep(37 * time.Millisecond)
			if result := f.TakeCost(cost); !result.Allowed {
				time.Sleep(result.RetryAfter - storetest.Tick)
				f.TakeCost(cost).AssertExceeded().AssertRetryAfter(storetest.Tick)
				time.Sleep(storetest.Tick)
				f.TakeCost(cost).AssertAllowed()
			}
		}
	})
}

func TestRejection_ChargesNothing(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(10, time.Minute))
		f.TakeCost(8).AssertAllowed().AssertRemaining(2)
		f.TakeCost(5).AssertExceeded().AssertRemaining(2)
		f.TakeCost(1).AssertAllowed().AssertRemaining(1)
	})
}

func TestFixedWindow_OpensAtFirstRequest(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		const windowStart = 13 * time.Second
		f.UseLimit(core.FixedWindow(10, time.Minute))
		for i := range time.Duration(10) {
			f.AdvanceTo(windowStart + 2*i*time.Second)
			f.TakeCost(1).AssertAllowed()
		}
		f.AdvanceTo(windowStart + 20*time.Second)
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(40 * time.Second)
		f.AdvanceTo(windowStart + 59*time.Second)
		f.TakeCost(1).AssertExceeded()
		f.AdvanceTo(windowStart + time.Minute)
		f.AssertAllowedCount(11, 10)
	})
}

func TestSlidingAlgorithms_RetryWhenOldestChargesExpire(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.SlidingAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(60, time.Minute))
		for i := range time.Duration(60) {
			f.AdvanceTo(i * time.Second)
			f.TakeCost(1).AssertAllowed()
		}
		f.AdvanceTo(59500 * time.Millisecond)
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(500 * time.Millisecond)
		f.TakeCost(20).AssertExceeded().AssertRetryAfter(19500 * time.Millisecond).AssertResetAfter(59500 * time.Millisecond)
	})
}

func TestSlidingWindow_ExpiresAtMostOneSliceLate(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "sliding window", Limit: core.SlidingWindow(2, time.Minute)},
			core.Rule{Name: "exact", Limit: core.SlidingLog(2, time.Minute)})
		f.TakeRequest(limitertest.NewRequestFor("sliding window", "exact")).AssertAllowed()
		f.AdvanceTo(time.Second - storetest.Tick)
		f.TakeRequest(limitertest.NewRequestFor("sliding window", "exact")).AssertAllowed()
		f.PeekRule("exact").AssertRetryAfter(59*time.Second + storetest.Tick)
		f.PeekRule("sliding window").AssertRetryAfter(time.Minute)
	})
}

func TestAlgorithms_BoundAdmissionsInAnyInterval(t *testing.T) {
	type intervalCase struct {
		limit       core.Limit
		maxAdmitted int
	}
	const interval = 30 * time.Second
	limitertest.RunCases(t, map[string]intervalCase{
		"SlidingWindow": {core.SlidingWindow(17, interval), 17},
		"SlidingLog":    {core.SlidingLog(17, interval), 17},
		"TokenBucket":   {core.TokenBucket(17, interval, 17), 33}, // the burst, plus the refill during the interval
		"LeakyBucket":   {core.LeakyBucket(17, interval, 0), 15},  // each time slot is used only by the next request
	}, func(f *limitertest.Fixture, testCase intervalCase) {
		f.UseLimit(testCase.limit)
		var recent []time.Duration
		maxAdmitted := 0
		for elapsed := time.Duration(0); elapsed < 70*time.Second; elapsed += 500 * time.Millisecond {
			f.AdvanceTo(elapsed)
			if f.TakeCost(1).Allowed {
				recent = append(recent, elapsed)
				for recent[0] <= elapsed-interval {
					recent = recent[1:]
				}
				maxAdmitted = max(maxAdmitted, len(recent))
			}
		}
		assert.Equal(f.T, "maximum admitted in any interval", maxAdmitted, testCase.maxAdmitted)
	})
}

func TestTokenBucket_RefillsUpToBurst(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.TokenBucket(10, time.Second, 4))
		f.AssertAllowedCount(5, 4)
		f.AdvanceTo(250 * time.Millisecond)
		f.AssertAllowedCount(3, 2)
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(50 * time.Millisecond).AssertResetAfter(350 * time.Millisecond).AssertLimit(4)
		f.AdvanceTo(time.Hour)
		f.AssertAllowedCount(5, 4)
	})
}

func TestLeakyBucket_AllowsOnlyWithoutDelay(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.LeakyBucket(2, time.Second, 10))
		f.PeekRule("r").AssertAllowed().AssertRemaining(1).AssertLimit(11)
		f.TakeCost(3).AssertAllowed().AssertRemaining(0)
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(1500 * time.Millisecond)
		f.AdvanceTo(time.Hour)
		f.AssertAllowedCount(3, 1)
	})
}

func TestCost_HandlesZeroNegativeAndOversized(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(5, time.Minute))
		initialRemaining := f.PeekRule("r").Remaining
		f.TakeCost(0).AssertAllowed().AssertRemaining(initialRemaining).AssertResetAfter(0)
		for _, cost := range []int64{6, 1<<63 - 1} {
			f.TakeCost(cost).AssertRejected(core.NeverFits).AssertRetryAfter(0).AssertRemaining(initialRemaining)
			decision, err := f.WaitN(f.Context(), "r", "k", cost)
			assert.ErrorIs(f.T, err, core.ErrRefused)
			f.NewResult(decision).AssertRejected(core.NeverFits)
		}
		_, err := f.AllowN(f.Context(), "r", "k", -1)
		assert.ErrorIs(f.T, err, core.ErrInvalidRequest)

		f.TakeCost(5).AssertAllowed()
		decision, err := f.AllowN(f.Context(), "r", "k", 0)
		f.AssertNoError(err)
		f.NewResult(decision).AssertAllowed().AssertRemaining(0).AssertResetAfter(time.Minute)
		f.TakeCost(6).AssertRejected(core.NeverFits).AssertRemaining(0)
	})
}

func TestPeek_ChargesNothing(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(1, time.Minute))
		f.PeekRule("r").AssertAllowed().AssertRemaining(1).AssertResetAfter(0)
		f.AdvanceTo(30 * time.Second)
		f.TakeCost(1).AssertAllowed().AssertResetAfter(time.Minute)
		f.PeekRule("r").AssertExceeded().AssertRetryAfter(time.Minute)
	})
}

func TestUsage_IsSeparatePerRuleAndKey(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(1, time.Minute)}, core.Rule{Name: "other", Limit: newLimit(1, time.Hour)})
		otherKeyRequest := core.Request{Checks: []core.Check{{Rule: "r", Key: "k2"}}}
		for _, request := range []core.Request{limitertest.NewRequestFor("r"), limitertest.NewRequestFor("other"), otherKeyRequest} {
			f.TakeRequest(request).AssertAllowed()
			f.TakeRequest(request).AssertExceeded()
		}
		f.AssertNoError(f.Reset(f.Context(), "r", "k"))
		f.AssertAllowedCount(2, 1)
		f.TakeRequest(limitertest.NewRequestFor("other")).AssertExceeded().AssertRetryAfter(time.Hour)
		f.TakeRequest(otherKeyRequest).AssertExceeded().AssertRetryAfter(time.Minute)
	})
}

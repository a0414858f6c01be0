package conformance_test

import (
	"math"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

func TestLimits_SupportExtremeCountsAndPeriods(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		for _, period := range []time.Duration{time.Millisecond, ruletest.MaxPeriod} {
			for _, count := range []int64{1, 100_000_000, ruletest.MaxCount - 11, ruletest.MaxCount} {
				f.UseLimit(newLimit(count, period))
				f.TakeCost(count).AssertAllowed().AssertLimit(count).AssertRemaining(0).AssertResetAfter(period)
				time.Sleep(period - storetest.Tick)
				f.TakeCost(count).AssertExceeded().AssertRetryAfter(storetest.Tick)
				time.Sleep(storetest.Tick)
				f.PeekRule("r").AssertAllowed().AssertResetAfter(0)
			}
		}
	})
}

func TestMaxCount_IsExactToOneUnit(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(ruletest.MaxCount, ruletest.MaxPeriod))
		f.TakeCost(ruletest.MaxCount - 2).AssertAllowed().AssertRemaining(2)
		f.AssertAllowedCount(3, 2)
	})
}

func TestZeroLimit_RejectsAllRequestTypes(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(2, time.Minute))
		earlier := f.ReserveAllowed(f.NewRequest(2))
		f.UseLimit(newLimit(0, time.Minute))
		f.TakeCost(1).AssertRejected(core.Closed).AssertRetryAfter(0).AssertLimit(0).AssertRemaining(0)
		f.TakeCost(0).AssertRejected(core.Closed)
		f.PeekRule("r").AssertRejected(core.Closed)
		f.StartWaiter(time.Hour).AssertEndsAt(0).AssertRejected(core.Closed)
		f.AssertNoError(earlier.Settle(f.Context(), 1))
		f.AssertNoError(f.Reset(f.Context(), "r", "k"))
		f.UseLimit(newLimit(2, time.Minute))
		f.TakeCost(2).AssertAllowed()
	})
}

func TestYearLongLimit_KeepsUsage(t *testing.T) {
	const day = 24 * time.Hour
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(5, 365*day))
		f.TakeCost(5).AssertAllowed()
		if client := f.Backend.Client; client != nil {
			if ttl := client.PTTL(f.Context(), client.RandomKey(f.Context()).Val()).Val(); ttl < 364*day {
				f.Errorf("TTL: actual %v, expected at least 364 days", ttl)
			}
		}
		for _, elapsed := range []time.Duration{13 * time.Hour, 25 * day, 364 * day} {
			f.AdvanceTo(elapsed)
			f.TakeCost(5).AssertExceeded().AssertRetryAfter(365*day - elapsed)
		}
	})
}

func TestTokenBucket_DoesNotDrift(t *testing.T) {
	type rate struct {
		count  int64
		period time.Duration
	}
	limitertest.RunCases(t, map[string]rate{
		"rate of one third": {3, time.Second},
		"fast":              {ruletest.MaxCount - 11, time.Millisecond},
		"slow":              {7, ruletest.MaxPeriod},
		"large primes":      {ruletest.MaxCount - 11, ruletest.MaxPeriod - storetest.Tick},
	}, func(f *limitertest.Fixture, testCase rate) {
		f.UseLimit(core.TokenBucket(testCase.count, testCase.period, testCase.count))
		f.TakeCost(testCase.count).AssertAllowed()
		var takenCount int64
		for i := range time.Duration(37) {
			f.AdvanceTo((testCase.period / 37 * (i + 1)).Truncate(storetest.Tick))
			takenCount += takeRemaining(f)
		}
		f.AdvanceTo(testCase.period)
		assert.Equal(f.T, "units in one period", takenCount+takeRemaining(f), testCase.count)
		f.TakeCost(testCase.count).AssertExceeded().AssertRetryAfter(testCase.period)
	})
}

// takeRemaining takes all remaining units and returns their number. It requests at least one
// unit, because a rejection also writes the state and could introduce drift.
func takeRemaining(f *limitertest.Fixture) int64 {
	remaining := f.PeekRule("r").Remaining
	f.TakeCost(max(remaining, 1)).AssertRemaining(0)
	return remaining
}

func TestLeakyBucket_SpacesSlotsAtHighRate(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.LeakyBucket(5000, time.Second, 10))
		for i := range time.Duration(10) {
			f.StartWaiter(time.Second).AssertEndsAt(i * 200 * time.Microsecond).AssertAllowed()
		}
	})
}

func TestLeakyBucket_KeepsFractionalMicrosecondInterval(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		duration := 10 * time.Second
		if f.Backend.Client != nil {
			// Each request is a round trip, and a shorter run still checks the last admission to the
			// microsecond.
			duration /= 100
		}
		f.UseLimit(core.LeakyBucket(1500, time.Second, 1))
		for range 1500*duration/time.Second + 1 {
			decision, err := f.Wait(f.Context(), "r", "k")
			f.AssertNoError(err)
			f.NewResult(decision).AssertAllowed()
		}
		assert.Equal(f.T, "admission time of the last request", time.Since(storetest.Epoch), duration)
	})
}

func TestSlidingLog_RefundsOldEntryOfLongLog(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		const laterEntryCount = 520 // more than one script call can rewrite
		f.UseLimit(core.SlidingLog(laterEntryCount+3, time.Minute))
		first := f.ReserveAllowed(f.NewRequest(3))
		for range laterEntryCount {
			time.Sleep(time.Millisecond)
			f.TakeCost(1).AssertAllowed()
		}
		f.AssertNoError(first.Refund(f.Context()))
		f.TakeCost(4).AssertExceeded().AssertRemaining(3).AssertRetryAfter(time.Minute - (laterEntryCount-1)*time.Millisecond)
	})
}

func TestSettle_OverflowingDebtExpiresWithWindow(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.WindowAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(2, time.Minute))
		first := f.ReserveAllowed(f.NewRequest(1))
		second := f.ReserveAllowed(f.NewRequest(1))
		f.AssertNoError(first.Settle(f.Context(), math.MaxInt64))
		f.AdvanceTo(10 * time.Second)
		f.AssertNoError(second.Settle(f.Context(), math.MaxInt64))
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(50 * time.Second).AssertResetAfter(50 * time.Second)
	})
}

// One script call scans a bounded number of log entries. Until the scan has caught up, Redis
// may still count refunded units.
func TestSlidingLog_ConvergesAfterOldRefundsExpire(t *testing.T) {
	storetest.RunOnEachEnvironment(t, func(t *testing.T, environment storetest.Environment) {
		if environment.Name == "miniredis" {
			t.Skip("miniredis would take a minute")
		}
		environment.Run(t, func(t *testing.T, backend storetest.Backend) {
			const requestCount = 3000
			const unexpiredCount = 100
			f := &limitertest.Fixture{T: t, Backend: backend}
			f.UseLimit(core.SlidingLog(2*requestCount, time.Minute))
			var charges []*core.Reservation
			for i := range time.Duration(requestCount) {
				f.AdvanceTo(i * time.Millisecond)
				charges = append(charges, f.ReserveAllowed(f.NewRequest(1)))
			}
			f.AssertNoError(charges[5].Refund(f.Context()))
			f.AssertNoError(charges[requestCount-unexpiredCount/2].Refund(f.Context()))
			f.AdvanceTo(time.Minute + (requestCount-unexpiredCount-1)*time.Millisecond)
			first := f.TakeCost(1)
			first.Assert(first.Used == unexpiredCount || first.Used == unexpiredCount+1, "Used to include at most one refunded unit")
			assert.Equal(t, "used", f.TakeCost(1).Used, unexpiredCount+1)
		})
	})
}

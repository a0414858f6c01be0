package conformance_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

// useSkewedClock gives f a limiter on Redis whose clock is offset by the returned value, in
// nanoseconds. The memory store has no option to set its clock.
func useSkewedClock(f *limitertest.Fixture, limit core.Limit) *atomic.Int64 {
	var skew atomic.Int64
	now := func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }
	f.Configure(core.Config{Store: core.NewRedisStore(f.Backend.Client, core.AppClock(now)), Rules: []core.Rule{{Name: "r", Limit: limit}}})
	return &skew
}

func TestClock_BackwardStepGrantsNothing(t *testing.T) {
	limits := []core.Limit{core.DailyQuota(3, time.UTC), core.MonthlyQuota(3, time.UTC)}
	for _, algorithm := range ruletest.PeriodAlgorithms {
		limits = append(limits, algorithm.NewLimit(3, time.Minute))
	}
	storetest.RunOnEachEnvironment(t, func(t *testing.T, environment storetest.Environment) {
		if environment.Name == "memory" {
			t.Skip("the memory store reads the monotonic clock")
		}
		for _, limit := range limits {
			t.Run(limit.String(), func(t *testing.T) {
				environment.Run(t, func(t *testing.T, backend storetest.Backend) {
					f := &limitertest.Fixture{T: t, Backend: backend}
					skew := useSkewedClock(f, limit)
					before := f.TakeCost(3).AssertAllowed()
					skew.Store(int64(-time.Hour))
					f.TakeCost(3).AssertExceeded().AssertRetryAfter(before.ResetAfter + time.Hour).AssertResetAfter(before.ResetAfter + time.Hour)
					f.AdvanceTo(30 * time.Minute)
					f.TakeCost(1).AssertExceeded()
					f.AdvanceTo(time.Hour) // the repeated hour refills nothing
					f.TakeCost(1).AssertExceeded()
				})
			})
		}
	})
}

func TestClock_RedisTimeOverridesInstanceSkew(t *testing.T) {
	addr := redistest.Start(t).Addr
	for _, algorithm := range ruletest.BurstAlgorithms {
		allowedCount := 0
		// Each instance runs in its own bubble, and sleeps until its clock shows this incorrect time.
		for _, clock := range []time.Time{
			time.Now().Add(-5 * time.Second), time.Now().Add(5 * time.Second), time.Now().Add(24 * time.Hour),
			storetest.Epoch,
		} {
			synctest.Test(t, func(t *testing.T) {
				f := &limitertest.Fixture{T: t}
				f.SleepUntil(clock)
				client := redis.NewClient(&redis.Options{Addr: addr})
				defer client.Close()
				f.Configure(core.Config{Store: core.NewRedisStore(client), Rules: []core.Rule{{Name: "r", Limit: algorithm.NewLimit(10, time.Hour)}}})
				for range 10 {
					if f.TakeCost(1).Allowed {
						allowedCount++
					}
				}
				time.Sleep(time.Second)
			})
		}
		assert.Equal(t, algorithm.Name, allowedCount, 10)
	}
}

func TestClock_SchedulesAndQuotasFollowRedisTime(t *testing.T) {
	addr := redistest.Start(t).Addr
	now := time.Now().Round(0)
	zone := newMiddayZone()
	synctest.Test(t, func(t *testing.T) { // the bubble's clock is in the year 2000
		client := redis.NewClient(&redis.Options{Addr: addr})
		defer client.Close()
		f := &limitertest.Fixture{T: t}
		f.Configure(core.Config{Store: core.NewRedisStore(client), Rules: []core.Rule{
			{Name: "quota", Limit: core.DailyQuota(5, zone)},
			{Name: "r", Limit: core.FixedWindow(100, time.Hour), Schedule: []core.Range{
				{When: core.Between(now.Add(-time.Hour), now.Add(time.Hour)), Limit: core.FixedWindow(2, time.Hour)},
			}},
		}})
		f.TakeRequest(limitertest.NewRequestFor("quota", "r")).AssertAllowed().AssertRule("r").AssertLimit(2).AssertRemaining(1)
		quota := f.PeekRule("quota").AssertRemaining(4)
		quota.Assert(quota.ResetAfter > 10*time.Hour && quota.ResetAfter <= 12*time.Hour, "ResetAfter to end at midnight by the Redis clock")
		time.Sleep(time.Second)
	})
}

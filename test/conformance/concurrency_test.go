package conformance_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

// runInRealTime runs test outside a synctest bubble, on the memory store and on a real server
// that uses its own clock. Each call to newInstance returns another instance that shares the
// usage.
func runInRealTime(t *testing.T, test func(t *testing.T, newInstance func(...core.Rule) *limitertest.Fixture)) {
	runOnStore := func(t *testing.T, store func() core.Store) {
		test(t, func(rules ...core.Rule) *limitertest.Fixture {
			f := &limitertest.Fixture{T: t}
			f.Configure(core.Config{Store: store(), Rules: rules})
			return f
		})
	}
	t.Run("memory", func(t *testing.T) {
		store := core.NewMemoryStore()
		runOnStore(t, func() core.Store { return store })
	})
	t.Run("redis", func(t *testing.T) {
		client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr})
		defer client.Close()
		// The long timeout keeps a stall of the test machine from being treated as an outage.
		runOnStore(t, func() core.Store { return core.NewRedisStore(client, core.Timeout(time.Minute)) })
	})
}

// countConcurrentSuccesses starts 8 goroutines per instance that each call attempt
// attemptCount times, and returns how many calls returned true.
func countConcurrentSuccesses(instances []*limitertest.Fixture, attemptCount int, attempt func(*limitertest.Fixture) bool) int64 {
	var allowedCount atomic.Int64
	var callers sync.WaitGroup
	for i := range 8 * len(instances) {
		callers.Go(func() {
			for range attemptCount {
				if attempt(instances[i%len(instances)]) {
					allowedCount.Add(1)
				}
			}
		})
	}
	callers.Wait()
	return allowedCount.Load()
}

func TestConcurrency_InstancesAdmitExactlyTheLimit(t *testing.T) {
	limits := map[core.Limit]int64{
		core.DailyQuota(100, newMiddayZone()): 100, core.MonthlyQuota(100, newMiddayZone()): 100, core.InFlight(100): 100,
		core.LeakyBucket(1, time.Hour, 100): 1,
	}
	for _, algorithm := range ruletest.BurstAlgorithms {
		limits[algorithm.NewLimit(100, ruletest.MaxPeriod)] = 100
	}
	runInRealTime(t, func(t *testing.T, newInstance func(...core.Rule) *limitertest.Fixture) {
		for limit, expected := range limits {
			rule := core.Rule{Name: "r", Limit: limit}
			reservations := make(chan *core.Reservation, 4*8*10)
			allowedCount := countConcurrentSuccesses([]*limitertest.Fixture{
				newInstance(rule), newInstance(rule), newInstance(rule), newInstance(rule),
			}, 10, func(f *limitertest.Fixture) bool {
				reservation, err := f.Reserve(t.Context(), limitertest.NewRequestFor("r"))
				assert.ErrorIs(t, err, nil)
				if err != nil {
					return false
				}
				reservations <- reservation
				return reservation.Allowed
			})
			assert.Equal(t, limit.String(), allowedCount, expected)
			close(reservations)
			for reservation := range reservations {
				assert.ErrorIs(t, reservation.Release(t.Context()), nil)
			}
		}
	})
}

func TestConcurrency_WaitersGetDistinctSlots(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		limit := core.LeakyBucket(1, time.Second, 9)
		var waitDurations sync.Map
		allowedCount := countConcurrentSuccesses([]*limitertest.Fixture{
			f.NewPeer(limit), f.NewPeer(limit), f.NewPeer(limit),
		}, 1, func(f *limitertest.Fixture) bool {
			decision, err := f.Wait(f.Context(), "r", "k")
			if !decision.Allowed {
				assert.ErrorIs(f.T, err, core.ErrRefused)
			} else {
				assert.ErrorIs(f.T, err, nil)
				waitDurations.Store(decision.Waited, true)
			}
			return decision.Allowed
		})
		assert.Equal(f.T, "admitted", allowedCount, 10)
		for i := range time.Duration(10) {
			_, taken := waitDurations.Load(i * time.Second)
			assert.Equal(f.T, "time slot is assigned", taken, true)
		}
	})
}

func TestConcurrency_LosesNoRefund(t *testing.T) {
	runInRealTime(t, func(t *testing.T, newInstance func(...core.Rule) *limitertest.Fixture) {
		for _, algorithm := range ruletest.WindowAlgorithms {
			rule := core.Rule{Name: "r", Limit: algorithm.NewLimit(1000, time.Hour)}
			instances := []*limitertest.Fixture{newInstance(rule), newInstance(rule)}
			countConcurrentSuccesses(instances, 200, func(f *limitertest.Fixture) bool {
				reservation, err := f.Reserve(t.Context(), limitertest.NewRequestFor("r"))
				if err == nil {
					err = reservation.Refund(t.Context())
				}
				assert.ErrorIs(t, err, nil)
				return true
			})
			assert.Equal(t, algorithm.Name+": Remaining", instances[0].PeekRule("r").Remaining, 1000)
		}
	})
}

func TestConcurrency_SetRulesKeepsUsage(t *testing.T) {
	runInRealTime(t, func(t *testing.T, newInstance func(...core.Rule) *limitertest.Fixture) {
		for _, algorithm := range ruletest.BurstAlgorithms {
			rules := func(count int64) []core.Rule {
				return []core.Rule{
					{Name: "r", Limit: algorithm.NewLimit(count, ruletest.MaxPeriod)},
					{Name: "extra" + strconv.FormatInt(count, 10), Limit: core.InFlight(1)},
				}
			}
			f := newInstance(rules(100)...)
			ctx, stop := context.WithCancel(t.Context())
			var reloader sync.WaitGroup
			reloader.Go(func() {
				for i := int64(0); ctx.Err() == nil; i++ {
					assert.ErrorIs(t, f.SetRules(rules(50+i%51)), nil)
					runtime.Gosched()
				}
			})
			allow := func(f *limitertest.Fixture) bool {
				decision, err := f.Allow(t.Context(), "r", "k")
				assert.ErrorIs(t, err, nil)
				return decision.Allowed
			}
			allowedCount := countConcurrentSuccesses([]*limitertest.Fixture{f}, 30, allow)
			stop()
			reloader.Wait()
			f.UseRules(rules(100)...)
			assert.Equal(t, algorithm.Name, allowedCount+countConcurrentSuccesses([]*limitertest.Fixture{f}, 15, allow), 100)
		}
	})
}

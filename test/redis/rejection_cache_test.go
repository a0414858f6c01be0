package redis_test

import (
	"fmt"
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
)

func TestRejectionCache_QueriesRedisTenTimesPerSecond(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	for _, rule := range ruletest.NewBurstRules(1) {
		clock := new(limitertest.Clock)
		limiter := limitertest.NewRedisLimiter(t, client, []core.Rule{rule}, limitertest.LongTimeout, core.AppClock(clock.Now))
		limiter.AssertFromRedis(limiter.AllowKey(rule.Name, "k"), true, 0)
		roundTrips := limiter.CountRoundTrips()
		for i := range time.Duration(1000) {
			decision := limiter.AllowKey(rule.Name, "k")
			if expected := time.Hour - i*time.Millisecond; decision.Allowed || decision.Degraded || decision.RetryAfter != expected || decision.ResetAfter != expected {
				t.Fatalf("actual %+v, expected a rejection by Redis with RetryAfter and ResetAfter %v", decision, expected)
			}
			clock.Advance(time.Millisecond)
		}
		if n := roundTrips.Load(); n != 10 {
			t.Errorf("%s: 1000 rejections in a second took %d round trips, expected 10", rule.Name, n)
		}
	}
}

func TestRejectionCache_IsInvalidated(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	type cacheFixture struct {
		limitertest.RedisLimiter
		rule   string
		clock  *limitertest.Clock
		charge *core.Reservation
		other  limitertest.RedisLimiter
	}
	for name, invalidate := range map[string]func(*testing.T, cacheFixture){
		"on Reset":  func(t *testing.T, f cacheFixture) { assert.NoError(t, f.Reset(t.Context(), f.rule, "k")) },
		"on Refund": func(t *testing.T, f cacheFixture) { assert.NoError(t, f.charge.Refund(t.Context())) },
		"on SetRules": func(t *testing.T, f cacheFixture) {
			assert.NoError(t, f.SetRules(ruletest.NewBurstRules(2)))
		},
		"at RetryAfter": func(_ *testing.T, f cacheFixture) {
			f.clock.Advance(time.Hour - time.Microsecond)
			f.AssertFromRedis(f.AllowKey(f.rule, "k"), false, 0)
			f.clock.Advance(time.Microsecond)
		},
		"100 ms after Reset on another instance": func(t *testing.T, f cacheFixture) {
			assert.NoError(t, f.other.Reset(t.Context(), f.rule, "k"))
			f.clock.Advance(100*time.Millisecond - time.Microsecond)
			f.AssertFromRedis(f.AllowKey(f.rule, "k"), false, 0)
			f.clock.Advance(time.Microsecond)
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, rule := range ruletest.NewBurstRules(1) {
				clock := new(limitertest.Clock)
				options := []core.RedisOption{limitertest.LongTimeout, core.AppClock(clock.Now), core.Prefix(name)}
				limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(1), options...)
				other := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(1), options...)
				charge := limiter.ReserveKey(rule.Name, "k")
				limiter.AssertFromRedis(limiter.AllowKey(rule.Name, "k"), false, 0)
				invalidate(t, cacheFixture{limiter, rule.Name, clock, charge, other})
				limiter.AssertFromRedis(limiter.AllowKey(rule.Name, "k"), true, 0)
			}
		})
	}
}

func TestRejectionCache_IgnoresOtherRequests(t *testing.T) {
	rules := []core.Rule{ruletest.NewHourlyRule("other", 1), ruletest.NewHourlyRule("r", 3)}
	rules[1].Plans = map[string]core.Limit{"pro": core.FixedWindow(10, time.Hour)}
	limiter := limitertest.NewRedisLimiter(t, redistest.NewClient(t, redistest.Start(t).Addr), rules,
		limitertest.LongTimeout, core.AppClock(new(limitertest.Clock).Now))
	costTwoCheck := core.Check{Rule: "r", Key: "k", Cost: 2}
	limiter.AssertFromRedis(limiter.TakeChecks(costTwoCheck), true, 1)
	limiter.AssertFromRedis(limiter.TakeChecks(costTwoCheck), false, 1)

	limiter.AssertFromRedis(limiter.AllowKey("other", "k"), true, 0)
	limiter.AssertFromRedis(limiter.TakeChecks(core.Check{Rule: "r", Key: "k2", Cost: 2}), true, 1)
	limiter.AssertFromRedis(limiter.AllowKey("r", "k"), true, 0)
	limiter.AssertFromRedis(limiter.TakeChecks(costTwoCheck), false, 0)
	decision, err := limiter.Take(t.Context(), core.Request{Checks: []core.Check{costTwoCheck}, Plan: "pro"})
	assert.NoError(t, err)
	limiter.AssertFromRedis(decision, true, 5)
}

func TestRejectionCache_SkipsReplyOlderThanReset(t *testing.T) {
	server := redistest.Start(t)
	runInBubble(t, func(t *testing.T) {
		client := redistest.NewClient(t, server.Addr)
		var slow atomic.Bool
		client.AddHook(scriptHook(func(_ redis.Cmder, send func()) {
			send()
			if slow.Swap(false) {
				time.Sleep(time.Millisecond)
			}
		}))
		limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(1), core.AppClock(time.Now))
		limiter.AllowKey("fixed", "k")
		slow.Store(true)
		rejection := make(chan core.Decision)
		go func() { rejection <- limiter.AllowKey("fixed", "k") }()
		synctest.Wait()
		assert.NoError(t, limiter.Reset(t.Context(), "fixed", "k"))
		limiter.AssertFromRedis(<-rejection, false, 0)
		limiter.AssertFromRedis(limiter.AllowKey("fixed", "k"), true, 0)
	})
}

func TestRejectionCache_HoldsManyKeys(t *testing.T) {
	limiter := limitertest.NewRedisLimiter(t, redistest.NewClient(t, redistest.Start(t).Addr),
		ruletest.NewBurstRules(1), limitertest.LongTimeout, core.AppClock(new(limitertest.Clock).Now))
	flood := func(i int) core.Decision { return limiter.AllowKey("token", fmt.Sprint(i%100)) }
	limitertest.RunConcurrently(100, flood) // exhausts each key
	limitertest.RunConcurrently(100, flood) // caches a rejection for each key
	roundTrips := limiter.CountRoundTrips()
	if allowedCount, _ := limitertest.RunConcurrently(2000, flood); allowedCount != 0 || roundTrips.Load() != 0 {
		t.Errorf("%d allowed with %d round trips, expected 0 and 0", allowedCount, roundTrips.Load())
	}
}

package redis_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

func TestManyCallers_GetExactLimitWithoutDegrading(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	rules := append(ruletest.NewBurstRules(700), core.Rule{Name: "leaky", Limit: core.LeakyBucket(1, time.Hour, 10)})
	instances := []limitertest.RedisLimiter{
		limitertest.NewRedisLimiter(t, client, rules), limitertest.NewRedisLimiter(t, client, rules),
	} // with the default timeout
	for _, rule := range rules {
		expected := int64(700)
		if rule.Name == "leaky" {
			expected = 1 // Allow does not queue
		}
		allowedCount, degradedCount := limitertest.RunConcurrently(2000, func(i int) core.Decision { return instances[i%2].AllowKey(rule.Name, "k") })
		if allowedCount != expected || degradedCount != 0 {
			t.Errorf("%s: %d allowed and %d degraded, expected %d and 0", rule.Name, allowedCount, degradedCount, expected)
		}
	}
}

func TestBatching_LongQueueIsNotAnOutage(t *testing.T) {
	runWithReplyLatency(t, func(t *testing.T, client *redis.Client) {
		const timeout = 30 * replyLatency
		limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(10_000), core.Timeout(timeout), core.AppClock(time.Now))
		start := time.Now()
		allowedCount, degradedCount := limitertest.RunConcurrently(20_000, func(int) core.Decision { return limiter.AllowKey("fixed", "k") })
		if elapsed := time.Since(start); allowedCount != 10_000 || degradedCount != 0 || elapsed <= timeout {
			t.Errorf("%d allowed and %d degraded in %v, expected 10,000 and 0 in over %v", allowedCount, degradedCount, elapsed, timeout)
		}
	})
}

func TestBatching_SingleCallerIsNotDelayed(t *testing.T) {
	runWithReplyLatency(t, func(t *testing.T, client *redis.Client) {
		limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(100), core.AppClock(time.Now))
		limiter.PeekKey("fixed", "k") // loads the script
		roundTrips := limiter.CountRoundTrips()
		start := time.Now()
		for range 10 {
			limiter.AllowKey("fixed", "k")
			limiter.TakeChecks(core.Check{Rule: "token", Key: "global"}, core.Check{Rule: "window", Key: "uid:1"}, core.Check{Rule: "log", Key: "api:x"})
		}
		if n, elapsed := roundTrips.Load(), time.Since(start); n != 20 || elapsed != 20*replyLatency {
			t.Errorf("20 decisions took %d round trips and %v, expected 20 and %v", n, elapsed, 20*replyLatency)
		}
	})
}

func TestBatching_MergesConcurrentCallers(t *testing.T) {
	runWithReplyLatency(t, func(t *testing.T, client *redis.Client) {
		rules := ruletest.NewBurstRules(1000)
		limiter := limitertest.NewRedisLimiter(t, client, rules, core.AppClock(time.Now))
		limiter.PeekKey("fixed", "k")
		for _, keyCount := range []int{1, 1000} {
			assert.NoError(t, client.ConfigResetStat(t.Context()).Err())
			allowedCount, _ := limitertest.RunConcurrently(1000, func(i int) core.Decision {
				return limiter.AllowKey(rules[i%4].Name, fmt.Sprint(i%keyCount))
			})
			// The first requests are sent in two batches immediately, and the rest in batches of 250.
			stats := client.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
			var calls int
			if _, err := fmt.Sscanf(stats, "calls=%d", &calls); err != nil || calls < 4 || calls > 6 || allowedCount != 1000 {
				t.Errorf("%d keys: %d of 1000 allowed, with script %s; expected 4 to 6 calls", keyCount, allowedCount, stats)
			}
		}
	})
}

func TestCancellation_ChargesAndDegradesNothing(t *testing.T) {
	runWithReplyLatency(t, func(t *testing.T, client *redis.Client) {
		limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(10), core.AppClock(time.Now))
		for _, rule := range ruletest.NewBurstRules(10) {
			// In each group, some requests are canceled after they were sent, and some while queued.
			for _, timeout := range []time.Duration{0, replyLatency / 2, replyLatency / 2, replyLatency / 2} {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				start := time.Now()
				limitertest.RunConcurrently(8, func(int) core.Decision {
					decision, err := limiter.Allow(ctx, rule.Name, "k")
					if elapsed := time.Since(start); !errors.Is(err, context.DeadlineExceeded) || elapsed != timeout {
						t.Errorf("%s: actual %+v, %v after %v, expected the context's error after %v", rule.Name, decision, err, elapsed, timeout)
					}
					return decision
				})
				cancel()
				time.Sleep(10 * replyLatency)
			}
			limiter.AssertFromRedis(limiter.PeekKey(rule.Name, "k"), true, 10)
		}
		if limiter.Log.String() != "" || limiter.Stats() != (core.Stats{}) {
			t.Errorf("actual Stats %+v, expected zero Stats and an empty log", limiter.Stats())
		}
	})
}

func TestCancellation_DoesNotAffectBatch(t *testing.T) {
	runWithReplyLatency(t, func(t *testing.T, client *redis.Client) {
		limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(10), core.AppClock(time.Now))
		saturateBatcher(limiter, "fixed")
		ctx, cancel := context.WithTimeout(t.Context(), replyLatency*3/2)
		defer cancel()
		var canceledCaller sync.WaitGroup
		canceledCaller.Go(func() {
			if _, err := limiter.Allow(ctx, "fixed", "k"); err == nil {
				t.Error("expected an error from the canceled request")
			}
		})
		allowedCount, degradedCount := limitertest.RunConcurrently(5, func(int) core.Decision { return limiter.AllowKey("fixed", "k") })
		canceledCaller.Wait()
		if allowedCount != 5 || degradedCount != 0 {
			t.Errorf("%d allowed and %d degraded, expected 5 and 0", allowedCount, degradedCount)
		}
		time.Sleep(10 * replyLatency)
		limiter.AssertFromRedis(limiter.PeekKey("fixed", "k"), true, 5)
	})
}

func TestCustomLimits_AreBatchedAndRejectionsCached(t *testing.T) {
	const customers = 600
	server := redistest.Start(t)
	for _, algorithm := range ruletest.RateAlgorithms {
		runDeployment(t, server, algorithm.Name, func(d *deployment) {
			limiter := d.startInstances(1, core.Rule{Name: "r", Limit: algorithm.NewLimit(1, time.Hour)})
			d.SetDelay(100 * time.Microsecond) // all callers are queued before the first reply
			for round, expected := range []struct{ allowedCount, maxCalls int }{{customers, customers / 4}, {0, customers / 4}, {0, 0}} {
				before := countScriptCalls(d.T, server)
				allowedCount, _ := limitertest.RunConcurrently(customers, func(i int) core.Decision {
					n := int64(i + 1)
					return limiter.TakeChecks(core.Check{
						Rule: "r", Key: fmt.Sprint(i), Cost: n, Limit: algorithm.NewLimit(n, time.Hour+time.Duration(i)*time.Second),
					})
				})
				label := fmt.Sprintf("round %d: ", round)
				assert.Equal(d.T, label+"allowed requests", int(allowedCount), expected.allowedCount)
				assert.Between(d.T, label+"script calls", countScriptCalls(d.T, server)-before, 0, expected.maxCalls)
			}
		})
	}
}

package main

import (
	"context"
	"log"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
)

const largeLimit = 1_000_000

// benchmarkLongestCalls runs the most expensive operations of the sliding algorithms on a full
// window, and reads from Redis's slow log how long each blocked the server.
func benchmarkLongestCalls() {
	backend := startRedis()
	defer backend.close()
	newImplementation := func(name string, limit core.Limit, fill func(redis.UniversalClient, *core.Limiter, *fakeClock)) implementation {
		return implementation{name, func() []float64 {
			ctx := context.Background()
			client := backend.flushAndConnect()
			clock := &fakeClock{}
			defer client.Close()
			clock.micros.Store(time.Now().UnixMicro())
			lim := newLimiter(core.NewRedisStore(client, core.AppClock(clock.now), core.Timeout(time.Minute)), core.Rule{Name: "api", Limit: limit})
			oldest := must(lim.Reserve(ctx, core.Request{Checks: []core.Check{{Rule: "api", Key: "k"}}}))
			fill(client, lim, clock)
			assertInRange("units in the window", sumUsage(lim, "api", []string{"k"}), largeLimit, largeLimit)

			assertAllowN := func(cost int64, expected bool) {
				if must(checkDecision(lim.AllowN(ctx, "api", "k", cost))) != expected {
					log.Panicf("AllowN with cost %d: expected Allowed = %t", cost, expected)
				}
			}
			return []float64{
				measureLongestCall(client, func() { assertAllowN(largeLimit/2, false) }),
				measureLongestCall(client, func() { panicOnError(oldest.Refund(ctx)) }),
				measureLongestCall(client, func() { clock.advance(45 * time.Minute); assertAllowN(largeLimit/3, true) }),
				measureLongestCall(client, func() { panicOnError(lim.Reset(ctx, "api", "k")) }),
			}
		}}
	}
	runComparisonAtMost(1, []column{{title: "reject 500,000: µs"}, {title: "refund the oldest"}, {title: "half expires"}, {title: "reset"}},
		newImplementation("ours, sliding window", core.SlidingWindow(largeLimit, time.Hour), fillWindow),
		newImplementation("ours, sliding log", core.SlidingLog(largeLimit, time.Hour), fillLog))
}

type fakeClock struct{ micros atomic.Int64 }

func (c *fakeClock) now() time.Time          { return time.UnixMicro(c.micros.Load()) }
func (c *fakeClock) advance(d time.Duration) { c.micros.Add(d.Microseconds()) }

func fillWindow(_ redis.UniversalClient, lim *core.Limiter, clock *fakeClock) {
	for range 999 {
		clock.advance(3 * time.Second)
		must(lim.AllowN(context.Background(), "api", "k", 1001))
	}
}

// fillLog writes the sorted-set members directly in their stored format, which is faster than a
// million limiter calls.
func fillLog(client redis.UniversalClient, _ *core.Limiter, clock *fakeClock) {
	for total := int64(2); total <= largeLimit; {
		var members []redis.Z
		for ; len(members) < 10_000 && total <= largeLimit; total++ {
			clock.advance(3 * time.Millisecond)
			var record []byte
			chargedAt := clock.micros.Load()
			for _, field := range []int64{chargedAt, chargedAt + time.Hour.Microseconds(), total, 1} {
				for shift := 48; shift >= 0; shift -= 8 {
					record = append(record, byte(field>>shift))
				}
			}
			members = append(members, redis.Z{Score: float64(chargedAt), Member: record})
		}
		panicOnError(client.ZAdd(context.Background(), "rate_limit:{k}:api:sl", members...).Err())
	}
}

// measureLongestCall returns the duration, in microseconds, of the slowest script call that work
// causes. The minimum is 20, the slow log's threshold.
func measureLongestCall(client redis.UniversalClient, work func()) float64 {
	ctx := context.Background()
	panicOnError(client.ConfigSet(ctx, "slowlog-log-slower-than", "20").Err())
	panicOnError(client.ConfigSet(ctx, "slowlog-max-len", "100000").Err())
	panicOnError(client.Do(ctx, "SLOWLOG", "RESET").Err())
	work()
	slowest := 20 * time.Microsecond
	for _, call := range must(client.SlowLogGet(ctx, 100_000).Result()) {
		if call.Args[0] == "evalsha" {
			slowest = max(slowest, call.Duration)
		}
	}
	return toMicroseconds(slowest)
}

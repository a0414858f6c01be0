package redis_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

func TestShardingProxy_KeepsCountsExact(t *testing.T) {
	t.Parallel()
	shards := []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
	for name, proxy := range map[string]redistest.ShardingProxy{
		"routes by the first key":   {Shards: shards},
		"two shards":                {Shards: shards[:2]},
		"ignores hash tags":         {Shards: shards, IgnoreTags: true},
		"CROSSSLOT":                 {Shards: shards, CrossSlot: "CROSSSLOT Keys in request don't hash to the same slot"},
		"keys must be in same slot": {Shards: shards, CrossSlot: "ERR 'EVAL' command keys must be in same slot"},
	} {
		t.Run(name, func(t *testing.T) {
			addr := proxy.Start(t)
			load := startLoad(t, func() redis.UniversalClient { return redistest.NewClient(t, addr) })
			load.waitForRequests(1500)
			load.assertExactUsage()

			// A new store must also be exact before it has detected the proxy.
			rules := ruletest.NewBurstRules(5)
			limiter := limitertest.NewRedisLimiter(t, redistest.NewClient(t, addr), rules, limitertest.LongTimeout, core.Prefix(name))
			allowedCount, degradedCount := limitertest.RunConcurrently(1000, func(i int) core.Decision {
				return limiter.AllowKey(rules[i%4].Name, fmt.Sprint(i/4%25))
			})
			if allowedCount != 500 || degradedCount != 0 || limiter.Log.CountLines(outageLogText) != 0 {
				t.Errorf("%d allowed and %d degraded, expected 500, 0 and no outage in the log", allowedCount, degradedCount)
			}
		})
	}
}

// This test uses the default timeout in real time, because the CPU time that huge keys need is
// what it tests. It can fail if other processes overload the machine.
func TestHugeKeys_DoNotAffectOtherRequests(t *testing.T) {
	limiter := limitertest.NewRedisLimiter(t, redistest.NewClient(t, redistest.Start(t).Addr),
		append(ruletest.NewStatefulRules(highLimit), ruletest.NewHourlyRule("once", 1)))
	limiter.AllowKey("fixed", "connects")

	t.Run("no request is degraded", func(t *testing.T) {
		const size = 1 << 20
		text := strings.Repeat("k", size) + strings.Repeat("x", 300)
		var done atomic.Bool
		var otherCallers sync.WaitGroup
		var degradedOthers atomic.Int64
		for i := range 8 {
			otherCallers.Go(func() {
				for !done.Load() {
					if decision := limiter.AllowKey("window", fmt.Sprint(i)); decision.Degraded {
						degradedOthers.Add(1)
					}
				}
			})
		}
		_, degradedCount := limitertest.RunConcurrently(300, func(i int) core.Decision { return limiter.AllowKey("locking", text[i:i+size]) })
		done.Store(true)
		otherCallers.Wait()
		assert.Equal(t, "degraded requests with normal keys", degradedOthers.Load(), 0)
		assert.Equal(t, "degraded requests with huge keys", degradedCount, 0)
	})

	t.Run("keys are not retained", func(t *testing.T) {
		readHeapMegabytes := func() int64 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // the second collection empties every sync.Pool
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc >> 20)
		}
		before := readHeapMegabytes()
		for i := range 40 {
			assert.Equal(t, "allowed requests", limiter.SendRequests("once", strings.Repeat("k", 1<<20)+fmt.Sprint(i), 2), 1)
		}
		if growth := readHeapMegabytes() - before; growth > 10 {
			t.Errorf("heap growth for 40 keys: actual %d MB, expected at most 10 MB", growth)
		}
		runtime.KeepAlive(limiter)
	})
}

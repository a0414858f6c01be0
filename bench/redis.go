package main

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
)

// These windows are short enough to fill during the warm-up, so that old requests expire during
// the timed run. At 200,000 or more decisions per second, each of 10,000 keys has a request in
// every time slice of the sliding window.
const (
	slidingWindowLength = 3 * time.Second
	slidingLogLength    = 2 * time.Second
)

var (
	fixedWindowEntry = newAuditedEntry("ours, fixed window", core.FixedWindow(highLimit, time.Hour))
	tokenBucketEntry = newLimitEntry("ours, token bucket", core.TokenBucket(1000, time.Second, highLimit))
	// Each request extends the key's expiry by minutes, so each script call must set a new expiry.
	slowRefillEntry  = newAuditedEntry("ours, token bucket that refills slowly", core.TokenBucket(1, 10*time.Minute, 2_500_000))
	leakyBucketEntry = func() redisEntry {
		entry := newLimitEntry("ours, leaky bucket", core.LeakyBucket(1000, time.Second, 10))
		entry.mayReject = true
		return entry
	}()
	slidingWindowEntry = newLimitEntry("ours, sliding window", core.SlidingWindow(highLimit, slidingWindowLength)).withWarmUp(slidingWindowLength)
	slidingLogEntry    = newLimitEntry("ours, sliding log", core.SlidingLog(highLimit, slidingLogLength)).withWarmUp(slidingLogLength)

	basicEntries         = []redisEntry{fixedWindowEntry, tokenBucketEntry}
	basicAndLeakyEntries = []redisEntry{fixedWindowEntry, tokenBucketEntry, leakyBucketEntry}
)

// Each table includes only the peers that can be the fastest for its workload. The table
// "single-instance" includes all of them.
var redisTables = []table{
	{"single-instance", "1 instance, 256 callers", singleInstanceLoad.newBenchmark(startRedis, basicAndLeakyEntries, []redisEntry{slowRefillEntry, increxEntry}, ululeEntries, newRedisRateEntries(highLimit))},
	{"instances-32x16", "32 instances, 16 callers each", newMultiInstanceLoad(16).newBenchmark(startRedis, basicAndLeakyEntries, []redisEntry{increxEntry}, ululeEntries)},
	{"instances-32x4", "32 instances, 4 callers each", newMultiInstanceLoad(4).newBenchmark(startRedis, basicAndLeakyEntries, []redisEntry{increxEntry}, ululeEntries)},
	{"instances-32x1", "32 instances, 1 caller each", newMultiInstanceLoad(1).newBenchmark(startRedis, basicEntries, ululeEntries)},
	{"open-loop", "32 instances, the highest arrival rate with p99 under 10 ms", benchmarkOpenLoop},
	{"cluster", "three masters, 256 callers", singleInstanceLoad.newBenchmark(startCluster, basicAndLeakyEntries, selectPipelined(ululeEntries))},
	{"cluster-multi-rule", "three rules on three masters", singleInstanceLoad.newBenchmark(startCluster, []redisEntry{multiRuleEntry}, wrapWithThreeCalls(selectPipelined(ululeEntries)))},
	{"multi-rule", "three rules on one server", singleInstanceLoad.newBenchmark(startRedis, []redisEntry{multiRuleEntry}, wrapWithThreeCalls(selectPipelined(ululeEntries)))},
	{"unbatched-cpu", "Redis CPU time of an unbatched decision, over 32 connections", benchmarkUnbatchedCPU},
	{"single-caller", "one caller", redisLoad{instances: 1, callers: 1, keyCount: 10_000}.newBenchmark(startRedis, basicEntries, ululeEntries[:1])},
	{"sliding-window", "a sliding window with a request in every slice", singleInstanceLoad.newBenchmark(startRedis, []redisEntry{slidingWindowEntry}, selectPipelined(ululeEntries))},
	{"sliding-log", "a sliding log with a full window of requests", singleInstanceLoad.newBenchmark(startRedis, []redisEntry{slidingLogEntry, sortedSetPeer})},
	{"hot-key", "one key", singleInstanceLoad.withKeyCount(1).newBenchmark(startRedis, basicEntries, selectPipelined(ululeEntries))},
	{"million-keys", "1,000,000 keys", singleInstanceLoad.withKeyCount(1_000_000).newBenchmark(startRedis, []redisEntry{fixedWindowEntry}, selectPipelined(ululeEntries))},
	{"rejections", "100 keys that are all over their limit", rejectionLoad.newBenchmark(startRedis, rejectingEntries, selectPipelined(newUluleEntries(10)))},
	{"network-delay", "1 ms added to each round trip", singleInstanceLoad.newBenchmark(startDelayedRedis, basicEntries, selectPipelined(ululeEntries))},
	{"custom-limits", "100,000 customers, each with a custom limit", singleInstanceLoad.withKeyCount(customerCount).newBenchmark(startRedis, newCustomLimitEntries())},
	{"refunds", "4,000 requests a second on one key, each refunded 500 ms later", benchmarkLateRefunds},
	{"redis-bytes", "Redis memory per key", benchmarkRedisMemory},
	{"longest-call", "the longest script call with 1,000,000 in the window", benchmarkLongestCalls},
	{"outage-heap", "heap while new keys arrive, with Redis and then without", benchmarkOutageHeap},
}

var (
	singleInstanceLoad = redisLoad{instances: 1, callers: 256, keyCount: 10_000}
	rejectionLoad      = redisLoad{instances: 1, callers: 256, keyCount: 100, limit: 10}

	rejectingEntries = []redisEntry{
		newLimitEntry("ours, fixed window", core.FixedWindow(10, time.Hour)),
		newLimitEntry("ours, token bucket", core.TokenBucket(10, time.Hour, 10)),
		newStoreEntry("ours, fixed window as a custom limit", func(store core.Store) decider {
			return newCustomLimitDecider(store, highLimitWindow, func(userIndex int) core.Limit {
				return core.FixedWindow(10, time.Hour+time.Duration(userIndex)*time.Second)
			})
		}),
	}
)

func newMultiInstanceLoad(callers int) redisLoad {
	return redisLoad{instances: 32, callers: callers, keyCount: 10_000}
}

func startDelayedRedis() redisBackend { return startStandalone(time.Millisecond) }

func startRedis() redisBackend { return startStandalone(0) }

func newStoreEntry(name string, build func(core.Store) decider, options ...core.RedisOption) redisEntry {
	return redisEntry{name: name, build: func(c redis.UniversalClient) (decider, func([]string) int64) {
		return build(core.NewRedisStore(c, options...)), nil
	}}
}

func newLimitEntry(name string, limit core.Limit, options ...core.RedisOption) redisEntry {
	return newStoreEntry(name, func(store core.Store) decider {
		return newAllowDecider(newLimiter(store, core.Rule{Name: "api", Limit: limit}))
	}, options...)
}

// newAuditedEntry returns an entry whose usage in Redis is compared with the number of admitted
// requests. No usage may expire under limit during a run.
func newAuditedEntry(name string, limit core.Limit) redisEntry {
	return redisEntry{name: name, build: func(c redis.UniversalClient) (decider, func([]string) int64) {
		lim := newLimiter(core.NewRedisStore(c), core.Rule{Name: "api", Limit: limit})
		return newAllowDecider(lim), func(keys []string) int64 { return sumUsage(lim, "api", keys) }
	}}
}

// sumUsage returns the total units that keys have used under rule.
func sumUsage(lim *core.Limiter, rule string, keys []string) int64 {
	var used atomic.Int64
	var group sync.WaitGroup
	for chunk := range slices.Chunk(keys, len(keys)/256+1) {
		group.Go(func() {
			for _, key := range chunk {
				d, _ := lim.Peek(context.Background(), rule, key) // An error makes the sum wrong, which the caller checks.
				used.Add(d.Limit - d.Remaining)
			}
		})
	}
	group.Wait()
	return used.Load()
}

var multiRuleEntry = redisEntry{name: "ours: token bucket, sliding window, fixed window", build: func(c redis.UniversalClient) (decider, func([]string) int64) {
	lim := newLimiter(core.NewRedisStore(c),
		core.Rule{Name: "site", Limit: core.TokenBucket(1000, time.Second, highLimit)},
		core.Rule{Name: "user", Limit: core.SlidingWindow(highLimit, time.Minute)},
		core.Rule{Name: "route", Limit: core.FixedWindow(highLimit, time.Hour)})
	return func(ctx context.Context, user string) (bool, error) {
		return checkDecision(lim.Take(ctx, core.Request{Checks: []core.Check{
			{Rule: "site", Key: "global"}, {Rule: "user", Key: user}, {Rule: "route", Key: selectRoute(user)}}}))
	}, func([]string) int64 { return sumUsage(lim, "route", routes[:]) }
}}

func benchmarkRedisMemory() {
	backend := startRedis()
	keys := generateUserKeys(12_500)
	defer backend.close()
	slowDrainEntry := newLimitEntry("ours, leaky bucket", core.LeakyBucket(1, time.Hour, 1))
	shortPrefixEntry := newLimitEntry(`ours, fixed window with Prefix("rl")`, core.FixedWindow(10, time.Hour), core.Prefix("rl"))
	entries := []redisEntry{fixedWindowEntry, slowRefillEntry, slowDrainEntry, shortPrefixEntry, newRedisRateEntries(10)[0], newUluleEntries(10)[0]}
	runComparisonAtMost(1, []column{{title: "bytes"}}, backend.newImplementations(entries, func(entry redisEntry) []float64 {
		deployed := backend.deploy(entry, 1)
		defer deployed.close()
		mustAdmit(deployed.instances[0], "loads the script")
		before := backend.sumInfo("memory", "used_memory:")
		for _, key := range keys {
			mustAdmit(deployed.instances[0], key)
		}
		return []float64{(backend.sumInfo("memory", "used_memory:") - before) / float64(len(keys))}
	})...)
}

package main

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

func measureLiveHeap() float64 {
	runtime.GC()
	runtime.GC() // The first collection may only run the previous implementation's finalizers.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func benchmarkHeapPerKey() {
	const keyCount = 1_000_000
	compareInMemory(1, []column{{title: "bytes", decimals: 1}}, slices.Concat(constantSizeEntries, memoryPeers), func(decide decider) []float64 {
		time.Sleep(50 * time.Millisecond) // Let the previous implementation's goroutines exit.
		before := measureLiveHeap()
		for i := range keyCount {
			mustAdmit(decide, fmt.Sprint("uid:", keyCount+i))
		}
		defer runtime.KeepAlive(decide)
		return []float64{(measureLiveHeap() - before) / keyCount}
	})
}

func benchmarkKeyFlood() {
	const maxKeys = 1_000_000 // The memory store's default key limit.
	columns := []column{{title: "ns"}, {title: "MB at the key limit", decimals: 1}, {title: "MB after 10x as many keys", decimals: 1}, {title: "slowest call, µs"}}
	compareInMemory(1, columns, constantSizeEntries[:1], func(decide decider) []float64 {
		var heapAtMaxKeys float64
		var slowest, total time.Duration
		before := measureLiveHeap()
		for i := range 10 * maxKeys {
			key := fmt.Sprint("uid:", i)
			start := time.Now()
			mustAdmit(decide, key)
			elapsed := time.Since(start)
			slowest = max(slowest, elapsed)
			total += elapsed
			if i == maxKeys {
				heapAtMaxKeys = measureLiveHeap()
			}
		}
		defer runtime.KeepAlive(decide)
		return []float64{float64(total.Nanoseconds()) / (10 * maxKeys), (heapAtMaxKeys - before) / 1e6, (measureLiveHeap() - before) / 1e6, toMicroseconds(slowest)}
	})
}

func benchmarkHeapPerAlgorithm() {
	// Each round sends one request for each of keyCount keys. Rounds start interval apart.
	newImplementation := func(name string, limit core.Limit, keyCount, rounds int, interval time.Duration) implementation {
		return implementation{"ours, " + name, func() []float64 {
			lim := newLimiter(nil, core.Rule{Name: "api", Limit: limit})
			defer runtime.KeepAlive(lim)
			before := measureLiveHeap()
			start := time.Now()
			for round := range rounds {
				time.Sleep(time.Until(start.Add(time.Duration(round) * interval)))
				for i := range keyCount {
					request := core.Request{Checks: []core.Check{{Rule: "api", Key: fmt.Sprint("uid:", 1_000_000+i)}}}
					if !must(lim.Reserve(context.Background(), request)).Allowed {
						panic(name + ": a request was rejected")
					}
				}
			}
			assertInRange("keys", lim.Stats().MemoryKeys, int64(keyCount), int64(keyCount))
			return []float64{(measureLiveHeap() - before) / float64(keyCount), float64(keyCount)}
		}}
	}
	newSingleRequestImplementation := func(name string, limit core.Limit) implementation {
		return newImplementation(name, limit, 250_000, 1, 0)
	}
	const sliceDuration = 30 * time.Millisecond
	runComparisonAtMost(1, []column{{title: "bytes"}, {title: "keys"}},
		newSingleRequestImplementation("fixed window", highLimitWindow),
		newSingleRequestImplementation("token bucket", highLimitBucket),
		newSingleRequestImplementation("leaky bucket", core.LeakyBucket(1, time.Hour, 10)),
		newSingleRequestImplementation("monthly quota", core.MonthlyQuota(highLimit, time.UTC)),
		newSingleRequestImplementation("in-flight, one slot", core.InFlight(10)),
		newSingleRequestImplementation("sliding window, one slice", core.SlidingWindow(highLimit, time.Hour)),
		newImplementation("sliding window, steady for three windows", core.SlidingWindow(highLimit, 60*sliceDuration), 10_000, 3*60*2, sliceDuration/2),
		newSingleRequestImplementation("sliding log, one request", core.SlidingLog(highLimit, time.Hour)),
		newImplementation("sliding log, 100 requests", core.SlidingLog(highLimit, time.Hour), 10_000, 100, 0))
}

// benchmarkOutageHeap measures a Redis store's heap as new keys arrive, before and during an
// outage. The usage that the store records for outages must stay bounded.
func benchmarkOutageHeap() {
	columns := []column{
		{title: "MB: 200,000 keys", decimals: 1}, {title: "2,000,000", decimals: 1},
		{title: "then without Redis: 1,000,000", decimals: 1}, {title: "10,000,000", decimals: 1},
	}
	runComparisonAtMost(1, columns, implementation{"ours, fixed window", func() (megabytes []float64) {
		backend := startRedis()
		defer backend.close()
		client := backend.flushAndConnect()
		defer client.Close()
		before := measureLiveHeap()
		sentCount := 0
		lim := must(core.New(core.Config{
			Store: core.NewRedisStore(client), Rules: []core.Rule{{Name: "api", Limit: highLimitWindow}}, Logger: slog.New(slog.DiscardHandler),
		}))
		defer runtime.KeepAlive(lim)
		sendNewKeys := func(keyCount int) {
			const callers = 250
			var group sync.WaitGroup
			for caller := range callers {
				group.Go(func() {
					for i := caller; i < keyCount; i += callers {
						must(lim.Allow(context.Background(), "api", fmt.Sprint("uid:", sentCount+i)))
					}
				})
			}
			group.Wait()
			sentCount += keyCount
			megabytes = append(megabytes, (measureLiveHeap()-before)/1e6)
		}
		sendNewKeys(200_000)
		sendNewKeys(1_800_000)
		backend.servers[0].Kill()
		sendNewKeys(1_000_000)
		sendNewKeys(9_000_000)
		return megabytes
	}})
}

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

var memoryTables = []table{
	{"allow", "in memory, 10,000 keys", func() { benchmarkAllow(*repeatCount, 10_000, constantSizeEntries, slidingEntries, memoryPeers) }},
	{"allow-million", "in memory, 1,000,000 keys", func() { benchmarkAllow(3, 1_000_000, constantSizeEntries, fastestPeers) }},
	{"allow-contended", "in memory, 8 callers", benchmarkContendedAllow},
	{"allow-custom", "in memory, 100,000 customers, each with a custom limit", benchmarkCustomLimitsInMemory},
	{"heap", "heap per key at 1,000,000 keys", benchmarkHeapPerKey},
	{"heap-algorithms", "heap per key for each algorithm", benchmarkHeapPerAlgorithm},
	{"heap-flood", "ten times as many new keys as the store can hold", benchmarkKeyFlood},
	{"plans", "the slowest call while the limits of 50,000 plans change", benchmarkPlanChange},
}

func newMemoryEntry(name string, limit core.Limit) memoryEntry {
	return memoryEntry{name, func() (decider, func()) {
		return newAllowDecider(newLimiter(nil, core.Rule{Name: "api", Limit: limit})), noOp
	}}
}

var (
	constantSizeEntries = []memoryEntry{
		newMemoryEntry("ours, fixed window", core.FixedWindow(highLimit, time.Hour)),
		newMemoryEntry("ours, token bucket", core.TokenBucket(1, time.Minute, 10_000_000)),
	}
	slidingEntries = []memoryEntry{
		newMemoryEntry("ours, sliding window", core.SlidingWindow(highLimit, time.Second)),
		newMemoryEntry("ours, sliding log", core.SlidingLog(highLimit, 100*time.Millisecond)),
	}
	fastestPeers = slices.DeleteFunc(slices.Clone(memoryPeers), func(entry memoryEntry) bool { return entry.name == "throttled" || entry.name == "ulule/limiter" })
)

func compareInMemory(maxRepeats int, columns []column, entries []memoryEntry, run func(decider) []float64) {
	var implementations []implementation
	for _, entry := range entries {
		implementations = append(implementations, implementation{entry.name, func() []float64 {
			decide, stop := entry.build()
			defer stop()
			return run(decide)
		}})
	}
	runComparisonAtMost(maxRepeats, columns, implementations...)
}

func mustAdmit(decide decider, key string) {
	if allowed, err := decide(context.Background(), key); !allowed || err != nil {
		panicOnError(fmt.Errorf("%s was not admitted (error: %w)", key, err))
	}
}

func benchmarkAllow(maxRepeats, keyCount int, entries ...[]memoryEntry) {
	keys := generateUserKeys(keyCount)
	compareInMemory(maxRepeats, perCallColumns, slices.Concat(entries...), func(decide decider) []float64 {
		// Insert the keys in a different order from the timed calls, as real traffic does.
		// Otherwise the timed calls would read memory sequentially.
		for _, i := range rand.New(rand.NewPCG(3, 4)).Perm(keyCount) {
			mustAdmit(decide, strings.Clone(keys[i]))
		}
		return measurePerCall(keyCount, func(i int) { mustAdmit(decide, keys[i]) })
	})
}

func benchmarkContendedAllow() {
	keys := generateUserKeys(10_000)
	compareInMemory(3, redisColumns[:1], slices.Concat(constantSizeEntries, memoryPeers), func(decide decider) []float64 {
		result := runClosedLoop(8, keys, *runDuration, decide)
		assertInRange("admitted", result.admitted, result.decisions, result.decisions)
		return []float64{result.decisionsPerSecond()}
	})
}

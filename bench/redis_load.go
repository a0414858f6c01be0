package main

import (
	"slices"
	"time"
)

const minWarmUp = 150 * time.Millisecond

// A redisLoad describes a closed-loop workload: each caller sends its next request as soon as the
// previous one has returned.
type redisLoad struct {
	instances int
	callers   int // in each instance
	keyCount  int
	limit     int64 // the limit of each key if the workload exhausts it, otherwise 0
}

func (l redisLoad) withKeyCount(keyCount int) redisLoad {
	l.keyCount = keyCount
	return l
}

const cpuColumnIndex = 3

var redisColumns = []column{
	{title: "decisions/s", higherIsBetter: true}, {title: "p50 µs", decimals: 1}, {title: "p99 µs", decimals: 1},
	cpuColumnIndex: {title: "Redis CPU µs", decimals: 2}, {title: "scripts/decision", decimals: 4},
}

// newBenchmark returns a table's run function, which calls start and measures entries on its
// servers.
func (l redisLoad) newBenchmark(start func() redisBackend, entries ...[]redisEntry) func() {
	return func() {
		backend := start()
		keys := generateUserKeys(l.keyCount)
		defer backend.close()
		runComparison(redisColumns, backend.newImplementations(slices.Concat(entries...), func(entry redisEntry) []float64 { return l.run(backend, entry, keys) })...)
	}
}

// benchmarkUnbatchedCPU measures Redis's CPU time for a decision that is not batched. It uses 32
// connections with one caller each, so that Redis does not sleep between calls.
func benchmarkUnbatchedCPU() {
	l := newMultiInstanceLoad(1)
	backend := startRedis()
	keys := generateUserKeys(l.keyCount)
	defer backend.close()
	runComparison(redisColumns[cpuColumnIndex:], backend.newImplementations(slices.Concat(basicAndLeakyEntries, ululeEntries[:1]), func(entry redisEntry) []float64 {
		return l.run(backend, entry, keys)[cpuColumnIndex:]
	})...)
}

// run measures entry, checks the number of admitted requests, and returns a value for each of
// redisColumns.
func (l redisLoad) run(backend redisBackend, entry redisEntry, keys []string) []float64 {
	deployed := backend.deploy(entry, l.instances)
	callers := l.instances * l.callers
	defer deployed.close()
	warmUpResult := runClosedLoop(callers, keys, max(entry.warmUp, minWarmUp), deployed.instances...)
	cpu := backend.readCPUSeconds()
	calls := backend.readScriptCallCount()
	result := runClosedLoop(callers, keys, *runDuration, deployed.instances...)
	cpu = backend.readCPUSeconds() - cpu
	calls = backend.readScriptCallCount() - calls

	admitted := warmUpResult.admitted + result.admitted
	maxAdmitted := warmUpResult.decisions + result.decisions
	minAdmitted := maxAdmitted
	if l.limit > 0 {
		maxAdmitted = l.limit * int64(l.keyCount)
		minAdmitted = maxAdmitted
	} else if entry.mayReject {
		minAdmitted -= minAdmitted / 100
	}
	assertInRange(entry.name+": admitted", admitted, minAdmitted, maxAdmitted)
	if deployed.audit != nil {
		usedKeys := keys[:min(int64(len(keys)), max(warmUpResult.decisions, result.decisions)+1)]
		assertInRange(entry.name+": counted in Redis", deployed.audit(usedKeys), admitted, admitted)
	}
	decisionCount := float64(result.decisions)
	return []float64{result.decisionsPerSecond(), result.percentileMicros(50), result.percentileMicros(99), cpu * 1e6 / decisionCount, calls / decisionCount}
}

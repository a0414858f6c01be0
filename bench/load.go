package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// A decider is the common interface of all measured limiters: it charges one unit to key.
type decider func(ctx context.Context, key string) (allowed bool, err error)

// highLimit is a limit that no benchmark reaches.
const highLimit = 1_000_000_000

func newLimiter(store core.Store, rules ...core.Rule) *core.Limiter {
	return must(core.New(core.Config{Store: store, Rules: rules}))
}

var errDegraded = errors.New("a decision was degraded")

// checkDecision returns whether d allows the request. A degraded decision is an error, because it
// does not measure the store.
func checkDecision(d core.Decision, err error) (bool, error) {
	if d.Degraded {
		return false, errDegraded
	}
	return d.Allowed, err
}

// newAllowDecider returns a decider that calls Allow with the rule "api".
func newAllowDecider(lim *core.Limiter) decider {
	return func(ctx context.Context, key string) (bool, error) {
		d, err := lim.Allow(ctx, "api", key) // checkDecision is not called, because it would copy d.
		if d.Degraded {
			return false, errDegraded
		}
		return d.Allowed, err
	}
}

// generateUserKeys returns count distinct keys, in a fixed pseudo-random order.
func generateUserKeys(count int) []string {
	keys := make([]string, count)
	for i, id := range rand.New(rand.NewPCG(1, 2)).Perm(count) {
		keys[i] = fmt.Sprint("uid:", 1_000_000+id)
	}
	return keys
}

// parseUserIndex returns the user's number, from 0 to count-1, for a key from generateUserKeys.
func parseUserIndex(key string) (index int) {
	for _, digit := range []byte(key[len("uid:1"):]) {
		index = index*10 + int(digit-'0')
	}
	return index
}

// A loadResult holds the statistics of one runClosedLoop call.
type loadResult struct {
	decisions, admitted int64
	elapsed             time.Duration
	latencies           []time.Duration // sorted
}

func (result loadResult) decisionsPerSecond() float64 {
	return float64(result.decisions) / result.elapsed.Seconds()
}

func (result loadResult) percentileMicros(p int) float64 {
	return toMicroseconds(result.latencies[len(result.latencies)*p/100])
}

func toMicroseconds(d time.Duration) float64 { return d.Seconds() * 1e6 }

func assertInRange(name string, actual, minExpected, maxExpected int64) {
	if actual < minExpected || actual > maxExpected {
		panicOnError(fmt.Errorf("%s: actual %d, expected %d to %d", name, actual, minExpected, maxExpected))
	}
}

// runClosedLoop starts callers goroutines, spread evenly over instances, and stops them after
// duration. Each goroutine sends a request for the next key as soon as its previous request has
// returned.
func runClosedLoop(callers int, keys []string, duration time.Duration, instances ...decider) (result loadResult) {
	var next, admitted atomic.Int64
	var stop atomic.Bool
	var group sync.WaitGroup
	latencies := make([][]time.Duration, callers)
	errs := make([]error, callers)
	start := time.Now()
	time.AfterFunc(duration, func() { stop.Store(true) })
	for i := range callers {
		group.Go(func() {
			ctx, cancel := context.WithCancel(context.Background()) // A real request's context is cancelable too.
			defer cancel()
			decide := instances[i%len(instances)]
			var admittedCount int64
			for n := 0; !stop.Load() && errs[i] == nil; n++ {
				var callStart time.Duration
				// Only one call in eight is timed, because reading the clock would slow the fastest
				// implementations noticeably.
				isTimed := n%8 == 7 || callers == 1
				if isTimed {
					callStart = time.Since(start)
				}
				allowed, err := decide(ctx, keys[next.Add(1)%int64(len(keys))])
				if isTimed {
					latencies[i] = append(latencies[i], time.Since(start)-callStart)
				}
				if err != nil {
					errs[i] = err
				} else if allowed {
					admittedCount++
				}
			}
			admitted.Add(admittedCount)
		})
	}
	group.Wait()
	panicOnError(errors.Join(errs...))
	result = loadResult{decisions: next.Load(), admitted: admitted.Load(), elapsed: time.Since(start), latencies: slices.Concat(latencies...)}
	slices.Sort(result.latencies)
	return result
}

var perCallColumns = []column{{title: "ns"}, {title: "allocations", decimals: 1}}

// measurePerCall returns the nanoseconds and allocations per call, from one goroutine. It cycles
// through the indexes from 0 to inputCount-1, after one untimed pass over all of them.
func measurePerCall(inputCount int, call func(i int)) []float64 {
	for i := range inputCount {
		call(i)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	calls := 0
	next := 0
	start := time.Now()
	for ; time.Since(start) < *runDuration; calls += 1000 {
		for range 1000 {
			call(next)
			if next++; next == inputCount {
				next = 0
			}
		}
	}
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	return []float64{float64(elapsed.Nanoseconds()) / float64(calls), float64(after.Mallocs-before.Mallocs) / float64(calls)}
}

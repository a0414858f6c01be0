package main

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// generateArrivals calls serve as a Poisson process with a mean of rate calls per second, whether
// or not earlier calls have returned. It stops after maxCalls calls or when shouldStop returns
// true, and then waits for the calls in progress.
func generateArrivals(rate float64, maxCalls int, shouldStop func() bool, serve func(i int, due time.Time)) {
	type arrival struct {
		index int
		due   time.Time
	}
	var workers sync.WaitGroup
	// Idle workers are reused, so that their stacks have already grown, as in a real server.
	idle := make(chan arrival)
	random := rand.New(rand.NewPCG(5, 6))
	due := time.Now()
	for i := 0; i < maxCalls && !shouldStop(); i++ {
		due = due.Add(time.Duration(random.ExpFloat64() / rate * float64(time.Second)))
		time.Sleep(time.Until(due))
		first := arrival{i, due}
		select {
		case idle <- first:
		default:
			workers.Go(func() {
				for a, more := first, true; more; a, more = <-idle {
					serve(a.index, a.due)
				}
			})
		}
	}
	close(idle)
	workers.Wait()
}

// sustainsRate reports whether, at rate requests per second, 99% of the requests are admitted
// within 10 ms of their scheduled send time.
func (deployed deployment) sustainsRate(rate float64, keys []string) bool {
	requestCount := int(rate * runDuration.Seconds())
	var lateCount atomic.Int64
	hasTooManyLate := func() bool { return lateCount.Load() > int64(requestCount/100) }
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	generateArrivals(rate, requestCount, hasTooManyLate, func(i int, due time.Time) {
		allowed, err := deployed.instances[rand.IntN(len(deployed.instances))](ctx, keys[i%len(keys)])
		if !allowed || err != nil {
			lateCount.Add(int64(requestCount)) // One rejected or degraded decision fails the run.
		} else if time.Since(due) > 10*time.Millisecond {
			lateCount.Add(1)
		}
	})
	return !hasTooManyLate()
}

// benchmarkOpenLoop finds the highest sustained rate by bisection, to within 7%. A rate that fails
// is tried again, so that one pause of the machine does not halve the result.
func benchmarkOpenLoop() {
	backend := startRedis()
	keys := generateUserKeys(10_000)
	defer backend.close()
	runComparisonAtMost(3, redisColumns[:1], backend.newImplementations(slices.Concat(basicEntries, ululeEntries), func(entry redisEntry) []float64 {
		deployed := backend.deploy(entry, 32)
		defer deployed.close()
		runClosedLoop(32*16, keys, minWarmUp, deployed.instances...)
		sustainedRate := 10_000.0
		failedRate := 640_000.0
		for range 6 {
			rate := math.Sqrt(sustainedRate * failedRate)
			if deployed.sustainsRate(rate, keys) || deployed.sustainsRate(rate, keys) { //nolint:staticcheck // the second call is a retry
				sustainedRate = rate
			} else {
				failedRate = rate
			}
		}
		return []float64{sustainedRate}
	})...)
}

// benchmarkLateRefunds measures Redis's CPU time per second of traffic when every request is
// refunded after 500 ms.
func benchmarkLateRefunds() {
	const rate, seconds = 4000, 2
	backend := startRedis()
	defer backend.close()
	newImplementation := func(name string, limit core.Limit) implementation {
		return implementation{name, func() []float64 {
			ctx := context.Background()
			client := backend.flushAndConnect()
			defer client.Close()
			lim := newLimiter(core.NewRedisStore(client, core.Timeout(time.Minute)), core.Rule{Name: "api", Limit: limit})
			cpu := backend.readCPUSeconds()
			var failureCount atomic.Int64
			generateArrivals(rate, rate*seconds, func() bool { return failureCount.Load() > 0 }, func(int, time.Time) {
				r, err := lim.Reserve(ctx, core.Request{Checks: []core.Check{{Rule: "api", Key: "k"}}})
				time.Sleep(500 * time.Millisecond)
				if err != nil || !r.Allowed || r.Degraded || r.Refund(ctx) != nil {
					failureCount.Add(1)
				}
			})
			cpu = backend.readCPUSeconds() - cpu
			assertInRange("failures", failureCount.Load(), 0, 0)
			assertInRange("units left in the window", sumUsage(lim, "api", []string{"k"}), 0, 0)
			return []float64{cpu / seconds}
		}}
	}
	runComparisonAtMost(1, []column{{title: "Redis CPU, seconds per second", decimals: 2}},
		newImplementation("ours, sliding window", core.SlidingWindow(highLimit, time.Minute)),
		newImplementation("ours, sliding log", core.SlidingLog(highLimit, time.Minute)))
}

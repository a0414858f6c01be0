// Package diagram generates docs/algorithms.svg by replaying one sequence of arrivals through the
// real limiters. To regenerate the file, run:
//
//	go test ./internal/diagram -update
package diagram

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

var update = flag.Bool("update", false, "regenerate docs/algorithms.svg")

const (
	svgPath = "../../docs/algorithms.svg"
	ms      = time.Millisecond
)

// generateArrivals returns the arrival times: one request, steady traffic across the end of its
// window, a pause, a simultaneous burst, and three widely spaced requests.
func generateArrivals() []time.Duration {
	arrivals := []time.Duration{0}
	for arrivalTime := 710 * ms; arrivalTime < 1300*ms; arrivalTime += 20 * ms {
		arrivals = append(arrivals, arrivalTime)
	}
	arrivals = append(arrivals, slices.Repeat([]time.Duration{3050 * ms}, 13)...)
	return append(arrivals, 4350*ms, 4650*ms, 4950*ms)
}

// An outcome holds the times at which requests were allowed and rejected.
type outcome struct{ allowed, rejected []time.Duration }

func replayArrivals(t *testing.T, limit core.Limit) (o outcome) {
	synctest.Test(t, func(t *testing.T) {
		lim, err := core.New(core.Config{Rules: []core.Rule{{Name: "r", Limit: limit}}})
		if err != nil {
			t.Fatal(err)
		}
		var (
			mu      sync.Mutex
			callers sync.WaitGroup
		)
		start := time.Now()
		for _, arrivalTime := range generateArrivals() {
			time.Sleep(arrivalTime - time.Since(start))
			callers.Go(func() {
				d, err := lim.Take(t.Context(), core.Request{Checks: []core.Check{{Rule: "r", Key: "k"}}, Pace: true})
				mu.Lock()
				defer mu.Unlock()
				switch {
				case err != nil:
					t.Error(err)
				case d.Allowed:
					o.allowed = append(o.allowed, time.Since(start))
				default:
					o.rejected = append(o.rejected, time.Since(start))
				}
			})
			synctest.Wait()
		}
		callers.Wait()
	})
	return o
}

// countPeak returns the highest number of requests that were allowed in any interval of length
// span.
func (o outcome) countPeak(span time.Duration) (maxCount int) {
	for i, from := range o.allowed {
		end, _ := slices.BinarySearch(o.allowed, from+span)
		maxCount = max(maxCount, end-i)
	}
	return maxCount
}

func TestDiagram_MatchesLimiters(t *testing.T) {
	fixed := replayArrivals(t, core.FixedWindow(10, time.Second))
	sliding := replayArrivals(t, core.SlidingWindow(10, time.Second))
	token := replayArrivals(t, core.TokenBucket(10, time.Second, 10))
	leaky := replayArrivals(t, core.LeakyBucket(10, time.Second, 10))

	for _, claim := range []struct {
		name             string
		actual, expected int
	}{
		{"fixed window, in half a second", fixed.countPeak(500 * ms), 19},
		{"sliding window, in a second", sliding.countPeak(time.Second), 10},
		{"token bucket, at once", token.countPeak(ms), 10},
		{"leaky bucket, in 100 ms", leaky.countPeak(100 * ms), 1},
	} {
		if claim.actual != claim.expected {
			t.Fatalf("%s: %d requests were allowed, expected %d as in the diagram's caption", claim.name, claim.actual, claim.expected)
		}
	}
	formatCaption := func(o outcome) string {
		return fmt.Sprintf("%d of %d allowed", len(o.allowed), len(generateArrivals()))
	}
	svg := drawDiagram([]row{
		{title: "Arrivals", captions: []string{"Identical for all algorithms"}, arrivals: generateArrivals()},
		{title: "Fixed window", captions: []string{"19 in half a second, across", "the end of a window", formatCaption(fixed)}, outcome: fixed, windowEnd: time.Second},
		{title: "Sliding window", captions: []string{"Never more than 10", "in any second", formatCaption(sliding)}, outcome: sliding},
		{title: "Token bucket", captions: []string{"A burst of 10 at once,", "then the refill rate", formatCaption(token)}, outcome: token},
		{title: "Leaky bucket", captions: []string{"One every 100 ms,", "with up to 10 queued", formatCaption(leaky)}, outcome: leaky},
	})

	if *update {
		if err := os.WriteFile(svgPath, []byte(svg), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	committed, err := os.ReadFile(svgPath)
	if err != nil {
		t.Fatal(err)
	}
	if strings.ReplaceAll(string(committed), "\r\n", "\n") != svg {
		t.Error("docs/algorithms.svg is out of date: run go test ./internal/diagram -update")
	}
}

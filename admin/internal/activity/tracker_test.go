package activity

import (
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

func newTracker(t testing.TB) *Tracker {
	lim, err := core.New(core.Config{Rules: []core.Rule{{Name: "api", Limit: core.Unlimited()}}})
	if err != nil {
		t.Fatal(err)
	}
	return Track(lim)
}

func (t *Tracker) recordRejection(key string) {
	t.observeDecision(&core.Decision{Rule: "api", Key: key})
}

func (t *Tracker) getRejections() OutcomeStats {
	_, rejected := t.RuleStats("api")
	return rejected
}

func getKeyCount(stats OutcomeStats, key string) int64 {
	i := slices.IndexFunc(stats.Keys, func(keyStats KeyStats) bool { return keyStats.Key == key })
	if i < 0 {
		return 0
	}
	return stats.Keys[i].Counts.Total()
}

// assertApproximately checks that actual is within the fraction tolerance of expected.
// Sampling is random, so each tolerance is more than six standard deviations.
func assertApproximately(t *testing.T, label string, actual, expected int64, tolerance float64) {
	t.Helper()
	if math.Abs(float64(actual-expected)) > tolerance*float64(expected) {
		t.Errorf("%s: actual %d, expected about %d", label, actual, expected)
	}
}

func measureHeapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestTracker_FindsFrequentKeyAmongUniqueKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker := newTracker(t)
		for i := range 1_000_000 {
			tracker.recordRejection(strconv.Itoa(i))
			if i >= 500_000 && i%20 == 0 {
				tracker.recordRejection("frequent")
			}
			if i%20_000 == 0 {
				time.Sleep(time.Second)
			}
		}
		stats := tracker.getRejections()
		assertApproximately(t, "total count", stats.Counts.Total(), 1_025_000, 0.03)
		assertApproximately(t, "count of the frequent key", getKeyCount(stats, "frequent"), 25_000, 0.15)
		if !stats.Sampled || len(stats.Keys) > setCount*entriesPerSet {
			t.Errorf("actual %d keys and Sampled = %v, expected at most %d and true", len(stats.Keys), stats.Sampled, setCount*entriesPerSet)
		}
		for _, keyStats := range stats.Keys {
			if keyStats.Key != "frequent" && keyStats.Counts.Total() != 1 {
				t.Errorf("count of key %s: actual %d, expected 1", keyStats.Key, keyStats.Counts.Total())
			}
		}
	})
}

func TestTracker_StopsSamplingAfterBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker := newTracker(t)
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				for range 50_000 {
					tracker.recordRejection("burst")
				}
			})
		}
		callers.Wait()
		time.Sleep(2 * time.Second)
		for range maxExactPerSecond {
			tracker.recordRejection("steady")
		}
		stats := tracker.getRejections()
		assertApproximately(t, "count during the burst", getKeyCount(stats, "burst"), 400_000, 0.1)
		assertApproximately(t, "count after the burst", getKeyCount(stats, "steady"), maxExactPerSecond, 0)

		time.Sleep(Window)
		if stats := tracker.getRejections(); stats.Counts.Total() != 0 || stats.Sampled || stats.Keys != nil {
			t.Errorf("actual %+v, expected no statistics after the window", stats)
		}
	})
}

func TestTracker_DoesNotRetainLargeKeys(t *testing.T) {
	tracker := newTracker(t)
	initialBytes := measureHeapBytes()
	for i := range 500 {
		large := strconv.Itoa(i) + strings.Repeat("k", 100_000)
		tracker.recordRejection(large)
		tracker.recordRejection(large[:10])
	}
	if growthBytes := measureHeapBytes() - initialBytes; growthBytes > 1<<20 || len(tracker.getRejections().Keys) == 0 {
		t.Errorf("the heap grew by %d bytes, expected at most 1 MiB and some tracked keys", growthBytes)
	}
}

func TestTracker_DoesNotAllocateWhenFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker := newTracker(t)
		keys := make([]string, 10_000)
		for i := range keys {
			keys[i] = strconv.Itoa(100_000 + i)
		}
		rejectAllKeys := func() {
			for _, key := range keys {
				tracker.recordRejection(key)
			}
		}
		if allocations := testing.AllocsPerRun(5, rejectAllKeys); allocations != 0 {
			t.Errorf("actual %v allocations, expected 0", allocations)
		}
	})
}

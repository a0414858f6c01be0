package activity

import (
	"sync"
	"time"
)

// StoreCalls summarizes the round trips to Redis. Count, Failed and MeanLatency cover
// the last [Window]. The other fields cover the tracker's lifetime.
type StoreCalls struct {
	// HasAny is true if there has been at least one round trip.
	HasAny        bool
	Count, Failed Series
	MeanLatency   time.Duration
	LastError     error
	LastErrorAt   time.Time
}

// A callRecorder accumulates StoreCalls. It is safe for concurrent use.
type callRecorder struct {
	mu          sync.Mutex
	clock       bucketClock
	calls       StoreCalls
	latencySums [bucketCount]time.Duration
}

// recordCall is the limiter's core.Observer.StoreCall callback.
func (r *callRecorder) recordCall(_ int, latency time.Duration, err error) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advance(now)
	r.calls.HasAny = true
	r.calls.Count.add(1)
	r.latencySums[bucketCount-1] += latency
	if err != nil {
		r.calls.Failed.add(1)
		r.calls.LastError = err
		r.calls.LastErrorAt = now
	}
}

// advance drops the buckets that have expired at now. r.mu must be held.
func (r *callRecorder) advance(now time.Time) {
	elapsedBuckets := r.clock.advance(now)
	r.calls.Count.advance(elapsedBuckets)
	r.calls.Failed.advance(elapsedBuckets)
	shiftBuckets(r.latencySums[:], elapsedBuckets)
}

func (r *callRecorder) getSnapshot() StoreCalls {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advance(time.Now())
	var totalLatency time.Duration
	for _, sum := range r.latencySums {
		totalLatency += sum
	}
	calls := r.calls
	calls.MeanLatency = totalLatency / time.Duration(max(calls.Count.Total(), 1))
	return calls
}

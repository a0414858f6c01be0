package activity

import (
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// maxExactPerSecond is the number of decisions in each second that a decisionRecorder
// records without sampling. Each time the second's count doubles beyond this number,
// the sampling rate halves and the weight of a sample doubles.
const maxExactPerSecond = 4096

const cacheLineBytes = 64

// OutcomeStats describes either the allowed or the rejected decisions of one rule.
type OutcomeStats struct {
	Counts Series
	// Degraded counts the decisions that were made without Redis.
	Degraded Series
	// Sampled is true if the counts are estimated from a sample.
	Sampled bool
	Keys    []KeyStats
}

// A decisionRecorder accumulates OutcomeStats. It is safe for concurrent use. For a
// decision that sampling skips, it reads no clock and writes no shared memory.
type decisionRecorder struct {
	// skipMask is 2^n - 1, where one in 2^n decisions is recorded.
	skipMask atomic.Uint32
	_        [cacheLineBytes]byte // prevents false sharing between skipMask and the fields below

	mu    sync.Mutex
	clock bucketClock
	// A sampling second starts with a recorded decision and ends in endSecond.
	// countInSecond is its estimated number of decisions, or 0 if none is in progress.
	secondStart   time.Time
	countInSecond uint32
	// skipped estimates the decisions that sampling did not record.
	counts, degraded, skipped Series
	keys                      keyTable
}

func (r *decisionRecorder) sampleDecision(decision *core.Decision) {
	skipMask := r.skipMask.Load()
	if skipMask == 0 || rand.Uint32()&skipMask == 0 {
		r.recordDecision(decision, skipMask+1)
	}
}

// recordDecision records a sample that represents weight decisions.
func (r *decisionRecorder) recordDecision(decision *core.Decision, weight uint32) {
	hash := hashKey(decision.Key)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.countInSecond == 0 {
		r.secondStart = time.Now()
		r.advance(r.secondStart)
		time.AfterFunc(time.Second, r.endSecond)
	}
	r.countInSecond += weight
	skipMask := uint32(1)<<bits.Len32(r.countInSecond/maxExactPerSecond) - 1
	if skipMask != r.skipMask.Load() {
		r.skipMask.Store(skipMask)
	}
	r.counts.add(weight)
	r.skipped.add(weight - 1)
	if decision.Degraded {
		r.degraded.add(weight)
	}
	r.keys.add(hash, decision.Key, weight, LastDecision{At: r.secondStart, Reason: decision.Reason, Used: decision.Used, Limit: decision.Limit})
}

// endSecond turns sampling off. It runs on a timer, so that the first decision after a
// burst is always recorded.
func (r *decisionRecorder) endSecond() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.countInSecond = 0
	r.skipMask.Store(0)
}

// advance drops the buckets that have expired at now. r.mu must be held.
func (r *decisionRecorder) advance(now time.Time) {
	elapsedBuckets := r.clock.advance(now)
	if elapsedBuckets == 0 {
		return
	}
	r.counts.advance(elapsedBuckets)
	r.degraded.advance(elapsedBuckets)
	r.skipped.advance(elapsedBuckets)
	r.keys.advance(elapsedBuckets)
}

func (r *decisionRecorder) getStats(rule string) OutcomeStats {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advance(time.Now())
	return OutcomeStats{Counts: r.counts, Degraded: r.degraded, Sampled: r.skipped != Series{}, Keys: r.keys.listKeys(rule)}
}

// getKeyStats returns zero values if key is not in the table.
func (r *decisionRecorder) getKeyStats(key string) (Series, LastDecision) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advance(time.Now())
	entry := r.keys.findEntry(hashKey(key))
	if entry == nil {
		return Series{}, LastDecision{}
	}
	return entry.counts, entry.last
}

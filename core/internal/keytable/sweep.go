package keytable

import (
	"math"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/micros"
)

const (
	// sweepCycle is the time in which a table that is in use sweeps every shard once:
	// 10 ms for each of maxShards.
	sweepCycle = maxShards * 10 * micros.Millisecond
	// minSweepInterval is the least time between two sweeps that insertions trigger.
	minSweepInterval = micros.Millisecond
)

// SweepNextShard removes the expired entries of one shard, if a sweep is due. The caller must
// not hold any shard's lock.
func (t *Table[V, A]) SweepNextShard(now micros.Time) {
	dueAt := micros.Time(t.nextSweepAt.Load())
	if now >= dueAt || now.Add(sweepCycle) < dueAt { // the second case is a clock that stepped back
		t.sweepDueShard(now, dueAt)
	}
}

func (t *Table[V, A]) sweepDueShard(now, dueAt micros.Time) {
	// After an idle period the schedule is up to one cycle behind, so each of the next
	// calls sweeps a shard until it has caught up.
	scheduledAt := min(max(dueAt, now.Add(-sweepCycle)), now)
	nextDueAt := scheduledAt.Add(sweepCycle / micros.Duration(len(t.shards)))
	if !t.nextSweepAt.CompareAndSwap(int64(dueAt), int64(nextDueAt)) {
		return
	}
	s := &t.shards[int(t.sweepCount.Add(1))&(len(t.shards)-1)]
	s.Lock()
	s.sweep(now)
	s.shrink()
	s.Unlock()
}

// sweepThrottled is sweep for callers that run on every insertion.
func (s *Shard[V, A]) sweepThrottled(now micros.Time) {
	if elapsed := now.Sub(s.sweptAt); elapsed >= minSweepInterval || elapsed < 0 {
		s.sweep(now)
	}
}

// sweep removes every expired entry.
func (s *Shard[V, A]) sweep(now micros.Time) {
	if now < s.earliestExpiry {
		return
	}
	countBefore := s.count
	s.sweptAt = now
	s.earliestExpiry = math.MaxInt64
	// removeAt shifts later entries into the gap. Going backwards, the expired ones among
	// those have already been removed, so fewer entries are shifted.
	for i := range slices.Backward(s.slots) {
		slot := &s.slots[i]
		for slot.high != emptySlotHash && slot.expires <= now {
			s.removeAt(i)
		}
		if slot.high != emptySlotHash {
			s.earliestExpiry = min(s.earliestExpiry, slot.expires)
		}
	}
	s.table.count.Add(int64(s.count - countBefore))
}

// Package memstore executes operations on records that are kept in this process's memory.
package memstore

import (
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/clock"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// A Store is safe for concurrent use. It runs no goroutine: Execute removes a shard's expired keys
// when a sweep is due.
type Store struct {
	keys           *keytable.Table[algorithm.CompactState, *attachment]
	clock          *clock.Clock
	hasEverBlocked atomic.Bool
}

// New returns an empty store that holds at most maxKeys keys.
func New(maxKeys int, clock *clock.Clock) *Store {
	return &Store{keys: keytable.New[algorithm.CompactState, *attachment](maxKeys), clock: clock}
}

// Len returns the number of stored keys.
func (s *Store) Len() int64 { return s.keys.Len() }

// Evictions returns the number of unexpired keys that were removed because the store was full.
func (s *Store) Evictions() int64 { return s.keys.Evictions() }

// HasEverBlocked reports whether the store has executed an OpBlock.
func (s *Store) HasEverBlocked() bool { return s.hasEverBlocked.Load() }

// inlineTaskCount is the number of tasks that Execute handles without allocating.
const inlineTaskCount = 4

// Execute executes the pending tasks atomically, as package operation describes.
//
// It reads the clock after it has taken the locks. A time that was read before locking could be
// earlier than that of the key's latest charge, and a later refund would then not find its charge.
func (s *Store) Execute(tasks []operation.Task) {
	var now micros.Time
	if len(tasks) == 1 {
		shard := s.keys.LockShard(tasks[0].ID)
		slot := shard.Get(tasks[0].ID)
		now = s.clock.Now()
		isDone := tryConsumeInPlace(shard, slot, &tasks[0], now)
		if !isDone {
			s.executeLocked(tasks, now)
		}
		shard.Unlock()
	} else {
		now = s.lockAndExecute(tasks)
	}
	s.keys.SweepNextShard(now)
}

// lockAndExecute locks the tasks' shards in ascending order of index, which prevents deadlock,
// and executes the tasks. It returns the time at which it did.
func (s *Store) lockAndExecute(tasks []operation.Task) micros.Time {
	locked := make([]*shard, 0, inlineTaskCount)
	for index := s.findNextShard(tasks, -1); index >= 0; index = s.findNextShard(tasks, index) {
		shard := s.keys.ShardAt(index)
		shard.Lock()
		locked = append(locked, shard)
	}
	now := s.clock.Now()
	s.executeLocked(tasks, now)
	for _, shard := range locked {
		shard.Unlock()
	}
	return now
}

// findNextShard returns the lowest index above previous of a task's shard, or -1.
func (s *Store) findNextShard(tasks []operation.Task, previous int) int {
	next := -1
	for i := range tasks {
		if index := s.keys.ShardIndex(tasks[i].ID); index > previous && (next < 0 || index < next) {
			next = index
		}
	}
	return next
}

// executeLocked is the general path of Execute. The caller holds the locks of all the tasks' shards.
func (s *Store) executeLocked(tasks []operation.Task, now micros.Time) {
	hasRequest := false
	for i := range tasks {
		if t := &tasks[i]; !t.Kind.IsAdjustment() {
			hasRequest = true
		} else if t.IsPending() {
			s.adjust(t, now)
		}
	}
	if hasRequest {
		s.evaluateRequest(tasks, now)
	}
}

// evaluateRequest evaluates the pending tasks, and charges them if none rejects the request.
func (s *Store) evaluateRequest(tasks []operation.Task, now micros.Time) {
	type evaluatedRecord struct {
		record
		taskIndex int
	}
	records := make([]evaluatedRecord, 0, inlineTaskCount)
	for i := range tasks {
		t := &tasks[i]
		if !t.IsPending() || t.MarkIfStale(now) {
			continue
		}
		records = append(records, evaluatedRecord{taskIndex: i})
		r := &records[len(records)-1]
		r.open(s.keys.ShardOf(t.ID), t, now)
		t.Evaluate(&r.Record, now)
	}

	isAdmitted := operation.IsAdmitted(tasks)
	for i := range records {
		r := &records[i]
		t := &tasks[r.taskIndex]
		if isAdmitted {
			t.Commit(&r.Record)
		}
		r.save(s.keys.ShardOf(t.ID), t)
	}
}

func (s *Store) adjust(t *operation.Task, now micros.Time) {
	if t.MarkIfStale(now) {
		return
	}
	shard := s.keys.ShardOf(t.ID)
	var r record
	r.open(shard, t, now)
	t.Adjust(&r.Record, now)
	if t.Kind == operation.OpBlock {
		s.hasEverBlocked.Store(true)
	}
	r.save(shard, t)
}

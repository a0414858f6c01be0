// Package keytable is a sharded hash table of expiring entries, with a maximum number of
// entries. It runs no goroutine: callers remove expired entries by calling
// [Table.SweepNextShard] as they use the table.
package keytable

import (
	"math"
	"math/bits"
	"sync/atomic"
)

const (
	maxShards = 256
	// minKeysPerShard keeps the shards of a full table large enough for eviction, which
	// chooses within one shard, to have a representative choice.
	minKeysPerShard = 2048
)

// A Table maps each ID to a small value V, which is stored inline, and optionally to an
// attachment A, for state that is large or that few entries have.
type Table[V, A any] struct {
	shards   []Shard[V, A]
	capacity int64
	// A shard's generation advances every 2^generationShift insertions.
	generationShift uint8
	nextSweepAt     atomic.Int64 // a micros.Time

	_          [64]byte // keeps the frequently written counters off the cache line of the fields above
	sweepCount atomic.Uint32
	count      atomic.Int64
	evictions  atomic.Int64
}

// New returns a table that holds at most capacity entries.
func New[V, A any](capacity int) *Table[V, A] {
	shardCount := min(1<<bits.Len(uint(capacity/minKeysPerShard/2)), maxShards)
	t := &Table[V, A]{shards: make([]Shard[V, A], shardCount), capacity: int64(capacity)}
	t.generationShift = uint8(bits.Len(uint(capacity / shardCount / generationsPerFullReplacement)))
	t.nextSweepAt.Store(math.MinInt64)
	for i := range t.shards {
		t.shards[i].table = t
	}
	return t
}

// ShardIndex returns the index of the ID's shard. To avoid deadlock, lock several shards in
// ascending order of index.
func (t *Table[V, A]) ShardIndex(id ID) int { return int(id.shard) & (len(t.shards) - 1) }

// LockShard locks the ID's shard and returns it.
func (t *Table[V, A]) LockShard(id ID) *Shard[V, A] {
	shard := &t.shards[t.ShardIndex(id)]
	shard.Lock()
	return shard
}

// ShardOf returns the ID's shard without locking it.
func (t *Table[V, A]) ShardOf(id ID) *Shard[V, A] { return &t.shards[t.ShardIndex(id)] }

// ShardAt returns the shard with the given index without locking it.
func (t *Table[V, A]) ShardAt(index int) *Shard[V, A] { return &t.shards[index] }

// Len returns the number of entries, including expired ones that have not been removed yet.
func (t *Table[V, A]) Len() int64 { return t.count.Load() }

// Evictions returns the number of unexpired entries that were removed because the table was full.
func (t *Table[V, A]) Evictions() int64 { return t.evictions.Load() }

// tryReserve counts one more entry, unless the table is full.
func (t *Table[V, A]) tryReserve() bool {
	for {
		count := t.count.Load()
		if count >= t.capacity {
			return false
		}
		if t.count.CompareAndSwap(count, count+1) {
			return true
		}
	}
}

// Package fallback decides requests while Redis is failing, and writes their charges back when it
// recovers. docs/redis-outages.md describes the behaviour that users see. In this package, a
// peer is another instance of the service that shares the same Redis.
//
// A [Fallback] has three data structures, one for each phase:
//
//   - While Redis is healthy, it keeps a snapshot of what Redis last reported about each key
//     (key_snapshot.go). By comparing consecutive reports, it estimates this instance's share of the
//     key's traffic (share_estimate.go).
//   - During an outage, [Fallback.Decide] evaluates requests against a local record, which starts
//     from the snapshot and models the usage of all instances (local_record.go). An admitted request
//     is charged to that record as cost/share units, on the assumption that the other instances are
//     admitting their shares too (scaled_charge.go).
//   - The real cost goes into the write-back queue (write_back_queue.go), which a timer flushes when
//     Redis accepts writes again (flush.go). Until the other instances have had time to flush theirs,
//     the local records can still reject requests (recovery.go).
package fallback

import (
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/clock"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// maxKeys bounds the number of snapshots, and separately the number of local records.
const maxKeys = 250_000

// Config describes a [Fallback].
type Config struct {
	Clock *clock.Clock
	// Instances, if not 0, fixes the share of every key at 1/Instances.
	Instances int64
	Remote    Remote
}

// A Remote is the destination of the write-back queue. The flush goroutine calls its methods.
type Remote interface {
	// WriteBack executes the adjustments in Redis, and sets the Outcome or Delivery of each. It may
	// call the Fallback's methods.
	WriteBack(adjustments []operation.Task)
	// AcceptsBackgroundWork reports whether the server of escapedKey should be written to now. It is
	// called with the Fallback's lock held.
	AcceptsBackgroundWork(escapedKey string) bool
	// IsClientClosed reports whether no write can ever succeed again. It is called with the
	// Fallback's lock held.
	IsClientClosed() bool
}

// A Fallback is safe for concurrent use. It runs a goroutine only while it flushes.
type Fallback struct {
	clock     *clock.Clock
	instances int64
	remote    Remote

	// snapshotsMu guards the next three fields, instead of the table's shard locks, so that a batch of
	// reports needs one lock operation. It may be locked while mu is held, but not the reverse.
	snapshotsMu  sync.Mutex
	snapshots    *keytable.Table[keySnapshot, struct{}]
	meanShares   meanShares
	prefetchSink uint64 // keeps the compiler from removing the prefetches

	// mu guards the queue, and the records that localRecords points to. Unexported methods require it,
	// unless they say otherwise.
	mu           sync.Mutex
	localRecords *keytable.Table[*localRecord, struct{}]
	queue        writeBackQueue

	// recoveryEndsAt is the micros.Time by which all instances should have written back. It is
	// recoveryEndUnknown or noRecovery if there is no such time. Healthy requests read it without mu.
	recoveryEndsAt atomic.Int64
}

// New returns a Fallback that knows no keys.
func New(config Config) *Fallback {
	return &Fallback{
		clock:        config.Clock,
		instances:    config.Instances,
		remote:       config.Remote,
		snapshots:    keytable.New[keySnapshot, struct{}](maxKeys),
		localRecords: keytable.New[*localRecord, struct{}](maxKeys),
	}
}

// Stats are a Fallback's statistics.
type Stats struct {
	// LocalRecords is the current number of local records, and Evictions counts the evicted ones.
	LocalRecords, Evictions int64
	// These count entries of the write-back queue.
	Pending, Written, Dropped int64
}

// Stats returns the current statistics.
func (f *Fallback) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	return Stats{
		LocalRecords: f.localRecords.Len(),
		Evictions:    f.localRecords.Evictions(),
		Pending:      int64(f.queue.pendingCount),
		Written:      f.queue.writtenCount,
		Dropped:      f.queue.droppedCount,
	}
}

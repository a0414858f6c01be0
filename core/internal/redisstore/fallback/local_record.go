package fallback

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// A localRecord is an estimate of what a key's record in Redis would be, if all instances had
// continued to serve their shares of its traffic.
type localRecord struct {
	algorithm.Record
	reportedAt micros.Time // of the snapshot that Record started from
	leaseCount int64       // a copy of the snapshot's
	shareState

	// unwrittenUnits is the part of the usage that was charged locally, including the peers' estimated
	// part, and is not known to be in Redis. It is added to a newer snapshot until unwrittenUntil, which
	// is when that usage expires or when the peers have had time to write it back.
	unwrittenUnits int64
	unwrittenUntil micros.Time
}

// loadLocalRecord returns the local record for o. It starts from the key's snapshot if the key has no
// record or the snapshot is newer. A new record is not kept unless the caller saves it.
func (f *Fallback) loadLocalRecord(o *operation.Operation, now micros.Time) *localRecord {
	local := f.findLocalRecord(o.ID)
	snapshot := f.loadSnapshot(o.ID, now)
	isNew := local == nil
	if isNew {
		local = new(localRecord)
	}
	local.leaseCount = int64(snapshot.leaseCount)
	if isNew || snapshot.reportedAt > local.reportedAt {
		local.share = f.estimateShare(&snapshot, o)
		local.restoreSnapshot(&snapshot, &o.Limit, now)
	}
	return local
}

// restoreSnapshot sets the usage to that of snapshot, plus the units that are still unwritten.
func (l *localRecord) restoreSnapshot(snapshot *keySnapshot, limit *algorithm.Limit, now micros.Time) {
	l.Record = algorithm.Record{State: snapshot.state}
	l.reportedAt = snapshot.reportedAt
	if limit.UsesLeases {
		l.State = algorithm.State{} // evaluateWithShare derives the usage from leaseCount
	}
	if limit.IsSliding {
		l.History = algorithm.ApproximateHistory(l.State, nil)
	}
	if snapshot.blockedUntil > now {
		l.Block(snapshot.blockedUntil)
	}
	l.Open(limit, now)
	l.capacityWithoutPeers = limit.Capacity - l.Used
	if now < l.unwrittenUntil {
		l.Charge(limit, now, l.unwrittenUnits)
	} else {
		l.unwrittenUnits = 0
	}
}

// findLocalRecord returns the key's saved record, or nil. Only access to the record requires f.mu.
func (f *Fallback) findLocalRecord(id keytable.ID) *localRecord {
	if f.localRecords.Len() == 0 {
		return nil
	}
	shard := f.localRecords.LockShard(id)
	defer shard.Unlock()
	if slot := shard.Get(id); slot != nil {
		return slot.Value
	}
	return nil
}

// saveLocalRecord stores local as the record of the executed task t.
func (f *Fallback) saveLocalRecord(local *localRecord, t *operation.Task, now micros.Time) {
	shard := f.localRecords.LockShard(t.ID)
	defer shard.Unlock()
	slot := shard.Get(t.ID)
	if slot == nil {
		slot = shard.Add(t.ID, now)
	}
	slot.Value = local
	shard.Update(slot, max(local.ExpiresAt(), now).Add(snapshotRetention), t.EvictionPriority(&local.Record))
}

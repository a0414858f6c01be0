package fallback

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// snapshotRetention is how long a snapshot or local record is kept after its usage has expired, so
// that the key's share is still known in the next window.
const snapshotRetention = micros.Minute

// A keySnapshot is what Redis last reported about a key. The zero value means that nothing is known.
type keySnapshot struct {
	state        algorithm.State
	blockedUntil micros.Time
	reportedAt   micros.Time // by Redis's clock
	recentUsage  recentUsage
	leaseCount   int32  // the concurrency slots that this instance occupies
	rateHash     uint32 // identifies the rate that state was reported under
}

// RecordReports updates the snapshots from one Redis reply. The caller need not hold f.mu.
func (f *Fallback) RecordReports(reports []operation.KeyReport) {
	if len(reports) == 0 {
		return
	}
	f.snapshotsMu.Lock()
	defer f.snapshotsMu.Unlock()
	prefetched := uint64(0)
	for _, report := range reports {
		prefetched += f.snapshots.ShardOf(report.ID).Prefetch(report.ID)
	}
	f.prefetchSink = prefetched
	for _, report := range reports {
		f.recordReport(report.Task, *report.Before, report.After)
	}
	f.snapshots.SweepNextShard(reports[0].Now)
	f.localRecords.SweepNextShard(reports[0].Now)
}

// recordReport updates the snapshot of t's key. It requires f.snapshotsMu instead of f.mu.
func (f *Fallback) recordReport(t *operation.Task, before algorithm.State, after *algorithm.Record) {
	if t.Kind == operation.OpSetIdempotencyKey || t.Kind == operation.OpReset || t.Kind == operation.OpReleaseLease {
		return
	}
	// A read or a block may have used a limit other than the key's own, so its usage is unreliable.
	reportsOnlyBlock := (t.Kind == operation.OpRead || t.Kind == operation.OpBlock) && after.Used == before.Used
	shard := f.snapshots.ShardOf(t.ID)
	slot := shard.Get(t.ID)
	if slot == nil {
		if after.Used == 0 && after.Extension == nil || reportsOnlyBlock && after.BlockedUntil() == 0 {
			return // the snapshot would be empty
		}
		slot = shard.Add(t.ID, t.Now)
	}
	snapshot := &slot.Value
	if reportsOnlyBlock && after.BlockedUntil() == snapshot.blockedUntil {
		return
	}
	if isSettlement(t) {
		before.Used = max(after.Used-t.Cost, 0) // an adjustment's reply has only the state after it
	}
	if snapshot.isNewerThan(t, before.Used, after.Used) {
		snapshot.recentUsage.reassignToThisInstance(after.Used - before.Used)
		return
	}
	if !reportsOnlyBlock {
		f.updateShare(snapshot, t, before, after.Used)
		snapshot.state = after.EffectiveState()
		snapshot.rateHash = hashRate(t.Limit.Rate)
	}
	snapshot.blockedUntil = after.BlockedUntil()
	snapshot.reportedAt = t.Now

	usageExpiresAt := snapshot.state.Expires
	if snapshot.leaseCount > 0 {
		usageExpiresAt = micros.MaxTimestamp.Add(-snapshotRetention)
	} else if t.Limit.UsesLeases {
		usageExpiresAt = t.Now
	}
	shard.Update(slot, max(usageExpiresAt, snapshot.blockedUntil).Add(snapshotRetention), t.EvictionPriority(after))
}

// isSettlement reports whether t added a charge as of now, as Settle does for an additional cost. A
// write-back is not a settlement, because its receipt has a time.
func isSettlement(t *operation.Task) bool {
	return t.Kind == operation.OpForceCharge && t.Outcome == operation.Applied && t.Receipt.At == 0
}

// isNewerThan reports whether s comes from a script call that ran after the call that executed t.
// The replies of concurrent batches can arrive in any order. A difference of snapshotRetention or
// more means instead that the clock has stepped back.
func (s *keySnapshot) isNewerThan(t *operation.Task, usedBefore, usedAfter int64) bool {
	if t.Now == s.reportedAt {
		return !t.Kind.IsAdjustment() && usedBefore < usedAfter && usedAfter < s.state.Used
	}
	return t.Now < s.reportedAt && s.reportedAt < t.Now.Add(snapshotRetention)
}

func hashRate(rate algorithm.Rate) uint32 { return uint32(rate.Count*31 + int64(rate.Period)) }

// loadSnapshot returns a copy of the key's unexpired snapshot, or the zero value. It locks f.snapshotsMu.
func (f *Fallback) loadSnapshot(id keytable.ID, now micros.Time) keySnapshot {
	f.snapshotsMu.Lock()
	defer f.snapshotsMu.Unlock()
	if slot := f.snapshots.ShardOf(id).Get(id); slot != nil && slot.Expires() > now {
		return slot.Value
	}
	return keySnapshot{}
}

// CountLeases counts the concurrency slots that the executed tasks acquired from Redis, and those
// that they released with or without Redis. Decide counts the slots that it grants.
func (f *Fallback) CountLeases(tasks []operation.Task) {
	for i := range tasks {
		switch t := &tasks[i]; {
		case !t.Limit.UsesLeases:
		case t.Charged && !t.Degraded:
			f.addToLeaseCount(t.ID, 1)
		case t.Kind == operation.OpReleaseLease:
			f.addToLeaseCount(t.ID, -1)
		}
	}
}

// addToLeaseCount adds delta to the key's leaseCount. It locks f.snapshotsMu, and does not require
// f.mu. A snapshot with leases never expires.
func (f *Fallback) addToLeaseCount(id keytable.ID, delta int32) {
	f.snapshotsMu.Lock()
	defer f.snapshotsMu.Unlock()
	shard := f.snapshots.ShardOf(id)
	slot := shard.Get(id)
	if slot == nil {
		slot = shard.Add(id, f.clock.Now())
	}
	snapshot := &slot.Value
	snapshot.leaseCount = max(snapshot.leaseCount+delta, 0)
	if snapshot.leaseCount > 0 {
		shard.Update(slot, micros.MaxTimestamp, keytable.PriorityPinned)
	} else {
		shard.Update(slot, max(f.clock.Now(), snapshot.blockedUntil).Add(snapshotRetention), 0)
	}
}

package fallback

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// Adjust processes the adjustments among tasks, after they have been sent to Redis. It applies
// locally those that Redis did not confirm or that were routed to the fallback, and queues them for
// write-back, except for resets, blocks and Unconfirmed refunds. It also applies confirmed resets
// and lockout refunds, because they invalidate local state.
func (f *Fallback) Adjust(tasks []operation.Task) {
	for i := range tasks {
		t := &tasks[i]
		if !t.Kind.IsAdjustment() {
			continue
		}
		if t.Delivery.Failed() || t.Route == operation.RouteFallback || t.Kind == operation.OpReset || t.IsLockout() && f.findLocalRecord(t.ID) != nil {
			f.applyAdjustment(copyForLocalUse(t))
		}
	}
}

// copyForLocalUse returns a copy of the adjustment t. If t was routed to the fallback, it refers to
// a local charge, so the copy has ChargedLocally set. This is necessary because
// operation.AppendRollback does not set that flag on a lockout refund.
func copyForLocalUse(t *operation.Task) operation.Task {
	local := *t
	local.ChargedLocally = t.Route == operation.RouteFallback
	return local
}

// applyAdjustment applies one adjustment for Adjust. It locks f.mu.
func (f *Fallback) applyAdjustment(t operation.Task) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.clock.CalendarNow()
	switch t.Kind {
	case operation.OpReset:
		f.resetKey(t.ID)
	case operation.OpBlock:
		f.recordUnconfirmedBlock(t, now)
	case operation.OpRenewLease:
		f.enqueueLease(t.Operation)
	case operation.OpReleaseLease:
		f.enqueueRelease(&t.Operation)
	case operation.OpForceCharge:
		f.enqueueCharge(&t.Operation, f.adjustLocalRecord(t, now), now)
	default: // OpRefund or OpCancelSlot
		f.adjustLocalRecord(t, now)
		if t.ChargedLocally && f.queue.subtractFromUnsentCharge(&t.Operation) {
			return
		}
		// An Unconfirmed refund is not repeated, because refunding twice could admit too much.
		if t.ChargedLocally || t.Delivery == operation.Unsent {
			f.enqueueRefund(&t.Operation, now)
		}
	}
}

// adjustLocalRecord applies a forced charge or a refund to the key's local record, and returns the
// resulting state.
func (f *Fallback) adjustLocalRecord(t operation.Task, now micros.Time) algorithm.State {
	local := f.loadLocalRecord(&t.Operation, now)
	local.Open(&t.Limit, now)
	usedBefore := local.Used
	switch {
	case t.Kind == operation.OpForceCharge:
		local.capacityWithoutPeers -= t.Cost
	case t.ChargedLocally:
		local.capacityWithoutPeers += t.Cost
		t.Operation = scaleRefund(t.Operation, local.share)
	}
	t.Adjust(&local.Record, now)
	local.unwrittenUnits = max(local.unwrittenUnits+local.Used-usedBefore, 0)
	if t.Kind == operation.OpForceCharge {
		local.unwrittenUntil = local.Expires
	}
	f.saveLocalRecord(local, &t, now)
	return local.State
}

// scaleRefund returns a copy of refund whose cost is scaled as its local charge was.
func scaleRefund(refund operation.Operation, share float64) operation.Operation {
	refund.Cost = int64(float64(refund.Cost)/share + epsilon)
	refund.Receipt.Used = max(refund.Receipt.Used, refund.Cost)
	return refund
}

// recordUnconfirmedBlock adds a block to the key's snapshot as if Redis had reported it, so that it
// applies on this instance.
func (f *Fallback) recordUnconfirmedBlock(block operation.Task, now micros.Time) {
	snapshot := f.loadSnapshot(block.ID, now)
	record := algorithm.Record{State: snapshot.state}
	record.Block(max(now.Add(block.BlockDuration), snapshot.blockedUntil))
	block.Now = max(now, snapshot.reportedAt+1) // only a newer snapshot updates the local record
	f.RecordReports([]operation.KeyReport{{Task: &block, Before: &snapshot.state, After: &record}})
}

// resetKey removes the key's local record, and clears its snapshot's usage and block. It keeps the
// key's share and lease count.
func (f *Fallback) resetKey(id keytable.ID) {
	shard := f.localRecords.LockShard(id)
	shard.Remove(id)
	shard.Unlock()
	f.snapshotsMu.Lock()
	defer f.snapshotsMu.Unlock()
	if slot := f.snapshots.ShardOf(id).Get(id); slot != nil {
		slot.Value.state = algorithm.State{}
		slot.Value.blockedUntil = 0
	}
}

// EnqueueCompensations queues for write-back those of the transport's compensating adjustments that
// failed and are safe to repeat. Unlike Adjust, it changes no local record, because they reverse
// charges that were made only in Redis.
func (f *Fallback) EnqueueCompensations(adjustments []operation.Task) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range adjustments {
		switch t := &adjustments[i]; {
		case t.Limit.UsesLeases && t.Delivery.Failed():
			f.enqueueRelease(&t.Operation)
		case t.Delivery == operation.Unsent:
			f.enqueueRefund(&t.Operation, f.clock.Now())
		}
	}
}

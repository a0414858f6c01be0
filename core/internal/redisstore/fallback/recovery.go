package fallback

import (
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// When Redis recovers, it lacks the charges that are still in the instances' write-back queues. This
// file keeps requests and adjustments correct during that time. Recovery ends peerWriteBackLag after
// this instance's queue has become empty.

// peerWriteBackLag is how much later than this instance its peers may finish their write-back. Each
// of them detects the recovery with a probe of its own.
const peerWriteBackLag = micros.Second

// These are the special values of Fallback.recoveryEndsAt.
const (
	// noRecovery means that there has been no outage, or that its recovery has ended.
	noRecovery = 0
	// recoveryEndUnknown means that the write-back queue has entries, so the end is not known yet.
	recoveryEndUnknown = int64(micros.MaxTimestamp)
)

// RejectsDuringRecovery reports whether the request exceeds a limit once the unwritten usage of all
// instances is included. Redis might admit such a request, so Decide must decide it. It does not
// change tasks, and it takes no lock unless there has been a recent outage.
func (f *Fallback) RejectsDuringRecovery(tasks []operation.Task) bool {
	endsAt := f.recoveryEndsAt.Load()
	if endsAt == noRecovery {
		return false
	}
	now := f.clock.Now()
	if now >= micros.Time(endsAt) {
		f.recoveryEndsAt.CompareAndSwap(endsAt, noRecovery)
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range tasks {
		if f.isRejectedByUnwrittenUsage(tasks[i], now) {
			return true
		}
	}
	return false
}

// isRejectedByUnwrittenUsage evaluates a copy of a task, if its local record has unwritten usage.
func (f *Fallback) isRejectedByUnwrittenUsage(t operation.Task, now micros.Time) bool {
	canReject := t.Kind == operation.OpConsume || t.Kind == operation.OpPeek && t.IsLockout()
	if !canReject || !t.IsPending() || t.NonEnforcing || t.Counter.OnFailure != operation.FailLocal {
		return false
	}
	if local := f.findLocalRecord(t.ID); local == nil || local.unwrittenUnits == 0 || now >= local.unwrittenUntil {
		return false
	}
	record := f.loadLocalRecord(&t.Operation, now).Record
	record.Open(&t.Limit, now)
	t.Evaluate(&record, now)
	return t.Outcome == operation.Rejected
}

// CancelConflictingWrites cancels the queued writes that would undo the resets, lease releases and
// lockout refunds among tasks. Call it before sending tasks, because their success can start a flush.
// It routes a lockout refund to the fallback if that refund must follow a queued lockout.
//
// A canceled charge that has been sent may still reach Redis. Such charges are returned, and the
// caller must send them before tasks. That sets their idempotency keys, so that Redis ignores any
// copy that arrives after the reset.
func (f *Fallback) CancelConflictingWrites(tasks []operation.Task) (chargesToSendFirst []operation.Task) {
	if f.recoveryEndsAt.Load() != recoveryEndUnknown || len(tasks) == 0 || !tasks[0].Kind.IsAdjustment() {
		return nil // the queue is empty, or tasks has no adjustments
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range tasks {
		switch t := &tasks[i]; {
		case t.Kind == operation.OpReset:
			chargesToSendFirst = f.cancelCharges(chargesToSendFirst, t.ID)
		case t.Kind != operation.OpRefund && t.Kind != operation.OpReleaseLease: // no queued write undoes these
		case t.ChargedLocally: // Adjust orders it with its charge
		case t.IsLockout() && f.queue.findNewestCharge(t.ID) != nil:
			if !f.queue.subtractFromUnsentCharge(&t.Operation) {
				t.Route = operation.RouteFallback
			}
		case t.Limit.UsesLeases && f.queue.leasesByID[t.Receipt.LeaseID()] != nil:
			f.enqueueRelease(&t.Operation)
		}
	}
	return chargesToSendFirst
}

// cancelCharges cancels the key's queued charges. It appends to tasks those that have been sent, up
// to maxTasksPerChunk tasks.
func (f *Fallback) cancelCharges(tasks []operation.Task, id keytable.ID) []operation.Task {
	now := f.clock.Now()
	for node := f.queue.findNewestCharge(id); node != nil; node = node.Prev() {
		charge := node.Value
		if charge.isSent && charge.isValidAt(now) && len(tasks) < maxTasksPerChunk {
			tasks = charge.appendTasks(tasks)
		}
		charge.isCanceled = true
	}
	return tasks
}

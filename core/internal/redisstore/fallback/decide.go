package fallback

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// Decide decides, by each rule's failure policy, the tasks of a request that Redis has not decided.
// It charges them only if no task rejects the request, including the tasks that Redis did decide.
// It ignores adjustments.
func (f *Fallback) Decide(tasks []operation.Task) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.clock.CalendarNow()
	charges := make([]scaledCharge, len(tasks))
	for i := range tasks {
		if t := &tasks[i]; !t.Kind.IsAdjustment() && t.Outcome == operation.Undecided && t.Route != operation.RouteSkip {
			charges[i] = f.applyFailurePolicy(t, now)
		}
	}
	isAdmitted := operation.IsAdmitted(tasks)
	for i := range tasks {
		t := &tasks[i]
		charge := &charges[i]
		if charge.local == nil {
			continue
		}
		charge.reportUsage(t)
		if isAdmitted && t.AddsUsage() && t.Outcome == operation.Allowed {
			f.chargeLocally(t, charge, now)
		}
		if t.Kind == operation.OpConsume && !t.Limit.UsesLeases {
			charge.local.Record = charge.record
			f.saveLocalRecord(charge.local, t, now)
		}
	}
	f.localRecords.SweepNextShard(now)
}

// applyFailurePolicy replaces the result of t, including its failed Delivery, by a Degraded one. It
// returns the zero scaledCharge if it did not use the key's local record.
func (f *Fallback) applyFailurePolicy(t *operation.Task, now micros.Time) scaledCharge {
	t.Result = operation.Result{Degraded: true, Now: now}
	switch policy := t.Counter.OnFailure; {
	case t.Kind == operation.OpRead && policy != operation.FailLocal:
		return f.evaluateWithShare(t, now) // a known block still applies
	case policy == operation.FailAllow:
		t.Outcome = operation.Exempt
	case policy == operation.FailDeny || f.exceedsFixedShare(&t.Operation):
		t.Outcome = operation.Unavailable
	case t.IsStaleAt(now):
		t.Outcome = operation.Stale
	default:
		return f.evaluateWithShare(t, now)
	}
	return scaledCharge{}
}

// exceedsFixedShare reports whether shares are fixed, and o costs more than one share of its limit.
func (f *Fallback) exceedsFixedShare(o *operation.Operation) bool {
	return f.instances > 0 && o.Cost > max(o.Limit.Capacity/f.instances, 1) && !o.IsLockout()
}

// chargeLocally charges a task of an admitted request, and queues the charge for write-back.
func (f *Fallback) chargeLocally(t *operation.Task, charge *scaledCharge, now micros.Time) {
	t.Charged = true
	if t.Limit.UsesLeases {
		t.State.Used++
		t.State.SetLeaseID(algorithm.NewLeaseID())
		f.addToLeaseCount(t.ID, 1)
		f.enqueueNewLease(t)
		return
	}
	charge.commit(&t.Limit, t.Cost, now)
	charge.reportUsage(t)
	f.enqueueCharge(&t.Operation, charge.record.State, now)
}

package operation

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// The methods in this file are the only ones that set a result's fields outside a store.

// DecideFromLimit sets the outcome of a new task if no usage could allow it: Closed if the
// limit's capacity is 0, and NeverFits if the cost is above the capacity.
func (t *Task) DecideFromLimit() {
	switch {
	case t.Limit.Capacity == 0:
		t.Outcome = Closed
	case t.Cost > t.Limit.Capacity:
		t.Outcome = NeverFits
	}
}

// MarkExempt allows a new task without a store. It is for an Unlimited limit, when the rule is
// known to have no blocked keys.
func (t *Task) MarkExempt() { t.Outcome = Exempt }

// MarkAllowed allows a task that the store rejected or did not reply to. A waiting request
// uses it when it can have a time slot in the task's bucket, or already has one.
func (t *Task) MarkAllowed() {
	t.Outcome = Allowed
	t.Delivery = NoFailure
}

// CopyUsageFrom adds the usage that an OpRead found to a task that DecideFromLimit decided.
func (t *Task) CopyUsageFrom(read *Task) {
	t.Now = read.Now
	t.State = read.State
	t.Degraded = read.Degraded
}

// RejectForWaiters rejects an allowed OpPeek, because requests that are queued in this process
// need the available capacity first.
func (t *Task) RejectForWaiters() {
	t.Outcome = Rejected
	t.RequiredWait = max(t.RequiredWait, algorithm.MinPeriod)
	t.Estimated = true
}

// RejectForUnusedSlot rejects a bucket's task whose request will not wait for the time slot
// that slotTask reserved. The result reports the usage without that slot.
func (t *Task) RejectForUnusedSlot(slotTask *Task) {
	t.Operation = t.WithMaxWait(0)
	t.Result = slotTask.Result
	t.RemoveCharge()
	t.Outcome = Rejected
	t.Estimated = true
}

// RejectForNewLockout rejects a lockout task whose lockout was started by startTask, after the
// request had been evaluated.
func (t *Task) RejectForNewLockout(startTask *Task) {
	t.Outcome = Rejected
	t.RequiredWait = startTask.Limit.Period
	t.Degraded = startTask.Degraded
}

// ApplyLookahead updates a rejected task with what the rule's schedule means for it.
func (t *Task) ApplyLookahead(lookahead Lookahead) {
	t.ScheduledDelay = lookahead.ScheduledDelay
	if lookahead.NeverFits {
		t.Outcome = NeverFits
	}
}

// A Lookahead is what the upcoming changes in a rule's schedule mean for a rejected task. The
// zero value means that they make no difference.
type Lookahead struct {
	// ScheduledDelay is the value for Result.ScheduledDelay.
	ScheduledDelay micros.Duration
	// NeverFits means that a limit of 0 will be raised, but not enough for the task's cost.
	NeverFits bool
}

// MarkDelayedUntil records that the request proceeded at the given time, after the task was charged.
func (t *Task) MarkDelayedUntil(proceededAt micros.Time) { t.ElapsedWait = proceededAt.Sub(t.Now) }

// RemoveCharge updates the result of a task whose charge is being rolled back.
func (t *Task) RemoveCharge() {
	if t.Charged {
		t.Charged = false
		t.State = t.Limit.Subtract(t.State, t.Cost)
	}
}

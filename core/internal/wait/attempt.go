package wait

import (
	"context"

	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// attempt implements the attempting state. It admits the request now, reserves a time slot for it in
// slotBucket, or leaves it rejected. slotBucket is one of the tasks, or nil.
func (r *Request) attempt(ctx context.Context, tasks []operation.Task, slotBucket *operation.Task) (state, error) {
	if !r.hasWaitedInQueue && r.registry.hasQueues() {
		isRejected, err := r.rejectIfQueueNeedsCapacity(ctx, tasks, slotBucket)
		if isRejected || err != nil {
			return selectNextState(tasks, err)
		}
	}
	if slotBucket == nil {
		return selectNextState(tasks, r.registry.executor.ExecuteRequest(ctx, tasks))
	}
	err := r.attemptWithSlotBucket(ctx, tasks, slotBucket)
	if r.reservation != nil {
		return awaitingSlot, nil
	}
	return selectNextState(tasks, err)
}

// rejectIfQueueNeedsCapacity keeps a new request from taking capacity that queued requests are
// waiting for. If one of its keys has a queue, it peeks at the usage, and rejects the request
// unless the key has capacity for both the queue and the request. It charges nothing.
func (r *Request) rejectIfQueueNeedsCapacity(ctx context.Context, tasks []operation.Task, slotBucket *operation.Task) (isRejected bool, err error) {
	for i := range tasks {
		t := &tasks[i]
		if !t.AddsUsage() || !isEnforcedUsageTask(t) || r.maxWaitFor(t) == 0 {
			continue
		}
		queuedUnits := r.registry.getStatus(t).queuedUnits
		if queuedUnits == 0 {
			continue
		}
		peeks, err := r.peek(ctx, tasks, slotBucket)
		if peek := &peeks[i]; peek.Outcome == operation.Allowed && peek.State.Used+queuedUnits > t.MaxUsageToAdmit() {
			peek.RejectForWaiters()
			r.registry.wake(t.ID) // another instance may have freed this capacity without waking the queue
		}
		if err != nil || !operation.IsAdmitted(peeks) {
			for j := range tasks {
				tasks[j] = operation.Task{Operation: tasks[j].WithMaxWait(peeks[j].MaxWait), Result: peeks[j].Result}
			}
			return true, err
		}
	}
	return false, nil
}

// peek returns copies of the tasks with the results that they would have. It charges nothing.
func (r *Request) peek(ctx context.Context, tasks []operation.Task, slotBucket *operation.Task) ([]operation.Task, error) {
	peeks := operation.CopyAsPeeks(tasks)
	for i := range tasks {
		if &tasks[i] == slotBucket {
			r.permitSlotReservation(&peeks[i])
		}
	}
	return peeks, r.registry.executor.ExecuteRequest(ctx, peeks)
}

// isEnforcedUsageTask reports whether the task is the usage of a rule that can charge or delay the
// request. A shadow rule, a lockout and an Unlimited limit's OpRead are not.
func isEnforcedUsageTask(t *operation.Task) bool {
	return !t.NonEnforcing && !t.IsLockout() && t.Kind != operation.OpRead
}

// selectSlotBucket returns the task that may reserve a time slot, or nil. That is the leaky
// bucket with the highest rate, which is the one that most requests share. Without a leaky
// bucket, it is a token bucket that is the only enforced rule.
func selectSlotBucket(tasks []operation.Task) *operation.Task {
	var leakyBucket, tokenBucket *operation.Task
	enforcedCount := 0
	for i := range tasks {
		t := &tasks[i]
		if !isEnforcedUsageTask(t) {
			continue
		}
		enforcedCount++
		switch {
		case !t.AddsUsage() || !t.Limit.IsBucket:
		case !t.Limit.IsLeakyBucket:
			tokenBucket = t
		case leakyBucket == nil || computeUnitsPerMicrosecond(t) > computeUnitsPerMicrosecond(leakyBucket):
			leakyBucket = t
		}
	}
	if leakyBucket == nil && enforcedCount == 1 {
		return tokenBucket
	}
	return leakyBucket
}

func computeUnitsPerMicrosecond(t *operation.Task) float64 {
	return float64(t.Limit.Count) / float64(t.Limit.Period)
}

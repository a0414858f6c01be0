package wait

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// blockCheckTimeout bounds how long a request whose slot is due waits for Redis, if its tasks only
// check for blocks. If an unresponsive Redis could delay it further, requests would proceed in
// bursts instead of evenly spaced. If any task writes, the store's timeout applies instead.
const blockCheckTimeout = 20 * time.Millisecond

// awaitSlot implements the awaitingSlot state. It sleeps until the reserved slot is due. If ctx
// ends or the waiter is evicted first, it cancels the reservation and rejects the request.
func (r *Request) awaitSlot(ctx context.Context, slotBucket *operation.Task, onWait func()) (next state, err error) {
	if !r.reservation.slot().Charged {
		return claimingSlot, nil // FailAllow admitted the request without a slot
	}
	defer func() { // deferred so that it also runs if onWait panics
		if next != claimingSlot {
			slotBucket.RejectForUnusedSlot(r.reservation.slot())
			r.registry.cancelSlot(ctx, r.waiter)
			r.registry.rollBack(ctx, r.reservation.provisionalCharges())
			r.reservation = nil
		}
	}()
	if dueAt := r.waiter.slot.dueAt; dueAt.After(time.Now()) {
		r.notifyWaitStart(onWait)
		err = r.sleepUntil(ctx, dueAt)
		if err != nil {
			return finished, err
		}
	}
	wasEvicted := r.registry.useSlot(r.waiter)
	if wasEvicted {
		return finished, nil
	}
	return claimingSlot, nil
}

// claimSlot implements the claimingSlot state. In one execution it charges the rules that the
// reservation does not cover, and checks the keys that it does cover for blocks. If the request is
// rejected, the reservation is rolled back.
func (r *Request) claimSlot(ctx context.Context, tasks []operation.Task) (state, error) {
	if !operation.IsAdmitted(tasks) { // a limit was lowered during the wait, and can no longer fit the cost
		r.rollBackReservation(ctx)
		return selectNextState(tasks, r.registry.executor.ExecuteRequest(ctx, tasks))
	}
	refunds := r.takeOutdatedCharges(tasks)
	refundsAndClaims := slices.Concat(refunds, tasks)
	claims := refundsAndClaims[len(refunds):]
	for i := range claims {
		switch t := &claims[i]; {
		case t.IsLockout() && !t.NonEnforcing:
			t.Route = operation.RouteSkip // a lockout that started during the wait applies only to later requests
		case r.reservation.findCharge(t) != nil:
			t.Operation = t.WithKind(operation.OpRead)
		}
	}
	err := r.executeClaims(ctx, refundsAndClaims)
	if err != nil {
		return finished, err
	}
	for i := range tasks {
		tasks[i] = operation.Task{Operation: tasks[i].Operation, Result: claims[i].Result, Route: claims[i].Route}
	}

	if operation.FindStoreTimeIfStale(tasks) != 0 {
		return claimingSlot, nil
	}
	if !operation.IsAdmitted(tasks) {
		r.lackedConcurrencySlot = slices.ContainsFunc(tasks, func(t operation.Task) bool { return t.Limit.UsesLeases && t.RejectsRequest() })
		r.rollBackReservation(ctx)
		return queueing, nil
	}
	// The reservation's charges become the request's own, so that the caller can refund them.
	for i := range tasks {
		if charge := r.reservation.findCharge(&tasks[i]); charge != nil {
			tasks[i] = *charge
			tasks[i].MarkDelayedUntil(r.reservation.slot().SlotTime())
		}
	}
	r.reservation = nil
	return finished, nil
}

// takeOutdatedCharges removes from the reservation the provisional charges that must be made again
// to count from now, and returns their refunds. Those are the charges on a usage counter whose
// algorithm is sliding or whose window ended during the wait. A charge on a Provisional counter is
// not refunded; claimSlot charges the usage counter in addition.
func (r *Request) takeOutdatedCharges(tasks []operation.Task) (refunds []operation.Task) {
	slotTime := r.reservation.slot().SlotTime()
	remaining := slices.DeleteFunc(r.reservation.provisionalCharges(), func(charge operation.Task) bool {
		isOnUsageCounter := slices.ContainsFunc(tasks, func(t operation.Task) bool { return t.ID == charge.ID })
		isOutdated := isOnUsageCounter && (charge.Limit.IsSliding || charge.State.Expires <= slotTime)
		if isOutdated && charge.Charged {
			refunds = append(refunds, operation.Task{Operation: charge.BuildRollback()})
		}
		return isOutdated
	})
	r.reservation = r.reservation[:1+len(remaining)]
	return refunds
}

// executeClaims executes the tasks. If they only check for blocks, it waits at most
// blockCheckTimeout for Redis, and then assumes that no key is blocked.
func (r *Request) executeClaims(ctx context.Context, tasks []operation.Task) error {
	executor := r.registry.executor
	hasWrites := slices.ContainsFunc(tasks, func(t operation.Task) bool { return t.IsPending() && t.Kind != operation.OpRead })
	if hasWrites || !executor.IsRemote() {
		return executor.Execute(ctx, tasks)
	}
	checkCtx, cancel := context.WithTimeout(ctx, blockCheckTimeout)
	defer cancel()
	err := executor.Execute(checkCtx, tasks)
	if err != nil {
		for i := range tasks {
			tasks[i].MarkAllowed()
		}
	}
	return ctx.Err()
}

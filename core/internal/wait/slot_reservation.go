package wait

import (
	"context"

	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// A slotReservation is the executed tasks that reserve a time slot for one request. The first
// reserved the slot in the slot bucket. The others are provisional charges under the request's
// other rules, which keep the bucket's queue from filling with requests that those rules would
// reject when their slots are due.
type slotReservation []operation.Task

func (s slotReservation) slot() *operation.Task { return &s[0] }

func (s slotReservation) provisionalCharges() []operation.Task { return s[1:] }

// findCharge returns the reservation's task for the same record as t, or nil.
func (s slotReservation) findCharge(t *operation.Task) *operation.Task {
	for i := range s {
		if s[i].ID == t.ID {
			return &s[i]
		}
	}
	return nil
}

// A wait is short if it is at most 1/shortWaitDivisor of a rule's window.
const shortWaitDivisor = 10

// newSlotReservation returns the pending tasks that reserve a slot in slotBucket.
//
// A provisional charge is an ordinary charge if the rule is a quota, or is a window and the wait is
// short. Otherwise it goes to the rule's Provisional counter, for one of two reasons. A window's
// charge could expire during the wait. A bucket's refund excludes the tokens that have refilled, so
// refunding the charge and making it again would count those tokens twice.
func newSlotReservation(tasks []operation.Task, slotBucket *operation.Task) slotReservation {
	reservation := slotReservation{{Operation: slotBucket.Operation}}
	for i := range tasks {
		t := &tasks[i]
		if t == slotBucket || !t.AddsUsage() || t.Outcome == operation.Exempt || !isEnforcedUsageTask(t) || t.Limit.UsesLeases {
			continue
		}
		charge := operation.Task{Operation: t.Operation}
		if t.Limit.IsBucket || !t.Limit.IsQuota && slotBucket.RequiredWait > t.Limit.Window/shortWaitDivisor {
			charge = t.Counter.Provisional.NewSiblingTask(operation.OpConsume, &t.Operation, t.Limit, t.Cost)
		}
		reservation = append(reservation, charge)
	}
	return reservation
}

// attemptWithSlotBucket is the part of attempt for a request that may reserve a time slot. If
// it does, r.reservation is set.
func (r *Request) attemptWithSlotBucket(ctx context.Context, tasks []operation.Task, slotBucket *operation.Task) error {
	status := r.registry.getStatus(slotBucket)
	if hasOneRule(tasks) && !status.hasUnassignedSlot && !status.isFull {
		// One execution either admits the request or reserves its slot.
		r.permitSlotReservation(slotBucket)
		err := r.registry.executor.ExecuteRequest(ctx, tasks)
		if err == nil && slotBucket.Charged && slotBucket.RequiredWait > 0 {
			r.registerReservation(ctx, tasks, slotBucket, slotReservation{*slotBucket})
		}
		return err
	}

	// Try to be admitted now. If the bucket rejects that, its result says whether it has a slot.
	err := r.registry.executor.ExecuteRequest(ctx, tasks)
	r.permitSlotReservation(slotBucket)
	if err != nil || slotBucket.Outcome != operation.Rejected {
		return err
	}
	canReserveNewSlot := slotBucket.IsSlotAvailable() && !status.isFull
	if canReserveNewSlot {
		slotBucket.MarkAllowed()
	}
	if r.isRejectedByOtherRule(tasks, slotBucket) || !canReserveNewSlot && !status.hasUnassignedSlot {
		return nil
	}
	return r.reserveSlot(ctx, tasks, slotBucket, canReserveNewSlot)
}

func hasOneRule(tasks []operation.Task) bool {
	return len(tasks) == 1 || len(tasks) == 2 && operation.FindLockout(tasks, &tasks[0]) != nil
}

// isRejectedByOtherRule reports whether a task other than slotBucket keeps the request from
// reserving a time slot. A full InFlight rule does not at first, because its concurrency slot is
// acquired only when the time slot is due.
func (r *Request) isRejectedByOtherRule(tasks []operation.Task, slotBucket *operation.Task) bool {
	for i := range tasks {
		t := &tasks[i]
		isDeferred := t.Limit.UsesLeases && t.Outcome == operation.Rejected && !r.lackedConcurrencySlot
		if t != slotBucket && t.RejectsRequest() && !isDeferred {
			return true
		}
	}
	return false
}

// reserveSlot takes over an unassigned time slot or, if canReserveNewSlot, reserves a new one. It makes
// the provisional charges in the same execution. If the store rejects any of this, the rejections
// replace the corresponding tasks.
func (r *Request) reserveSlot(ctx context.Context, tasks []operation.Task, slotBucket *operation.Task, canReserveNewSlot bool) error {
	reservation := newSlotReservation(tasks, slotBucket)
	r.registry.remove(r.ensureWaiter(), tasks)
	isReassigned := r.registry.reassignSlot(r.waiter, reservation.slot())
	if !isReassigned && !canReserveNewSlot {
		return nil
	}
	pending := []operation.Task(reservation)
	if isReassigned {
		pending = reservation.provisionalCharges()
	}

	err := r.registry.executor.Execute(ctx, pending)
	if err == nil && operation.IsAdmitted(pending) {
		if isReassigned {
			r.reservation = reservation
		} else {
			r.registerReservation(ctx, tasks, slotBucket, reservation)
		}
		return nil
	}
	if isReassigned {
		r.registry.cancelSlot(ctx, r.waiter)
	}
	for _, t := range pending {
		if t.RejectsRequest() {
			*operation.FindByRuleAndKey(tasks, t.Counter.Rule, t.Key) = t
		}
	}
	return err
}

// registerReservation sets r.reservation and records its new slot in the registry. If the rule
// has too many waiters, it rolls the reservation back and rejects the request instead.
func (r *Request) registerReservation(ctx context.Context, tasks []operation.Task, slotBucket *operation.Task, reservation slotReservation) {
	r.registry.remove(r.ensureWaiter(), tasks)
	slot := reservation.slot()
	// The slot is not charged if Redis is failing and the rule's policy is FailAllow.
	isRegistered := !slot.Charged || r.registry.addSlot(ctx, r.waiter, slot)
	if isRegistered {
		r.reservation = reservation
		return
	}
	r.registry.rollBack(ctx, reservation.provisionalCharges())
	slotBucket.RejectForUnusedSlot(slot)
}

// rollBackReservation rolls back the reservation, if there is one. Its slot must be due, so that
// the registry no longer tracks it.
func (r *Request) rollBackReservation(ctx context.Context) {
	r.registry.rollBack(ctx, r.reservation)
	r.reservation = nil
}

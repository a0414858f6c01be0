package operation

import (
	"cmp"
	"math/bits"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// The methods in this file are for stores. A record that they take is the task's, and must have
// been opened at now. Package lua has the same logic for Redis.

// MarkIfStale sets the outcome to Stale if the operation is stale at now, and reports whether it is.
func (t *Task) MarkIfStale(now micros.Time) bool {
	if !t.IsStaleAt(now) {
		return false
	}
	t.Outcome = Stale
	t.Now = now
	return true
}

// Evaluate sets the result of an OpConsume, OpPeek or OpRead. It charges nothing: the store
// calls Commit once it knows that the whole request is admitted.
func (t *Task) Evaluate(r *algorithm.Record, now micros.Time) {
	t.Outcome = Allowed
	t.Now = now
	t.RequiredWait = 0
	t.State = r.State
	if r.Extension != nil {
		t.State = r.EffectiveState()
		t.HasOverflow = r.HasOverflow()
	}
	if maxUsage := t.MaxUsageToAdmit(); r.Used > maxUsage {
		t.RequiredWait = r.TimeUntilUsage(&t.Limit, now, maxUsage)
		if !t.IsSlotAvailable() {
			t.Outcome = Rejected
		}
	}
	if blockedUntil := r.BlockedUntil(); blockedUntil > now {
		t.Outcome = Blocked
		t.RequiredWait = blockedUntil.Sub(now)
	}
}

// Commit charges the cost of an evaluated task, if it is an allowed OpConsume.
func (t *Task) Commit(r *algorithm.Record) {
	if t.AddsUsage() && t.Outcome == Allowed {
		r.Charge(&t.Limit, t.Now, t.Cost)
		t.State = r.EffectiveState()
		t.Charged = true
	}
}

// Adjust applies an adjustment to the record, and sets the result.
func (t *Task) Adjust(r *algorithm.Record, now micros.Time) {
	limit := &t.Limit
	t.Outcome = Applied
	switch t.Kind {
	case OpCancelSlot:
		if r.Used > t.MaxUsageWithoutQueue() && limit.HasLaterCharge(r.State, t.Receipt) {
			t.Outcome = Declined
		} else {
			r.Refund(limit, t.Receipt, t.Cost)
		}
	case OpRefund, OpReleaseLease:
		r.Refund(limit, t.Receipt, t.Cost)
	case OpForceCharge:
		if chargedAt := min(cmp.Or(t.Receipt.At, now), now); limit.StillCounts(chargedAt, now) {
			r.Charge(limit, chargedAt, t.Cost)
		}
	case OpReset:
		r.State = algorithm.State{}
		r.Extension = nil
	case OpBlock:
		r.Block(now.Add(t.BlockDuration))
	}
	t.Now = now
	t.State = r.EffectiveState()
}

// EvictionPriority returns the priority with which to store the record of an executed task.
func (t *Task) EvictionPriority(r *algorithm.Record) keytable.EvictionPriority {
	switch {
	case r.BlockedUntil() != 0:
		return keytable.PriorityPinned
	case t.Outcome == Rejected || t.Outcome == Declined || r.Extension != nil:
		return max(keytable.PriorityRejected, t.EvictionPriorityForUsage(r.Used))
	}
	return t.EvictionPriorityForUsage(r.Used)
}

// EvictionPriorityForUsage is EvictionPriority for an allowed task whose record has no extension.
func (o *Operation) EvictionPriorityForUsage(used int64) keytable.EvictionPriority {
	switch {
	case o.Limit.UsesLeases:
		return keytable.PriorityPinned
	case o.IsLockout():
		return keytable.PriorityLockedOut
	case used >= o.Limit.Capacity:
		return keytable.PriorityExhausted
	}
	// The priority is one lower for each halving of used/Capacity. Bit lengths avoid a division.
	halvings := bits.Len64(uint64(o.Limit.Capacity)) - bits.Len64(uint64(used))
	return keytable.PriorityExhausted - 1 - keytable.EvictionPriority(halvings)
}

// Package operation is the contract between the limiter and its stores.
//
// An [Operation] says what to do with one key's record, and is read-only: code that needs a variant
// derives a copy, as [Operation.WithKind] does. A [Result] says what happened, and is written by a
// store. A [Task] pairs the two, so that a request's operations and results can share one buffer on
// the caller's stack.
//
// A store executes a slice of tasks. It first applies the adjustments (refunds, resets and so
// on), one by one. It then evaluates the other tasks as one request: their costs are charged
// only if none of them rejects the request. A store skips a task that is not pending, although
// that task can still reject the request.
//
// The stores compute results with the methods in evaluate.go, which memstore's fast path partly
// inlines. Outside a store, a result is only copied whole from another task, or set by a method in
// override.go.
package operation

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// A Kind is what an operation does.
type Kind uint8

// These kinds are evaluated together, as one request.
const (
	// OpConsume charges Cost if the whole request is admitted.
	OpConsume Kind = iota
	// OpPeek is evaluated like OpConsume, and changes nothing.
	OpPeek
	// OpRead reports the usage, is rejected only by a block, and changes nothing.
	OpRead
)

// These kinds are adjustments, which apply regardless of the limit's capacity.
const (
	// OpRefund subtracts Cost from the charge that Receipt identifies.
	OpRefund Kind = iota + OpRead + 1
	// OpCancelSlot is OpRefund for a reserved time slot. It is Declined if a later slot has
	// been reserved, because the next request would then be given an occupied slot.
	OpCancelSlot
	// OpForceCharge charges Cost, as of Receipt.At if that is set and otherwise as of now.
	OpForceCharge
	// OpRenewLease extends the lease that Receipt identifies, and creates it if it is absent.
	// Only Redis has leases that expire.
	OpRenewLease
	// OpReleaseLease frees the concurrency slot that Receipt identifies.
	OpReleaseLease
	// OpReset deletes the key's record.
	OpReset
	// OpBlock rejects the key's requests for BlockDuration.
	OpBlock
	// OpSetIdempotencyKey makes the next task, an OpForceCharge, safe to send twice: Redis
	// skips that charge if this key has already been set.
	OpSetIdempotencyKey
)

// IsAdjustment reports whether the kind applies regardless of the limit's capacity.
func (k Kind) IsAdjustment() bool { return k > OpRead }

// An Operation tells a store what to do with one key's record.
type Operation struct {
	Counter *Counter
	Key     string
	ID      keytable.ID // of Key in Counter's namespace
	Limit   algorithm.Limit
	// Cost is the number of units to charge or refund.
	Cost int64
	// MaxWait is how far in the future a bucket may reserve a time slot. If it is 0, the
	// request is admitted now or rejected. Package wait sets it, after core has built the other fields.
	MaxWait micros.Duration
	// BlockDuration is the length of an OpBlock.
	BlockDuration micros.Duration
	// Receipt identifies the charge that an adjustment refers to.
	Receipt algorithm.Receipt
	Kind    Kind
	// CheckIndex is the index of the caller's check that the operation was built for. A
	// rule's usage operation and its lockout operation have the same CheckIndex.
	CheckIndex uint8
	// NonEnforcing means that a rejection does not reject the request, as for a shadow rule.
	NonEnforcing bool
	// ChargedLocally means that Receipt is for a charge that was made during a Redis outage.
	ChargedLocally bool
	// IsKeyEscaped means that Key is already in the form that it has in a Redis key name.
	IsKeyEscaped bool
}

// WithKind returns a copy of o with another Kind.
func (o Operation) WithKind(kind Kind) Operation {
	o.Kind = kind
	return o
}

// WithMaxWait returns a copy of o with another MaxWait.
func (o Operation) WithMaxWait(maxWait micros.Duration) Operation {
	o.MaxWait = maxWait
	return o
}

// AddsUsage reports whether the operation charges units if its request is admitted. An
// OpConsume of cost 0 does not, although it still saves the record under its limit.
func (o *Operation) AddsUsage() bool { return o.Kind == OpConsume && o.Cost > 0 }

// CanReserveSlot reports whether the operation may be given a time slot in the future.
func (o *Operation) CanReserveSlot() bool { return o.MaxWait > 0 && o.Limit.IsBucket && o.Cost > 0 }

// NeedsActiveLimit reports whether the operation is valid only while its limit is active.
// Refunds, leases, resets and blocks apply whichever limit is active.
func (o *Operation) NeedsActiveLimit() bool {
	return !o.Kind.IsAdjustment() || o.Kind == OpForceCharge || o.Kind == OpSetIdempotencyKey
}

// IsStaleAt reports whether the operation must be built again, because its limit is not the
// one that is active at now.
func (o *Operation) IsStaleAt(now micros.Time) bool {
	return !o.Limit.IsActiveAt(now) && o.NeedsActiveLimit()
}

// MaxUsageToAdmit returns the highest usage at which the operation is allowed without waiting.
func (o *Operation) MaxUsageToAdmit() int64 {
	switch {
	case o.Kind != OpConsume && o.Kind != OpPeek:
		return algorithm.MaxUsage
	case o.Limit.RequiresZeroUsage && o.Cost > 0:
		return 0
	}
	return o.Limit.Capacity - o.Cost
}

// MaxUsageToQueue returns the highest usage at which the operation may reserve a time slot.
// Only a leaky bucket bounds its queue.
func (o *Operation) MaxUsageToQueue() int64 {
	if o.Limit.IsLeakyBucket {
		return o.Limit.Capacity - o.Cost
	}
	return algorithm.MaxUsage - 1
}

// MaxUsageWithoutQueue returns the highest usage of a bucket at which no request is waiting
// for a time slot.
func (o *Operation) MaxUsageWithoutQueue() int64 {
	if o.Limit.IsLeakyBucket {
		return 1
	}
	return o.Limit.Capacity
}

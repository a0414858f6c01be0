package operation

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// An Outcome is what was decided about an operation.
type Outcome uint8

const (
	// Undecided is the outcome of a task that has not been executed, or whose Delivery failed.
	Undecided Outcome = iota
	// Allowed means that the operation fits its limit, now or in a time slot after RequiredWait.
	Allowed
	// Exempt means that the operation is allowed without being counted: the limit is
	// Unlimited, or Redis is failing and the rule's policy is FailAllow.
	Exempt
	// Stale means that the operation's limit is not the one that is active at Now.
	Stale
	// Applied means that an adjustment was carried out.
	Applied
	// Declined means that an adjustment was skipped; see OpCancelSlot and OpSetIdempotencyKey.
	Declined

	// The remaining outcomes are rejections.

	// Rejected means that the cost does not fit the limit until RequiredWait has passed.
	Rejected
	// Blocked means that the key is blocked until RequiredWait has passed.
	Blocked
	// NeverFits means that the cost is above the limit's capacity.
	NeverFits
	// Closed means that the limit's capacity is 0.
	Closed
	// Unavailable means that Redis is failing and the operation cannot be decided locally.
	Unavailable
)

// IsRejection reports whether the outcome is Rejected or one of those that follow it.
func (o Outcome) IsRejection() bool { return o >= Rejected }

// A Delivery says whether Redis failed to reply to an operation, and how.
type Delivery uint8

const (
	// NoFailure means that the operation has a reply, or has not been sent yet.
	NoFailure Delivery = iota
	// Unsent means that Redis certainly did not run the operation.
	Unsent
	// Unconfirmed means that there was no reply, and Redis may have run the operation.
	Unconfirmed
)

// Failed reports whether the delivery is Unsent or Unconfirmed.
func (d Delivery) Failed() bool { return d != NoFailure }

// A Result is what happened to an operation.
type Result struct {
	Outcome  Outcome
	Delivery Delivery
	// Charged means that Cost was added to the key's usage.
	Charged bool
	// Degraded means that the rule's failure policy decided, because Redis was failing.
	Degraded bool
	// Estimated marks a rejection that the key's usage does not prove. It comes from this process's
	// share of the limit in an outage, or from its own wait queues. It starts no lockout.
	Estimated bool
	// HasOverflow is the result of Record.HasOverflow at the evaluation.
	HasOverflow bool
	// Now is the store's time at the evaluation, or 0 if the usage was not read.
	Now micros.Time
	// RequiredWait is the time from Now until the operation's time slot starts or, for a rejection,
	// until the operation would be allowed.
	RequiredWait micros.Duration
	// ScheduledDelay, if not 0, is the time from Now until a rejected operation is allowed under the
	// limit that the rule's schedule makes active. It replaces RequiredWait in the decision's
	// RetryAfter. A waiting request retries after the shorter of the two.
	ScheduledDelay micros.Duration
	// ElapsedWait is the time from Now until a request that waited for a time slot proceeded.
	ElapsedWait micros.Duration
	// ReservedForOtherInstances is the part of the available capacity that a Degraded result leaves
	// to other instances.
	ReservedForOtherInstances int64
	// State is the key's state after the operation.
	State algorithm.State
}

// SlotTime returns the store's time at which the reserved time slot starts.
func (r *Result) SlotTime() micros.Time { return r.Now.Add(r.RequiredWait) }

// A KeyReport is what a Redis reply said about one key: its state before the tasks for that
// key, of which Task is the first, and its record after them.
type KeyReport struct {
	*Task
	Before *algorithm.State
	After  *algorithm.Record
}

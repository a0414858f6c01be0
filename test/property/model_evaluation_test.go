package property_test

import (
	"math/big"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// An evaluation is the state of one check during one attempt of a request: the limit that
// applies, the record that was read, and the result.
type evaluation struct {
	checkSpec
	rule     ruleSpec
	id       recordID
	limit    limitSpec
	isShadow bool
	maxWait  time.Duration // the longest wait for a time slot, or 0 if none may be reserved

	peekOnly       bool // evaluate the limit, but write nothing
	blockCheckOnly bool // the check is already charged, so only a block can reject it

	// The fields below are results.
	readAt           time.Time     // when record was read, or zero if it was not
	record           usageRecord   // includes the charge if isCharged
	reason           core.Reason   // 0 if neither the limit nor a block rejects; ignores lockouts
	waitTime         time.Duration // from readAt until the limit admits the check or the block ends
	lockoutRemaining time.Duration
	scheduledDelay   time.Duration // set by applyScheduleLookahead
	delay            time.Duration // from readAt until a request that waited was admitted
	isCharged        bool
}

// ownerID returns the ID of the key's lockout and block, which all algorithms share.
func (e *evaluation) ownerID() recordID { return recordID{ruleName: e.ruleName, key: e.key} }

func (e *evaluation) rejectsRequest() bool {
	return !e.isShadow && (e.reason != 0 || e.lockoutRemaining > 0)
}

// isNeverAdmissible reports whether the limit rejects the check whatever the usage is.
func (e *evaluation) isNeverAdmissible() bool {
	return e.reason == core.NeverFits || e.reason == core.Closed
}

func (e *evaluation) consumesUnits() bool { return e.cost > 0 && e.writesRecord() }

// writesRecord reports whether the record is written back. That includes a cost of 0, which
// migrates the record to the check's limit.
func (e *evaluation) writesRecord() bool {
	return e.limit.isLimited() && !e.peekOnly && !e.blockCheckOnly
}

func (e *evaluation) canReserveSlot() bool { return e.limit.isBucket() && e.cost > 0 && e.maxWait > 0 }

// maxUsageToFit returns the highest usage that leaves capacity for the cost.
func (e *evaluation) maxUsageToFit() int64 { return e.limit.capacity() - e.cost }

// maxUsageToAdmit returns the highest usage at which the check is admitted without a delay. A
// leaky bucket must be empty.
func (e *evaluation) maxUsageToAdmit() int64 {
	if e.limit.algorithm == leakyBucket && e.cost > 0 {
		return 0
	}
	return e.maxUsageToFit()
}

func (e *evaluation) isQueueFull() bool {
	return e.limit.algorithm == leakyBucket && e.record.used() > e.maxUsageToFit() || e.record.used() == maxUsage
}

// hasSlot reports whether the bucket can admit the check at a future time slot within maxWait.
func (e *evaluation) hasSlot() bool {
	return e.canReserveSlot() && e.record.overflowExpiresAt.IsZero() && !e.isQueueFull() && e.waitTime <= e.maxWait
}

// buildDecision returns the expected decision for this check alone.
func (e *evaluation) buildDecision() core.Decision {
	limit := e.limit
	used := e.record.used()
	decision := core.Decision{
		Allowed: e.reason == 0, Reason: e.reason, Shadow: e.isShadow, Rule: e.ruleName, Key: e.key,
		Limit: limit.capacity(), Window: limit.windowLength(), Used: used,
	}
	switch {
	case !limit.isLimited():
		decision.Limit = core.NoLimit
		decision.Remaining = core.NoLimit
	case e.readAt.IsZero():
	case limit.algorithm == leakyBucket:
		decision.Remaining = e.countReachableSlots()
	default:
		decision.Remaining = max(limit.capacity()-used, 0)
	}
	if used > 0 && limit.algorithm != inFlight {
		decision.ResetAfter = max(e.record.effectiveExpiry().Sub(e.readAt)-e.delay, 0)
	}
	switch {
	case e.scheduledDelay > 0:
		decision.Reason = core.Exceeded
		decision.RetryAfter = e.scheduledDelay
	case e.isNeverAdmissible():
		return decision
	case e.reason != 0:
		decision.RetryAfter = e.retryAfter()
	}
	if e.lockoutRemaining > 0 && e.reason != core.Blocked {
		decision.Allowed = false
		decision.Reason = core.LockedOut
	}
	if e.lockoutRemaining > 0 || e.reason == core.Blocked {
		decision.Remaining = 0
		decision.RetryAfter = max(decision.RetryAfter, e.lockoutRemaining)
		decision.ResetAfter = max(decision.ResetAfter, decision.RetryAfter)
	}
	return decision
}

// retryAfter returns the RetryAfter of a rejected check. A request that could wait for its
// time slot, but found a leaky bucket's queue full, can retry as soon as the queue has
// capacity.
func (e *evaluation) retryAfter() time.Duration {
	if e.reason == core.Exceeded && e.limit.algorithm == leakyBucket && e.canReserveSlot() && e.isQueueFull() && e.waitTime <= e.maxWait {
		return e.record.waitTimeFor(e.maxUsageToFit(), e.limit, e.readAt)
	}
	return e.waitTime
}

// countReachableSlots returns the Remaining of a leaky bucket: the number of free queue
// positions whose time slots are due within maxWait.
func (e *evaluation) countReachableSlots() int64 {
	excessLevel := subtractRat(e.record.levelAt(e.limit, e.readAt), e.limit.drainedIn(e.maxWait))
	reachable := new(big.Int).Sub(big.NewInt(1), ceilRat(excessLevel))
	freePositions := e.limit.capacity() - e.record.used()
	if reachable.Cmp(big.NewInt(freePositions)) > 0 {
		return max(freePositions, 0)
	}
	return max(reachable.Int64(), 0)
}

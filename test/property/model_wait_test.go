package property_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// A request waits in one of two ways. If a bucket delays it, it reserves a time slot and
// sleeps until the slot is due. Otherwise it is queued: it sleeps until capacity is expected,
// and makes another attempt. The model supports any number of requests with time slots, but
// only one queued request. waiters_test.go covers many queued requests.

// maxAttempts detects an endless retry loop in the model. No valid scenario comes near it.
const maxAttempts = 2000

// A waitState is the part of a modelCall that tracks waiting.
type waitState struct {
	arrivedAt, wakesAt time.Time
	slot               *timeSlot     // nil unless the call has reserved a time slot
	reservedCharges    []*evaluation // the pacer's charge, followed by the provisional charges
	attemptCount       int
	// waitsForLease means that the call's time slot came due while an in-flight limit was full.
	// The call does not reserve another slot until that limit has capacity.
	waitsForLease bool
}

// A slotQueueID identifies the queue of time slots that are reserved in one bucket under one
// limit.
type slotQueueID struct {
	id              recordID
	count, capacity int64
	windowLength    time.Duration
}

// A timeSlot is a future admission time that has been charged to a bucket. It becomes
// unassigned when its call is canceled, and can then be reassigned to a new call or refunded.
type timeSlot struct {
	pacerCharge  *evaluation
	isUnassigned bool
}

func (s *timeSlot) dueAt() time.Time { return s.pacerCharge.readAt.Add(s.pacerCharge.waitTime) }

func (e *evaluation) queueID() slotQueueID {
	return slotQueueID{e.id, e.limit.count, e.limit.capacity(), e.limit.windowLength()}
}

// isQueued reports whether a waiting call waits for capacity, as opposed to a time slot.
func (c *modelCall) isQueued() bool { return c.slot == nil }

// remainingMaxWait returns how much longer call may wait for the limit of eval. With Pace and
// no MaxWait, only the queue size bounds the wait for a leaky bucket.
func (m *referenceModel) remainingMaxWait(call *modelCall, eval *evaluation) time.Duration {
	const longestWait = maxDuration - time.Microsecond
	if call.maxWait == 0 && call.pace && eval.limit.algorithm == leakyBucket {
		return longestWait
	}
	return max(min(call.maxWait-m.now.Sub(call.arrivedAt), longestWait), 0)
}

// startCall runs the first attempt of call, which ends in returnedCalls or in waitingCalls.
func (m *referenceModel) startCall(call *modelCall) {
	call.arrivedAt = m.now
	m.runAttempt(call)
}

func (m *referenceModel) finishCall(call *modelCall, err error) {
	call.err = err
	call.returnedAt = m.now
	m.returnedCalls = append(m.returnedCalls, call)
}

func (m *referenceModel) sleepUntil(call *modelCall, until time.Time) {
	call.wakesAt = until
	m.waitingCalls = append(m.waitingCalls, call)
}

// advanceTime advances the clock by duration, and retries each waiting call at its wake-up
// time. It continues beyond duration until no call is queued, so a scenario step never starts
// while a call waits for capacity.
func (m *referenceModel) advanceTime(duration time.Duration) {
	until := m.now.Add(duration)
	var previousWakeTime time.Time
	previousWasIndependent := true
	for len(m.waitingCalls) > 0 && !m.isUnpredictable {
		call := slices.MinFunc(m.waitingCalls, func(a, b *modelCall) int { return a.wakesAt.Compare(b.wakesAt) })
		if call.wakesAt.After(maxTime(until, m.now)) && !slices.ContainsFunc(m.waitingCalls, (*modelCall).isQueued) {
			break
		}
		m.waitingCalls = slices.DeleteFunc(m.waitingCalls, func(other *modelCall) bool { return other == call })
		m.moveClock(call.wakesAt)
		call.attemptCount++
		if call.attemptCount > maxAttempts {
			panic(fmt.Sprintf("request %v did not return within %d attempts", call.requestSpec, maxAttempts))
		}
		reservedCharges := call.reservedCharges
		othersAreQueued := slices.ContainsFunc(m.waitingCalls, (*modelCall).isQueued)
		m.runAttempt(call)
		// A call that only uses the slot that it had reserved changes no state for other calls.
		isIndependent := len(call.checks) == 1 && len(call.charges) == 1 && slices.Contains(reservedCharges, call.charges[0])
		mayWakeOthers := !isIndependent && othersAreQueued
		racesWithPrevious := previousWakeTime.Equal(m.now) && (!isIndependent || !previousWasIndependent)
		m.isUnpredictable = m.isUnpredictable || mayWakeOthers || racesWithPrevious
		previousWakeTime = m.now
		previousWasIndependent = isIndependent
	}
	m.moveClock(maxTime(until, m.now))
}

// moveClock sets the clock to target. It ends the scenario if a replay would need more than a
// minute of lease renewals, or would pass the years that the time zone tables cover.
func (m *referenceModel) moveClock(target time.Time) {
	m.isUnpredictable = m.isUnpredictable || m.hasActiveLeases() && target.Sub(m.now) > time.Minute || target.Year() > 2035
	m.now = target
}

// runAttempt evaluates call once. The call then waits for a time slot, waits for capacity, or
// returns.
func (m *referenceModel) runAttempt(call *modelCall) {
	if call.slot != nil {
		m.dequeueSlot(call)
	}
	evals, err := m.newEvaluations(call)
	if err != nil {
		m.rollBack(call)
		m.finishCall(call, err)
		return
	}
	for _, eval := range evals {
		if eval.isShadow {
			eval.maxWait = m.remainingMaxWait(call, eval)
		}
	}
	pacer := selectPacer(evals)
	if call.reservedCharges != nil {
		m.chargeAtSlot(call, evals)
	} else {
		m.executeOnce(evals)
		if pacer != nil && m.reserveSlot(call, evals, pacer) {
			m.sleepUntil(call, call.slot.dueAt())
			return
		}
	}
	if retryDelay := m.computeRetryDelay(call, evals, pacer); retryDelay > 0 {
		m.sleepUntil(call, m.now.Add(retryDelay))
		return
	}
	m.finishWithDecision(call, evals)
}

// selectPacer returns the pacer, which is the one check that may reserve a time slot: the
// leaky bucket with the highest rate, or a token bucket that is the request's only enforced
// limit. It returns nil if there is none.
func selectPacer(evals []*evaluation) *evaluation {
	limited := slices.DeleteFunc(slices.Clone(evals), func(eval *evaluation) bool { return eval.isShadow || !eval.limit.isLimited() })
	buckets := slices.DeleteFunc(slices.Clone(limited), func(eval *evaluation) bool {
		return !eval.consumesUnits() || !eval.limit.isBucket() || eval.limit.algorithm == tokenBucket && len(limited) > 1
	})
	if len(buckets) == 0 {
		return nil
	}
	return slices.MaxFunc(buckets, func(a, b *evaluation) int { return a.limit.drainedIn(time.Second).Cmp(b.limit.drainedIn(time.Second)) })
}

// computeRetryDelay returns how long a queued call sleeps before its next attempt. It returns
// 0 if the call is allowed, or is rejected in a way that waiting within its MaxWait cannot
// resolve.
func (m *referenceModel) computeRetryDelay(call *modelCall, evals []*evaluation, pacer *evaluation) time.Duration {
	var longest *evaluation
	for _, original := range evals {
		eval := new(*original)
		maxWait := m.remainingMaxWait(call, original)
		m.applyScheduleLookahead(eval)
		if eval.scheduledDelay > 0 {
			eval.waitTime = min(eval.waitTime, eval.scheduledDelay)
		}
		switch {
		case !eval.rejectsRequest():
		case eval.reason != core.Exceeded || eval.lockoutRemaining > 0 || maxWait == 0:
			return 0
		case eval.limit.algorithm == leakyBucket && (original == pacer || eval.isQueueFull()):
			return 0
		case eval.limit.algorithm != inFlight && eval.waitTime > maxWait:
			return 0
		case longest == nil || eval.waitTime > longest.waitTime:
			longest = eval
		}
	}
	if longest == nil {
		return 0
	}
	return min(longest.waitTime, m.remainingMaxWait(call, longest))
}

// reserveSlot reserves a time slot for a call that pacer delays, and reports whether it did.
// No other check may reject the call, except a full in-flight limit, which is evaluated again
// when the slot is due.
func (m *referenceModel) reserveSlot(call *modelCall, evals []*evaluation, pacer *evaluation) bool {
	pacer.maxWait = m.remainingMaxWait(call, pacer)
	if pacer.reason != core.Exceeded {
		return false
	}
	if pacer.hasSlot() {
		pacer.reason = 0
	}
	for _, eval := range evals {
		canWait := eval == pacer || eval.limit.algorithm == inFlight && eval.reason == core.Exceeded && !call.waitsForLease
		if eval.rejectsRequest() && (!canWait || eval.lockoutRemaining > 0) {
			return false
		}
	}

	pacerCharge := new(*pacer)
	provisionalCharges := newProvisionalCharges(evals, pacer)
	slot := m.findUnassignedSlot(pacer)
	toCharge := provisionalCharges
	switch {
	case slot != nil:
		// The bucket is still charged for this slot, so the call takes over that charge.
		pacerCharge.readAt = slot.pacerCharge.readAt
		pacerCharge.waitTime = slot.pacerCharge.waitTime
		pacerCharge.record = slot.pacerCharge.record
		pacerCharge.reason = 0
		pacerCharge.isCharged = true
	case pacer.reason != 0:
		return false
	default:
		toCharge = append([]*evaluation{pacerCharge}, provisionalCharges...)
	}
	m.evaluateAndCharge(toCharge)
	if slices.ContainsFunc(toCharge, (*evaluation).rejectsRequest) {
		// Report the provisional charges that were rejected in place of the original evaluations.
		for _, provisional := range slices.DeleteFunc(toCharge, func(eval *evaluation) bool { return !eval.rejectsRequest() }) {
			evals[slices.IndexFunc(evals, func(eval *evaluation) bool { return eval.hasSameKey(provisional.checkSpec) })] = provisional
		}
		if slot != nil {
			m.refundUnassignedSlots(pacer.queueID())
		}
		return false
	}
	if slot == nil {
		slot = &timeSlot{pacerCharge: pacerCharge}
		slots := append(slices.Clone(m.slots[pacer.queueID()]), slot)
		slices.SortStableFunc(slots, func(a, b *timeSlot) int { return a.dueAt().Compare(b.dueAt()) })
		m.slots[pacer.queueID()] = slots
	}
	slot.isUnassigned = false
	call.slot = slot
	call.reservedCharges = append([]*evaluation{pacerCharge}, provisionalCharges...)
	return true
}

// newProvisionalCharges returns the charges that reserve a call's capacity under its other
// limits while it waits for its time slot. A charge to a bucket, or to a window shorter than
// ten times the wait, would not last until the slot, and goes to a separate pending counter.
func newProvisionalCharges(evals []*evaluation, pacer *evaluation) (provisionalCharges []*evaluation) {
	for _, eval := range evals {
		if eval != pacer && eval.consumesUnits() && !eval.isShadow && eval.limit.algorithm != inFlight {
			provisional := *eval
			provisional.id.isPendingCounter = eval.limit.isBucket() || eval.limit.isWindow() && pacer.waitTime > eval.limit.period/10
			provisionalCharges = append(provisionalCharges, &provisional)
		}
	}
	return provisionalCharges
}

// findUnassignedSlot returns the earliest unassigned time slot that has the cost of eval and
// is due within its maxWait, or nil.
func (m *referenceModel) findUnassignedSlot(eval *evaluation) *timeSlot {
	for _, slot := range m.slots[eval.queueID()] {
		if wait := slot.dueAt().Sub(m.now); slot.isUnassigned && slot.pacerCharge.cost == eval.cost && wait >= 0 && wait <= eval.maxWait {
			return slot
		}
	}
	return nil
}

// dequeueSlot removes the time slot of call, and all earlier slots, from their queue.
func (m *referenceModel) dequeueSlot(call *modelCall) {
	queueID := call.slot.pacerCharge.queueID()
	m.slots[queueID] = m.slots[queueID][slices.Index(m.slots[queueID], call.slot)+1:]
	call.slot = nil
}

// chargeAtSlot charges the checks that are not prepaid when the time slot of call is due, and
// rolls the reservation back if one rejects. A provisional charge that has expired, or is in a
// sliding algorithm, is refunded and made again so that it counts from now. A lockout that
// started during the wait applies only to later requests.
func (m *referenceModel) chargeAtSlot(call *modelCall, evals []*evaluation) {
	if slices.ContainsFunc(evals, (*evaluation).rejectsRequest) {
		m.rollBack(call)
		m.executeOnce(evals)
		return
	}
	prepaid := make([]*evaluation, len(evals))
	for i, eval := range evals {
		index := slices.IndexFunc(call.reservedCharges, func(charge *evaluation) bool { return charge.id == eval.id })
		// Index 0 is the pacer's charge, which is always kept.
		if index > 0 && (eval.limit.isSliding() || !call.reservedCharges[index].record.expiresAt.After(m.now)) {
			m.refundCharge(call.reservedCharges[index], call.reservedCharges[index].cost, call.reservedCharges[index].limit)
			call.reservedCharges = slices.Delete(slices.Clone(call.reservedCharges), index, index+1)
		} else if index >= 0 {
			prepaid[i] = call.reservedCharges[index]
			eval.blockCheckOnly = true
		}
		if eval.isShadow {
			m.readLockout(eval)
		}
	}
	m.evaluateAndCharge(evals)
	if slices.ContainsFunc(evals, (*evaluation).rejectsRequest) {
		call.waitsForLease = slices.ContainsFunc(evals, func(eval *evaluation) bool {
			return eval.limit.algorithm == inFlight && eval.rejectsRequest()
		})
		m.rollBack(call)
		return
	}
	// The decision of a prepaid check reports the state at the time of its charge.
	for i, eval := range prepaid {
		if eval != nil {
			eval.rule = evals[i].rule
			eval.lockoutRemaining = evals[i].lockoutRemaining
			eval.delay = m.now.Sub(eval.readAt)
			evals[i] = eval
		}
	}
	call.reservedCharges = nil
}

// rollBack refunds the reservedCharges of call.
func (m *referenceModel) rollBack(call *modelCall) {
	for _, eval := range call.reservedCharges {
		m.refundCharge(eval, eval.cost, eval.limit)
		m.refundLockout(eval, eval.cost, eval.limit, eval.rule)
	}
	call.reservedCharges = nil
}

// cancelCall models the cancellation of the context of a call that waits for its time slot.
func (m *referenceModel) cancelCall(call *modelCall) {
	m.waitingCalls = slices.DeleteFunc(m.waitingCalls, func(other *modelCall) bool { return other == call })
	call.slot.isUnassigned = true
	call.reservedCharges = call.reservedCharges[1:]
	m.refundUnassignedSlots(call.slot.pacerCharge.queueID())
	m.rollBack(call)
	m.finishCall(call, context.Canceled)
}

// refundUnassignedSlots refunds the unassigned time slots at the tail of a queue, last first.
// A slot that the bucket does not refund, because hasLaterSlot is true, stays in the queue.
func (m *referenceModel) refundUnassignedSlots(queueID slotQueueID) {
	slots := m.slots[queueID]
	var unrefunded []*timeSlot
	for ; len(slots) > 0 && slots[len(slots)-1].isUnassigned; slots = slots[:len(slots)-1] {
		slot := slots[len(slots)-1]
		eval := slot.pacerCharge
		m.isUnpredictable = m.isUnpredictable || slot.dueAt().Before(m.now) // a timer may have discarded a slot that is overdue
		if m.records[eval.id].underLimit(eval.limit, m.now).hasLaterSlot(eval, eval.limit) {
			unrefunded = slices.Insert(unrefunded, 0, slot)
		}
		m.refundCharge(eval, eval.cost, eval.limit)
	}
	m.slots[queueID] = slices.Concat(slots, unrefunded)
}

package property_test

import (
	"reflect"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// A referenceModel is a simple, single-threaded limiter that predicts every decision of the
// stores. It has its own clock and shares no algorithm code with them. To follow a request,
// start at startCall.
type referenceModel struct {
	now     time.Time
	rules   map[string]ruleSpec
	records map[recordID]usageRecord // usage and lockouts
	blocks  map[recordID]time.Time   // the end of each key's block

	waitingCalls  []*modelCall
	slots         map[slotQueueID][]*timeSlot // reserved time slots, ordered by dueAt
	returnedCalls []*modelCall                // calls that returned during the current scenario step

	// isUnpredictable ends the scenario. It is set when the outcome depends on goroutine
	// scheduling, and when moveClock reaches a time that is impractical to replay.
	isUnpredictable bool
}

func newReferenceModel(now time.Time) *referenceModel {
	return &referenceModel{
		now: now, rules: map[string]ruleSpec{}, records: map[recordID]usageRecord{},
		blocks: map[recordID]time.Time{}, slots: map[slotQueueID][]*timeSlot{},
	}
}

// A recordID identifies a usage record, a lockout or a block.
type recordID struct {
	ruleName, key string
	algorithm     algorithmKind // empty for a lockout or a block
	// isPendingCounter selects a separate record that counts the arrivals of requests that
	// wait for a time slot. See newProvisionalCharges.
	isPendingCounter bool
}

// A modelCall is one call to the limiter, with the outcome that the model expects.
type modelCall struct {
	requestSpec
	isReservation, isPeek bool
	waitState

	err        error
	decision   core.Decision
	results    []core.Decision
	returnedAt time.Time
	charges    []*evaluation // not settled or released yet
}

// setRule models SetRules for one rule. activeSince changes only if the rule's limits do.
func (m *referenceModel) setRule(rule ruleSpec) {
	previous := m.rules[rule.name].toCore()
	updated := rule.toCore()
	previous.Lockout = updated.Lockout
	previous.Shadow = updated.Shadow
	rule.activeSince = m.now
	if reflect.DeepEqual(previous, updated) {
		rule.activeSince = m.rules[rule.name].activeSince
	}
	m.rules[rule.name] = rule
}

// newEvaluations validates call, and returns an evaluation under the active limit for each
// merged check. It sets reason for the checks that can be rejected without reading a record.
func (m *referenceModel) newEvaluations(call *modelCall) (evals []*evaluation, err error) {
	for _, check := range call.checks {
		firstCheck := call.checks[slices.IndexFunc(call.checks, check.hasSameKey)] // the first duplicate determines the limit
		switch rule := m.rules[check.ruleName]; {
		case check.customLimit.isLimited() && rule.hasLimits() && check.customLimit.algorithm != rule.algorithm:
			return nil, core.ErrInvalidRequest
		case call.isReservation || call.isPeek:
		case rule.hasLimits() && rule.algorithm == inFlight || firstCheck.customLimit.algorithm == inFlight:
			return nil, core.ErrNeedsReserve
		}
	}
	for _, check := range call.mergedChecks() {
		rule := m.rules[check.ruleName]
		eval := &evaluation{checkSpec: check, rule: rule, limit: rule.limitFor(check, m.now), isShadow: rule.shadow, peekOnly: call.isPeek}
		eval.id = recordID{ruleName: eval.ruleName, key: eval.key, algorithm: eval.limit.algorithm}
		if eval.limit.algorithm == inFlight {
			eval.cost = min(eval.cost, 1)
		}
		switch {
		case !eval.limit.isLimited():
		case eval.limit.capacity() == 0:
			eval.reason = core.Closed
		case eval.maxUsageToFit() < 0:
			eval.reason = core.NeverFits
		}
		evals = append(evals, eval)
	}
	return evals, nil
}

// executeOnce decides a request without waiting, and charges it if no check rejects it. If a
// check is never admissible, the other checks are only peeked.
func (m *referenceModel) executeOnce(evals []*evaluation) {
	isRejected := slices.ContainsFunc(evals, (*evaluation).rejectsRequest)
	for _, eval := range evals {
		eval.peekOnly = eval.peekOnly || isRejected
		if isRejected && eval.reason == core.NeverFits {
			eval.readAt = m.now
			eval.record = m.records[eval.id].underLimit(eval.limit, m.now)
		}
		m.readLockout(eval)
	}
	m.evaluateAndCharge(evals)
}

func (m *referenceModel) readLockout(eval *evaluation) {
	if lockoutLimit := eval.rule.lockoutLimit(); lockoutLimit.period > 0 && eval.limit.isLimited() {
		eval.lockoutRemaining = m.records[eval.ownerID()].underLimit(lockoutLimit, m.now).waitTimeFor(0, lockoutLimit, m.now)
	}
}

// evaluateAndCharge evaluates all checks, and charges either all that are admissible or, if an
// enforced check rejects the request, none.
func (m *referenceModel) evaluateAndCharge(evals []*evaluation) {
	for _, eval := range evals {
		if !eval.isNeverAdmissible() {
			m.evaluate(eval)
		}
	}
	isAllowed := !slices.ContainsFunc(evals, (*evaluation).rejectsRequest)
	for _, eval := range evals {
		if !eval.writesRecord() || eval.reason != 0 && eval.reason != core.Exceeded {
			continue
		}
		eval.isCharged = isAllowed && eval.reason == 0 && eval.consumesUnits()
		if eval.isCharged {
			eval.record = eval.record.withCharge(eval.cost, eval.limit, m.now, m.now)
		}
		m.records[eval.id] = eval.record // a rejected check also migrates the record to its limit
	}
}

// evaluate reads the record of eval, and sets reason and waitTime from the limit and from any
// block.
func (m *referenceModel) evaluate(eval *evaluation) {
	eval.readAt = m.now
	eval.record = m.records[eval.id].underLimit(eval.limit, m.now)
	eval.reason = 0
	eval.waitTime = 0
	if !eval.blockCheckOnly && eval.limit.isLimited() && eval.record.used() > eval.maxUsageToAdmit() {
		eval.waitTime = eval.record.waitTimeFor(eval.maxUsageToAdmit(), eval.limit, m.now)
		if !eval.hasSlot() {
			eval.reason = core.Exceeded
		}
	}
	if until := m.blocks[eval.ownerID()]; until.After(m.now) {
		eval.reason = core.Blocked
		eval.waitTime = until.Sub(m.now)
	}
}

// startLockout starts a lockout if eval exceeded the limit of a rule that has one. The lockout
// stores the number of units by which the limit was exceeded, so that a refund of that many
// units ends it.
func (m *referenceModel) startLockout(eval *evaluation) {
	lockoutLimit := eval.rule.lockoutLimit()
	if lockoutLimit.period == 0 || eval.lockoutRemaining > 0 || eval.reason != core.Exceeded || !eval.consumesUnits() {
		return
	}
	excess := eval.record.used() - eval.maxUsageToAdmit()
	if eval.canReserveSlot() {
		excess = eval.record.used() - eval.maxUsageToFit()
	}
	record := m.records[eval.ownerID()].underLimit(lockoutLimit, m.now)
	if record.used() == 0 {
		record = record.withCharge(max(excess, 1), lockoutLimit, m.now, m.now)
	}
	m.records[eval.ownerID()] = record
	eval.lockoutRemaining = record.waitTimeFor(0, lockoutLimit, m.now)
}

// finishWithDecision makes call return the most restrictive decision of its enforced checks,
// and records the charges that can be settled or released later.
func (m *referenceModel) finishWithDecision(call *modelCall, evals []*evaluation) {
	for _, eval := range evals {
		m.startLockout(eval)
		m.applyScheduleLookahead(eval)
	}
	call.decision = core.Decision{Allowed: true, Rule: evals[0].ruleName, Key: evals[0].key, Limit: core.NoLimit, Remaining: core.NoLimit}
	for _, check := range call.checks {
		decision := evals[slices.IndexFunc(evals, func(eval *evaluation) bool { return eval.hasSameKey(check) })].buildDecision()
		call.results = append(call.results, decision)
		if !decision.Shadow && decision.Tighter(call.decision) {
			call.decision = decision
		}
	}
	call.decision.Waited = m.now.Sub(call.arrivedAt)
	for _, eval := range evals {
		if call.decision.Allowed && eval.reason == 0 && eval.limit.isLimited() && (eval.isCharged || eval.limit.algorithm != inFlight) {
			call.charges = append(call.charges, eval)
		}
	}
	m.finishCall(call, nil)
}

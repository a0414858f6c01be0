package property_test

import (
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"time"
)

// An oracle is a second check, independent of the model and of the stored state, that sees
// only the results of calls. It verifies one invariant: the units that a limit admits, minus
// refunds, never exceed that limit, whichever other limits the key is evaluated under.
type oracle struct{ keys map[recordID]*keyHistory }

// A keyHistory is what the oracle has observed for one rule and key.
type keyHistory struct {
	admissions []*admission // in order of admission
	refunds    []usageEntry
	resetAt    time.Time
	limits     []string // every limit that may have applied to the key
	// hasDuplicateSlots means that Reset ran while calls were waiting, so their time slots may
	// have been given to other calls too.
	hasDuplicateSlots bool
}

// An admission is one check of an allowed call.
type admission struct {
	call      *replayCall
	check     checkSpec
	limit     limitSpec
	units     int64 // minus refunds
	isCounted bool  // the call is known to have been admitted under limit
	isSettled bool
}

func (o *oracle) historyFor(check checkSpec) *keyHistory {
	id := recordID{ruleName: check.ruleName, key: check.key}
	if o.keys == nil {
		o.keys = map[recordID]*keyHistory{}
	}
	if o.keys[id] == nil {
		o.keys[id] = new(keyHistory)
	}
	return o.keys[id]
}

// observeCall records a call that has returned while rules were active. It returns an error if
// the call was admitted above a limit. The invariant is not checked once a key has had more
// limits than a record has snapshots.
func (o *oracle) observeCall(call *replayCall, rules map[string]ruleSpec) error {
	for _, check := range call.mergedChecks() {
		history := o.historyFor(check)
		rule := rules[check.ruleName]
		admitted := &admission{call: call, check: check, limit: rule.limitFor(check, call.endedAt), units: check.cost}
		if !slices.Contains(history.limits, admitted.limit.String()) {
			history.limits = append(history.limits, admitted.limit.String())
		}
		if call.actual.err != nil || !call.actual.decision.Allowed || call.isPeek {
			continue
		}
		if admitted.limit.algorithm == inFlight {
			admitted.units = min(admitted.units, 1)
		}
		// A call that waited across a change of limit may have been charged under the old limit.
		_, from, _ := rule.intervalAt(call.endedAt)
		hasStableLimit := !call.startedAt.Before(from) && reflect.DeepEqual(rule, call.rules[check.ruleName]) && call.startedAt.After(rule.activeSince)
		admitted.isCounted = !rule.shadow && !history.hasDuplicateSlots && admitted.limit.isLimited() && admitted.units > 0 &&
			(hasStableLimit || call.startedAt.Equal(call.endedAt))
		history.admissions = append(history.admissions, admitted)
		if admitted.isCounted && len(history.limits) <= maxSnapshots && history.exceedsLimit(admitted) {
			return fmt.Errorf("%v was admitted above the limit %v under rule %s", call.scenarioCall, admitted.limit, check.ruleName)
		}
	}
	return nil
}

// exceedsLimit reports whether latest, with the earlier admissions under the same limit,
// exceeds that limit.
func (h *keyHistory) exceedsLimit(latest *admission) bool {
	limit := latest.limit
	now := latest.call.endedAt
	sameLimit := slices.DeleteFunc(slices.Clone(h.admissions), func(admitted *admission) bool {
		return !admitted.isCounted || admitted.limit.toCore() != limit.toCore()
	})
	unitsSince := func(start time.Time) (units int64) {
		for _, admitted := range sameLimit {
			if !admitted.call.endedAt.Before(start) {
				units += admitted.units
			}
		}
		return units
	}
	switch windowStart := now.Add(time.Microsecond - limit.period); {
	case limit.isBucket():
		return h.exceedsBucket(sameLimit, limit)
	case limit.isSliding():
		return unitsSince(windowStart) > limit.count
	case limit.algorithm == fixedWindow:
		// Any interval of one period can overlap two windows. The exact window is known only
		// from the ResetAfter of a decision for this check.
		decision := latest.call.actual.decision
		if i := slices.IndexFunc(latest.call.checks, latest.check.hasSameKey); latest.call.actual.results != nil {
			decision = latest.call.actual.results[i]
		}
		describesCheck := decision.Rule == latest.check.ruleName && decision.Key == latest.check.key
		return unitsSince(windowStart) > 2*limit.count || describesCheck && unitsSince(now.Add(decision.ResetAfter-limit.period)) > limit.count
	}
	return unitsSince(limit.periodStart) > limit.count
}

// exceedsBucket reports whether any suffix of admissions has more units than the bucket admits
// in that time: its burst, plus what drains, plus what was refunded since the earliest of
// those calls arrived.
func (h *keyHistory) exceedsBucket(admissions []*admission, limit limitSpec) bool {
	last := admissions[len(admissions)-1]
	units := int64(0)
	earliestArrival := last.call.startedAt
	burst := limit.capacity()
	for _, admitted := range slices.Backward(admissions) {
		units += admitted.check.cost
		earliestArrival = minTime(earliestArrival, admitted.call.startedAt)
		if limit.algorithm == leakyBucket && admitted.call.endedAt.Equal(last.call.endedAt) {
			// A leaky bucket's burst is its last request, which may be any of those admitted at the same
			// instant.
			burst = max(burst*min(units-admitted.check.cost, 1), admitted.check.cost)
		}
		excess := units - burst
		for _, refund := range h.refunds {
			if !refund.at.Before(earliestArrival) {
				excess -= refund.units
			}
		}
		// The extra microsecond allows for time slots being rounded up.
		if big.NewRat(excess, 1).Cmp(limit.drainedIn(last.call.endedAt.Sub(admitted.call.endedAt)+time.Microsecond)) > 0 {
			return true
		}
	}
	return false
}

func (o *oracle) recordSettlement(settled settlement) {
	o.recordRefund(settled.call, settled.cost, func(admitted *admission) bool {
		return admitted.limit.algorithm != inFlight && settled.covers(admitted.check)
	})
}

func (o *oracle) recordRelease(call *scenarioCall) {
	o.recordRefund(call, 0, func(admitted *admission) bool { return admitted.limit.algorithm == inFlight })
}

// recordRefund lowers the units of the selected admissions of call to cost. Each admission is
// adjusted only once.
func (o *oracle) recordRefund(call *scenarioCall, cost int64, isSelected func(*admission) bool) {
	for _, history := range o.keys {
		for _, admitted := range history.admissions {
			if admitted.call.scenarioCall != call || admitted.isSettled || !isSelected(admitted) {
				continue
			}
			refund := max(admitted.units-cost, 0)
			admitted.units -= refund
			admitted.isSettled = true
			history.refunds = append(history.refunds, usageEntry{time.Now(), refund})
			if refund > 0 && !admitted.call.startedAt.After(history.resetAt) && (admitted.limit.algorithm == slidingWindow || !admitted.call.endedAt.Before(history.resetAt)) {
				// A store cannot distinguish charges before and after a Reset within one slice, so the refund
				// may have been applied to a later charge.
				history.excludeAdmissions()
			}
		}
	}
}

func (o *oracle) recordReset(check checkSpec, waiting []*replayCall) {
	history := o.historyFor(check)
	history.resetAt = time.Now()
	history.hasDuplicateSlots = history.hasDuplicateSlots || slices.ContainsFunc(waiting, func(call *replayCall) bool {
		return slices.ContainsFunc(call.checks, check.hasSameKey)
	})
	history.excludeAdmissions()
}

// excludeAdmissions stops counting all admissions so far toward the invariant.
func (h *keyHistory) excludeAdmissions() {
	for _, admitted := range h.admissions {
		admitted.isCounted = false
	}
}

package property_test

import (
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

// settleCall models Settle, Refund and Cancel. It changes the selected charges of call to
// cost, except those under in-flight limits.
func (m *referenceModel) settleCall(call *modelCall, cost int64, isSelected func(checkSpec) bool) {
	m.adjustCharges(call, min(cost, maxUsage), func(eval *evaluation) bool {
		return eval.limit.algorithm != inFlight && isSelected(eval.checkSpec)
	})
}

// releaseCall models Release.
func (m *referenceModel) releaseCall(call *modelCall) {
	m.adjustCharges(call, 0, func(eval *evaluation) bool { return eval.limit.algorithm == inFlight })
}

// adjustCharges changes each selected charge of call to cost, and then forgets it, so that a
// charge is adjusted only once. It uses the rule's current limit if that limit has the same
// algorithm and is not closed. Otherwise it uses the rule as it was at the time of the charge.
func (m *referenceModel) adjustCharges(call *modelCall, cost int64, isSelected func(*evaluation) bool) {
	for _, eval := range call.charges {
		if !isSelected(eval) || cost == eval.cost {
			continue
		}
		canCountCharge := func(limit limitSpec) bool { return limit.algorithm == eval.limit.algorithm && limit.capacity() > 0 }
		rule := m.rules[eval.ruleName]
		limitTime := m.now
		if !canCountCharge(rule.limitFor(eval.checkSpec, limitTime)) {
			rule = eval.rule
			if cost < eval.cost {
				limitTime = eval.readAt
			}
		}
		switch limit := rule.limitFor(eval.checkSpec, limitTime); {
		case !canCountCharge(limit):
		case cost > eval.cost:
			m.records[eval.id] = m.records[eval.id].underLimit(limit, m.now).withCharge(cost-eval.cost, limit, m.now, m.now)
		default:
			m.refundCharge(eval, eval.cost-cost, limit)
			m.refundLockout(eval, eval.cost-cost, limit, rule)
		}
	}
	call.charges = slices.DeleteFunc(call.charges, isSelected)
}

// refundCharge removes up to units of the charge that eval made.
func (m *referenceModel) refundCharge(eval *evaluation, units int64, limit limitSpec) {
	record := m.records[eval.id].underLimit(limit, m.now)
	m.records[eval.id] = record.withRefund(record.withoutCharge(units, eval, limit), eval.readAt, limit)
}

// refundLockout subtracts refunded units from a lockout that started while the charge of eval
// still counted. The lockout ends when it has no units left. See startLockout.
func (m *referenceModel) refundLockout(eval *evaluation, units int64, limit limitSpec, rule ruleSpec) {
	if rule.lockout == 0 || limit.algorithm == inFlight || eval.id.isPendingCounter {
		return
	}
	countsUntil := eval.readAt.Add(limit.period)
	switch {
	case limit.isBucket():
		countsUntil = eval.readAt.Add(limit.timeToDrain(eval.record.levelAt(limit, eval.readAt)))
	case limit.isQuota():
		countsUntil = limit.periodEnd
	}
	lockout := m.records[eval.ownerID()].underLimit(rule.lockoutLimit(), m.now)
	if lockout.used() > 0 && !lockout.entries[0].at.Before(eval.readAt) && lockout.entries[0].at.Before(countsUntil) {
		lockout = lockout.withRefund(lockout.withoutUnits(0, units).withExpiry(rule.lockoutLimit()), eval.readAt, rule.lockoutLimit())
	}
	m.records[eval.ownerID()] = lockout
}

// newPlaceholderLimit returns a limit under which Block and Usage, which have no limit of
// their own, read a record. For a quota, its period is the zero time.
func newPlaceholderLimit(algorithm algorithmKind, period time.Duration, capacity int64) limitSpec {
	limit := limitSpec{algorithm: algorithm, count: 1, period: period, bucketSize: capacity}
	if algorithm == leakyBucket {
		limit.bucketSize--
	}
	return limit
}

// blockKey models Block. As in the stores, it also rewrites the key's records under a limit:
// the rule's default limit if that has the record's algorithm and is not closed, and otherwise
// a placeholder with the shortest period.
func (m *referenceModel) blockKey(ruleName, key string, duration time.Duration) {
	owner := recordID{ruleName: ruleName, key: key}
	m.blocks[owner] = maxTime(m.blocks[owner], m.now.Add(duration))
	for _, algorithm := range scenarioAlgorithms {
		limit := m.rules[ruleName].limitFor(checkSpec{}, m.now)
		if limit.algorithm != algorithm || limit.capacity() == 0 {
			limit = newPlaceholderLimit(algorithm, time.Millisecond, ruletest.MaxCount)
		}
		id := recordID{ruleName: ruleName, key: key, algorithm: algorithm}
		m.records[id] = m.records[id].underLimit(limit, m.now)
	}
}

// readUsage models Usage: the units that a limit with the longest possible period would count.
func (m *referenceModel) readUsage(ruleName, key string) (units int64) {
	for _, algorithm := range scenarioAlgorithms {
		if rule := m.rules[ruleName]; algorithm == rule.algorithm || !rule.hasLimits() {
			units += m.records[recordID{
				ruleName: ruleName, key: key, algorithm: algorithm,
			}].underLimit(newPlaceholderLimit(algorithm, ruletest.MaxPeriod, 1), m.now).used()
		}
	}
	return units
}

// resetKey models Reset. Time slots that are assigned to waiting calls remain.
func (m *referenceModel) resetKey(ruleName, key string) {
	maps.DeleteFunc(m.records, func(id recordID, _ usageRecord) bool { return id.ruleName == ruleName && id.key == key })
	delete(m.blocks, recordID{ruleName: ruleName, key: key})
	for queueID, slots := range m.slots {
		if queueID.id.ruleName == ruleName && queueID.id.key == key {
			m.slots[queueID] = slices.DeleteFunc(slots, func(slot *timeSlot) bool { return slot.isUnassigned })
		}
	}
}

func (m *referenceModel) hasActiveLeases() bool {
	for id, record := range m.records {
		if id.algorithm == inFlight && record.used() > 0 {
			return true
		}
	}
	return false
}

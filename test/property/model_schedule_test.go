package property_test

import (
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// maxLookaheadIntervals is the number of future schedule intervals that are searched for the
// RetryAfter of a rejection.
const maxLookaheadIntervals = 12

// applyScheduleLookahead sets scheduledDelay if eval is rejected and a future limit of the
// rule's schedule determines when it will be admitted.
func (m *referenceModel) applyScheduleLookahead(eval *evaluation) {
	if eval.rule.ranges == nil || eval.customLimit.algorithm != "" || eval.reason == 0 || eval.reason == core.Blocked {
		return
	}
	eval.scheduledDelay = m.findEarliestAdmission(*eval)
	// If a later limit admits one unit but never this cost, the reason is NeverFits, not Closed.
	smallest := *eval
	smallest.cost = 1
	if eval.reason == core.Closed && eval.scheduledDelay == 0 && m.findEarliestAdmission(smallest) > 0 {
		eval.reason = core.NeverFits
	}
}

// findEarliestAdmission returns the time until a future limit of the schedule admits eval. It
// returns 0 if the current limit admits eval first, or if no limit does within
// maxLookaheadIntervals.
func (m *referenceModel) findEarliestAdmission(eval evaluation) time.Duration {
	findNextChange := func(t time.Time, limit limitSpec) time.Time {
		_, _, until := eval.rule.intervalAt(t)
		if limit.isQuota() {
			return minTime(until, limit.periodEnd)
		}
		return until
	}
	start := findNextChange(m.now, eval.limit)
	if eval.reason == core.Exceeded && m.now.Add(eval.retryAfter()).Before(start) {
		return 0
	}
	for i := 0; i < maxLookaheadIntervals && start.Before(maxTimestamp); i++ {
		limit := eval.rule.limitFor(eval.checkSpec, start)
		admissionTime := eval.admissionTimeUnder(limit, start)
		end := findNextChange(start, limit)
		if admissionTime.Before(end) {
			return admissionTime.Sub(m.now)
		}
		start = end
	}
	return 0
}

// admissionTimeUnder returns the earliest time, not before start, at which limit admits the
// check. If limit has other parameters than e.limit, the result is an estimate that uses only
// the total usage and its expiry, because that is all that a store's reply contains.
func (e *evaluation) admissionTimeUnder(limit limitSpec, start time.Time) time.Time {
	isSameLimit := limit.count == e.limit.count && limit.capacity() == e.limit.capacity() &&
		limit.periodEnd.Equal(e.limit.periodEnd) && (limit.isQuota() || limit.period == e.limit.period)
	switch {
	case !limit.isLimited():
		return start
	case max(e.cost, 1) > limit.capacity():
		return maxTimestamp
	case e.reason == core.Exceeded && (isSameLimit || limit.algorithm == inFlight && e.record.used() >= limit.capacity()):
		return maxTime(start, e.readAt.Add(e.retryAfter()))
	}
	usage := e.record.usageState
	usage.expiresAt = e.record.effectiveExpiry()
	if len(usage.entries) > 0 {
		usage.entries = []usageEntry{{usage.entries[len(usage.entries)-1].at, usage.used()}}
	}
	future := evaluation{checkSpec: e.checkSpec, limit: limit}
	return start.Add(usageRecord{usageState: usage}.underLimit(limit, start).waitTimeFor(future.maxUsageToAdmit(), limit, start))
}

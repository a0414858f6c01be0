package ruleset

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// LookAhead examines the schedule for a task that is Rejected, NeverFits or Closed under the
// plan's limit at now.
func (r *Rule) LookAhead(t *operation.Task, plan string, now micros.Time) operation.Lookahead {
	delay := r.findScheduledDelay(t, t.Cost, plan, now)
	neverFits := delay == 0 && t.Outcome == operation.Closed && t.Cost > 1 && r.findScheduledDelay(t, 1, plan, now) > 0
	return operation.Lookahead{ScheduledDelay: delay, NeverFits: neverFits}
}

// findScheduledDelay returns how long after now the usage in t.State allows the cost, under the
// limit that is active by then. It returns 0 if that is still the current limit, or if there is
// no such time within maxIntervalsScanned.
func (r *Rule) findScheduledDelay(t *operation.Task, cost int64, plan string, now micros.Time) micros.Duration {
	if t.Outcome == operation.Rejected && now.Add(t.RetryAfter()) < t.Limit.ActiveUntil {
		return 0
	}
	interval := r.findInterval(now)
	limit := t.Limit
	for n := 0; n < maxIntervalsScanned && limit.ActiveUntil != micros.MaxTimestamp; n++ {
		start := limit.ActiveUntil // the end of the interval, or of a quota's period within it
		if start >= interval.until {
			interval = r.findNextInterval(interval)
		}
		r.resolvePlanLimit(&limit, interval, plan, start)
		if admissionTime := computeAdmissionTime(t, cost, limit, start); admissionTime < limit.ActiveUntil {
			return admissionTime.Sub(now)
		}
	}
	return 0
}

// computeAdmissionTime returns the first time from start at which the usage in t.State would
// allow the cost under limit, if that limit stayed active.
func computeAdmissionTime(t *operation.Task, cost int64, limit algorithm.Limit, start micros.Time) micros.Time {
	switch {
	case limit.Algorithm == algorithm.Unlimited:
		return start
	case max(cost, 1) > limit.Capacity:
		return micros.MaxTimestamp
	case t.Outcome == operation.Rejected && (limit.HasSameParameters(&t.Limit) || limit.UsesLeases && t.State.Used >= limit.Capacity):
		return max(t.Now.Add(t.RetryAfter()), start)
	}
	record := algorithm.Record{State: limit.StripUnreportedFields(t.State)}
	record.Open(&limit, start)
	peek := operation.Task{Kind: operation.OpPeek, Limit: limit, Cost: cost}
	peek.Evaluate(&record, start)
	return start.Add(peek.RequiredWait)
}

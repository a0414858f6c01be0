package core

import (
	"cmp"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// The functions in this file write to a Decision in place. Returning one would copy it, which is a
// measurable part of a decision in memory.

const (
	// unavailableRetryAfter is the RetryAfter of a rejection that lasts until Redis returns.
	unavailableRetryAfter = time.Second
	// maxDegradedRetryAfter bounds the RetryAfter of other rejections during an outage. They are
	// estimates, and Redis may have more capacity when it returns.
	maxDegradedRetryAfter = time.Minute
)

// buildRequestDecision writes the decision of the request's most restrictive rule to d, and fills
// in req.Results.
func buildRequestDecision(tasks []operation.Task, req *Request, d *Decision) {
	if len(tasks) == 1 && !tasks[0].NonEnforcing && req.Results == nil {
		buildRuleDecision(tasks, &tasks[0], d)
		return
	}
	*d = Decision{Allowed: true, Rule: tasks[0].Counter.Rule, Key: tasks[0].Key, Limit: NoLimit, Remaining: NoLimit}
	var temporary Decision
	isDegraded := false
	for i := range req.Checks {
		ruleDecision := &temporary
		if req.Results != nil {
			ruleDecision = &req.Results[i]
		}
		usage := operation.FindByRuleAndKey(tasks, req.Checks[i].Rule, req.Checks[i].Key)
		buildRuleDecision(tasks, usage, ruleDecision)
		if ruleDecision.Shadow {
			continue
		}
		if ruleDecision.Tighter(*d) {
			*d = *ruleDecision
		}
		isDegraded = isDegraded || ruleDecision.Degraded
	}
	d.Degraded = isDegraded
}

// buildRuleDecision writes the decision of one rule to d, from its usage task and its lockout.
func buildRuleDecision(tasks []operation.Task, usage *operation.Task, d *Decision) {
	buildTaskDecision(usage, d)

	lockout := operation.FindLockout(tasks, usage)
	if lockout == nil || lockout.Outcome != operation.Rejected || d.Reason.isPermanent() {
		return
	}
	d.Degraded = d.Degraded || lockout.Degraded
	reason := LockedOut
	if d.Reason == Blocked {
		reason = Blocked
	}
	d.rejectForAtLeast(reason, lockout.RequiredWait.ToStd())
}

// buildTaskDecision writes the decision of one usage task to d.
func buildTaskDecision(t *operation.Task, d *Decision) {
	limit := &t.Limit
	*d = Decision{} // a full literal would be built in a temporary and then copied
	d.Allowed = true
	d.Degraded = t.Degraded
	d.Shadow = t.NonEnforcing
	d.Rule = t.Counter.Rule
	d.Key = t.Key
	switch {
	case t.Outcome == operation.Exempt || limit.Algorithm == algorithm.Unlimited:
		d.Limit = NoLimit
		d.Remaining = NoLimit
		// An outage affects an Unlimited limit only if a block from before it rejected the request.
		d.Degraded = t.Degraded && (t.Outcome == operation.Blocked || limit.Algorithm != algorithm.Unlimited)
	case t.Outcome == operation.Unavailable || t.Now == 0: // the usage is unknown
		d.Limit = limit.Capacity
		d.Window = limit.Window.ToStd()
	default:
		d.Limit = limit.Capacity
		d.Window = limit.Window.ToStd()
		d.Used = t.State.Used
		d.Remaining = max(limit.Capacity-t.State.Used-t.ReservedForOtherInstances, 0)
		if limit.IsLeakyBucket {
			d.Remaining = limit.CountAvailableSlots(t.State, t.MaxWait)
		}
		if t.State.Used > 0 && !limit.UsesLeases {
			d.ResetAfter = max(t.State.Expires.Sub(t.Now)-t.ElapsedWait, 0).ToStd()
		}
	}
	if t.Outcome.IsRejection() {
		d.setRejection(t)
	}
}

// setRejection sets the reason and RetryAfter for a rejected task.
func (d *Decision) setRejection(t *operation.Task) {
	switch {
	case t.Outcome == operation.Blocked:
		d.rejectForAtLeast(Blocked, t.RequiredWait.ToStd())
	case t.Outcome == operation.Unavailable:
		d.reject(Unavailable, unavailableRetryAfter)
	case t.Outcome == operation.Rejected || t.ScheduledDelay > 0:
		d.reject(Exceeded, cmp.Or(t.ScheduledDelay, t.RetryAfter()).ToStd())
	case t.Outcome == operation.NeverFits:
		d.reject(NeverFits, 0)
	case t.Outcome == operation.Closed:
		d.reject(Closed, 0)
	}
}

func (d *Decision) reject(reason Reason, retryAfter time.Duration) {
	if d.Degraded {
		retryAfter = min(retryAfter, maxDegradedRetryAfter)
	}
	d.Allowed = false
	d.Reason = reason
	d.RetryAfter = retryAfter
}

// rejectForAtLeast rejects the key for at least the given duration, even if it has available capacity.
func (d *Decision) rejectForAtLeast(reason Reason, duration time.Duration) {
	d.reject(reason, max(d.RetryAfter, duration))
	d.Remaining = 0
	d.ResetAfter = max(d.ResetAfter, d.RetryAfter)
}

package core

import (
	"context"

	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/ruleset"
)

// The most common request is a single charge in memory, under a rule that IsFastPathEligible. It
// needs none of the steps in decide that combine checks or wait, which would make it about 1.6
// times as slow. The functions in this file decide such a request. For any other request they
// charge nothing, and the caller uses decide.

// tryFastAllow is the fast path of AllowN. It reports whether it decided the request.
// l.fastPathStore must not be nil.
func (l *Limiter) tryFastAllow(ctx context.Context, ruleName, key string, cost int64, d *Decision) bool {
	rule := l.findRule(ruleName)
	if rule == nil || !rule.IsFastPathEligible {
		return false
	}
	var tasks [1]operation.Task
	rule.ResolveDefaultLimit(&tasks[0].Limit)
	return l.tryFastPath(ctx, rule, &tasks, key, cost, d)
}

// tryFastRequest is the fast path of Take and Reserve. If it decided the request, it returns the
// rule and leaves the executed task in tasks. Otherwise it returns nil.
func (l *Limiter) tryFastRequest(ctx context.Context, tasks *[1]operation.Task, req *Request, d *Decision) *ruleset.Rule {
	if l.fastPathStore == nil || len(req.Checks) != 1 || req.MaxWait != 0 || req.Results != nil {
		return nil
	}
	check := &req.Checks[0]
	rule := l.findRule(check.Rule)
	if rule == nil || !rule.IsFastPathEligible || check.validate(rule) != nil {
		return nil
	}
	limit := &tasks[0].Limit
	rule.ResolveLimit(limit, &check.Limit.spec, req.getPlan(check), 0)
	if limit.Algorithm != rule.Algorithm || req.Pace && limit.IsLeakyBucket {
		return nil // the limit is Unlimited, or the request may have to wait
	}
	isDecided := l.tryFastPath(ctx, rule, tasks, check.Key, check.getCost(), d)
	if !isDecided {
		return nil
	}
	if req.DecidedAt != nil {
		*req.DecidedAt = l.clock.ToWallTime(tasks[0].Now)
	}
	return rule
}

// tryFastPath completes an OpConsume of which only the limit is set, executes it and writes the
// decision to d. It reports false if decide must handle the request.
func (l *Limiter) tryFastPath(ctx context.Context, rule *ruleset.Rule, tasks *[1]operation.Task, key string, cost int64, d *Decision) bool {
	t := &tasks[0]
	if cost <= 0 || cost > t.Limit.Capacity || ctx.Err() != nil {
		return false
	}
	t.Counter = rule.Counter(rule.Algorithm)
	t.Key = key
	t.ID = t.Counter.Namespace.ID(key)
	t.Cost = cost
	l.fastPathStore.Execute(tasks[:])
	buildTaskDecision(t, d)
	if l.hasObservers() {
		l.notifyDecision(d)
	}
	return true
}

package core

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/ruleset"
	"github.com/ratelimit/ratelimit/core/internal/wait"
)

// A mode says what the caller does with a decision.
type mode uint8

const (
	modeTake    mode = iota // charge the request
	modePeek                // charge nothing
	modeReserve             // charge the request, and keep the charges for a Reservation
)

const (
	// inlineTaskCount is the number of tasks that a request can have without an allocation.
	inlineTaskCount = 4
	// maxStaleRetries bounds the consecutive rebuilds of a request because its limit was not
	// active by the store's clock. One retry is enough unless that clock jumps back and forth.
	maxStaleRetries = 8
)

var errClockJumps = fmt.Errorf("ratelimit: the store's clock crossed a scheduled limit change more than %d times in a row", maxStaleRetries)

// decide is the pipeline of every request that does not take the fast path. It writes the decision
// to d. It returns the executed tasks, which use buffer if they fit, and the rules that they were
// built from.
func (l *Limiter) decide(ctx context.Context, buffer []operation.Task, req *Request, m mode, d *Decision) ([]operation.Task, *ruleSet, error) {
	if err := cmp.Or(ctx.Err(), req.validate()); err != nil {
		return nil, nil, err
	}
	waitRequest := l.waiters.NewRequest()
	tasks, rules, err := l.buildAndExecute(ctx, buffer, req, m, &waitRequest)
	waitRequest.Close(ctx, tasks)
	if err != nil {
		return nil, nil, err
	}
	if operation.HasRejection(tasks) {
		if len(tasks) > 1 { // a lockout is a second task
			l.startLockouts(ctx, tasks)
		}
		for i := range tasks {
			tasks[i].ApplyLookahead(l.lookAhead(&tasks[i], req))
		}
	}

	buildRequestDecision(tasks, req, d)
	d.Waited = waitRequest.Waited()
	if req.DecidedAt != nil {
		*req.DecidedAt = l.getDecisionTime(&tasks[0], &waitRequest)
	}
	if m != modePeek {
		l.reportDecisions(tasks, d)
	}
	return tasks, rules, nil
}

// decideOne is decide for a request with one check.
func (l *Limiter) decideOne(ctx context.Context, check Check, m mode, d *Decision) error {
	var buffer [2]operation.Task // the usage and the lockout
	_, _, err := l.decide(ctx, buffer[:0], &Request{Checks: []Check{check}}, m, d)
	return err
}

// buildAndExecute builds the request's tasks and executes them. It repeats both after each sleep of
// a waiting request, and whenever a task is stale: the store's clock decides which limit is active,
// so that all instances change limits at the same instant.
func (l *Limiter) buildAndExecute(ctx context.Context, buffer []operation.Task, req *Request, m mode, waitRequest *wait.Request) (tasks []operation.Task, rules *ruleSet, err error) {
	var storeNow micros.Time
	staleCount := 0
	for needsRebuild := true; needsRebuild && err == nil; {
		rules = l.rules.Load()
		tasks, err = l.buildTasks(buffer, rules, req, m, storeNow)
		if err != nil {
			break
		}
		if waitRequest.IsRegistered() || mayWait(tasks, req) {
			needsRebuild, err = waitRequest.Step(ctx, tasks, wait.Options{
				MaxWait: req.MaxWait, OnWait: req.OnWait,
				FindScheduledDelay: func(t operation.Task) micros.Duration { return l.lookAhead(&t, req).ScheduledDelay },
			})
		} else {
			needsRebuild = false
			err = l.executor.ExecuteRequest(ctx, tasks)
		}

		storeNow = operation.FindStoreTimeIfStale(tasks)
		if storeNow == 0 {
			staleCount = 0
			continue
		}
		needsRebuild = true
		staleCount++
		if staleCount > maxStaleRetries {
			err = errClockJumps
		}
	}
	return tasks, rules, err
}

func mayWait(tasks []operation.Task, req *Request) bool {
	for i := 0; req.Pace && i < len(tasks); i++ {
		if tasks[i].Limit.IsLeakyBucket {
			return true
		}
	}
	return req.MaxWait > 0
}

// buildTasks appends to the empty slice tasks one task for each distinct rule and key of the
// request, and one more for each lockout. The limits are those that are active at now, or at the
// current time if now is 0.
func (l *Limiter) buildTasks(tasks []operation.Task, rules *ruleSet, req *Request, m mode, now micros.Time) ([]operation.Task, error) {
	for i := range req.Checks {
		check := &req.Checks[i]
		rule := rules.Find(check.Rule)
		if rule == nil {
			return nil, newUnknownRuleError(check.Rule)
		}
		if err := check.validate(rule); err != nil {
			return nil, err
		}
		if operation.FindByRuleAndKey(tasks, rule.Name, check.Key) != nil {
			continue // the earlier check's task includes this cost
		}
		if now == 0 && (rule.DependsOnDate || check.Limit.spec.Zone != nil) {
			now = l.clock.CalendarNow()
		}

		tasks = append(tasks, operation.Task{})
		t := &tasks[len(tasks)-1]
		buildOperation(&t.Operation, rule, req, i, m, now)
		if m == modeTake && (t.Limit.UsesLeases || rule.Algorithm == algorithm.InFlight) {
			return nil, ErrNeedsReserve
		}
		switch {
		case t.Limit.Algorithm != algorithm.Unlimited:
			t.DecideFromLimit()
		case !l.store.mayHaveBlocks(rule):
			t.MarkExempt()
		}
		if t.Counter.Lockouts != nil {
			tasks = append(tasks, rule.Lockouts.NewSiblingTask(operation.OpPeek, &t.Operation, rule.Lockouts.LockoutLimit, 1))
		}
	}
	return tasks, nil
}

// buildOperation fills in the empty operation op for req.Checks[index]. It works in place, because
// copying an Operation is a measurable part of a decision in memory.
func buildOperation(op *operation.Operation, rule *ruleset.Rule, req *Request, index int, m mode, now micros.Time) {
	check := &req.Checks[index]
	rule.ResolveLimit(&op.Limit, &check.Limit.spec, req.getPlan(check), now)
	op.Counter = rule.Counter(op.Limit.Algorithm)
	op.Key = check.Key
	op.ID = op.Counter.Namespace.ID(check.Key)
	op.CheckIndex = uint8(index)
	op.NonEnforcing = rule.Shadow
	op.Cost = req.sumCosts(index)
	if op.Limit.UsesLeases {
		op.Cost = min(op.Cost, 1) // a request occupies one concurrency slot
	}
	switch {
	case op.Limit.Algorithm == algorithm.Unlimited:
		op.Kind = operation.OpRead // only a block can reject it
	case m == modePeek || op.Cost == 0 && op.Limit.UsesLeases:
		op.Kind = operation.OpPeek
	default:
		op.Kind = operation.OpConsume
	}
}

// lookAhead returns what the rule's schedule means for one of the request's tasks, if its limit
// rejected it.
func (l *Limiter) lookAhead(t *operation.Task, req *Request) operation.Lookahead {
	isRejectedByLimit := t.Outcome == operation.Rejected || t.Outcome == operation.NeverFits || t.Outcome == operation.Closed
	if !isRejectedByLimit || !t.Limit.HasActiveRange() {
		return operation.Lookahead{}
	}
	check := &req.Checks[t.CheckIndex]
	rule := l.findRule(t.Counter.Rule)
	if rule == nil || !rule.HasSchedule() || check.Limit.spec.IsSet() {
		return operation.Lookahead{}
	}
	now := t.Now
	if now == 0 {
		now = l.clock.Now() // a Closed task is not executed
	}
	return rule.LookAhead(t, req.getPlan(check), now)
}

// getDecisionTime returns the value for Request.DecidedAt. It avoids reading the clock if the
// memory store has just done so for task t.
func (l *Limiter) getDecisionTime(t *operation.Task, waitRequest *wait.Request) time.Time {
	if l.executor.IsRemote() || t.Now == 0 || waitRequest.IsRegistered() {
		return time.Now()
	}
	return l.clock.ToWallTime(t.Now)
}

// adjust executes refunds, forced charges, releases, resets or blocks. It returns [ErrUnavailable] if
// Redis did not confirm one of them, other than a change to a lockout.
func (l *Limiter) adjust(ctx context.Context, tasks []operation.Task) error {
	err := l.waiters.ExecuteAdjustments(ctx, tasks)
	if err != nil {
		return err
	}
	for i := range tasks {
		if t := &tasks[i]; t.Delivery.Failed() && !t.IsLockout() {
			return l.newUnavailableError(t.Counter.Rule)
		}
	}
	return nil
}

package core

import (
	"context"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/ruleset"
)

// A charge is what a Reservation keeps of an allowed task, in order to correct it later.
type charge struct {
	rule           *ruleset.Rule
	algorithm      *algorithm.Algorithm
	key, plan      string
	customLimit    ruleset.LimitSpec
	cost           int64
	receipt        algorithm.Receipt
	rollbackKind   operation.Kind
	chargedLocally bool
}

// inlineChargeCount is the number of charges that can be settled without an allocation.
const inlineChargeCount = 2

// record fills in c from the allowed task t, which was built from req under rule.
func (c *charge) record(t *operation.Task, rule *ruleset.Rule, req *Request) {
	check := &req.Checks[t.CheckIndex]
	c.plan = check.Plan
	if c.plan == "" {
		c.plan = strings.Clone(req.Plan) // keeping req.Plan itself would make req.Checks escape to the heap
	}
	c.customLimit = check.Limit.spec
	c.rule = rule
	c.algorithm = t.Limit.Algorithm
	c.key = t.Key
	c.cost = t.Cost
	c.receipt = t.ChargeReceipt()
	c.rollbackKind = t.RollbackKind()
	c.chargedLocally = t.Degraded
}

func (c charge) isLease() bool { return c.rollbackKind == operation.OpReleaseLease }

// counter returns the counter that c was charged to.
func (c *charge) counter() *operation.Counter { return c.rule.Counter(c.algorithm) }

// settle corrects each of the charges to actualCost. It may overwrite charges.
func (l *Limiter) settle(ctx context.Context, charges []charge, actualCost int64) error {
	if len(charges) == 0 {
		return nil
	}
	ctx = l.executor.Detach(ctx) // the work has been done, so it is accounted for even if ctx is canceled
	var buffer [inlineChargeCount]operation.Task
	var storeNow micros.Time
	for range maxStaleRetries + 1 {
		tasks := buffer[:0]
		for i := range charges {
			tasks = l.appendCorrection(tasks, &charges[i], uint8(i), actualCost, storeNow)
		}
		err := l.adjust(ctx, tasks)
		storeNow = operation.FindStoreTimeIfStale(tasks)
		if storeNow == 0 {
			return err
		}
		// An additional charge goes to the limit that is active by the store's clock.
		staleCharges := charges[:0]
		for i := range tasks {
			if tasks[i].Outcome == operation.Stale {
				staleCharges = append(staleCharges, charges[tasks[i].CheckIndex])
			}
		}
		charges = staleCharges
	}
	return errClockJumps
}

// appendCorrection appends the tasks that correct charges[index], which is c, to actualCost as of
// now, or as of the current time if now is 0.
//
// The correction uses the rule's current limit if that can still count the charge. The key's usage
// has been migrated to that limit, so a refund under the old one would not reduce it.
func (l *Limiter) appendCorrection(tasks []operation.Task, c *charge, index uint8, actualCost int64, now micros.Time) []operation.Task {
	if actualCost == c.cost {
		return tasks
	}
	currentRule := l.findRule(c.rule.Name)
	limit, ok := l.resolveChargeLimit(c, currentRule, now)
	switch {
	case ok:
		c.rule = currentRule
	case actualCost < c.cost:
		limit, ok = l.resolveChargeLimit(c, c.rule, c.receipt.At)
	default:
		limit, ok = l.resolveChargeLimit(c, c.rule, now)
	}
	if !ok {
		return tasks
	}
	if actualCost > c.cost {
		additionalCharge := c.counter().NewTask(operation.OpForceCharge, c.key, limit, actualCost-c.cost)
		additionalCharge.CheckIndex = index
		return append(tasks, additionalCharge)
	}
	refund := c.counter().NewTask(c.rollbackKind, c.key, limit, c.cost-actualCost)
	refund.Receipt = c.receipt
	refund.ChargedLocally = c.chargedLocally
	return operation.AppendRollback(tasks, &refund.Operation)
}

// resolveChargeLimit returns the limit for c's plan or custom limit under rule, at the given time
// or at the current time if that is 0. ok is false if rule is nil or the limit cannot count c.
func (l *Limiter) resolveChargeLimit(c *charge, rule *ruleset.Rule, at micros.Time) (limit algorithm.Limit, ok bool) {
	if rule == nil {
		return limit, false
	}
	if at == 0 && (rule.DependsOnDate || c.algorithm.IsQuota) {
		at = l.clock.CalendarNow()
	}
	rule.ResolveLimit(&limit, &c.customLimit, c.plan, at)
	return limit, limit.Algorithm == c.algorithm && limit.Capacity > 0
}

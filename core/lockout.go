package core

import (
	"context"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// startLockouts starts a lockout for each rule with a Lockout whose limit the request exceeded, and
// updates the request's lockout tasks.
//
// This is a second execution, so a refund can arrive between the rejection and the start of the
// lockout, and find no lockout to end. The second execution therefore reads the usage again, and
// any units that were refunded in between are then refunded from the lockout as well.
func (l *Limiter) startLockouts(ctx context.Context, tasks []operation.Task) {
	var exceededIndexes []int
	var startAndReadTasks []operation.Task // two for each of exceededIndexes: the start, and the second read
	for i := range tasks {
		if usage := &tasks[i]; operation.TriggersLockout(tasks, usage) {
			exceededIndexes = append(exceededIndexes, i)
			startAndReadTasks = appendLockoutStart(startAndReadTasks, usage, operation.FindLockout(tasks, usage))
		}
	}
	if startAndReadTasks == nil {
		return
	}
	ctx = l.executor.Detach(ctx)                   // a client must not escape a lockout by disconnecting
	_ = l.executor.Execute(ctx, startAndReadTasks) // a detached context never ends

	var refunds []operation.Task
	for n, i := range exceededIndexes {
		usage := &tasks[i]
		lockout := operation.FindLockout(tasks, usage)
		start := &startAndReadTasks[2*n]
		if !start.Charged { // another request started the lockout first
			lockout.Result = start.Result
			continue
		}
		refundedUnits := countRefundedUnits(usage, &startAndReadTasks[2*n+1])
		if refundedUnits > 0 {
			refund := start.BuildRollback()
			refund.Cost = refundedUnits
			refund.Receipt = algorithm.NewLockoutReceipt(start.Now, micros.MaxTimestamp)
			refunds = append(refunds, operation.Task{Operation: refund})
		}
		if refundedUnits < start.Cost {
			lockout.RejectForNewLockout(start)
		}
	}
	_ = l.adjust(ctx, refunds) // if Redis is failing, the store writes them back later
}

// appendLockoutStart appends the task that starts the lockout, and one that reads the usage again.
// The lockout is charged the units by which the request exceeded the limit, so that refunding that
// many units ends it.
func appendLockoutStart(tasks []operation.Task, usage, lockout *operation.Task) []operation.Task {
	start := lockout.WithKind(operation.OpConsume)
	start.Cost = countExcessUnits(usage)
	start.NonEnforcing = true // so that each rule's lockout starts independently of the others

	read := usage.WithKind(operation.OpRead)
	read.NonEnforcing = true
	read.Limit.ActiveFrom = 0 // so that it cannot be stale
	read.Limit.ActiveUntil = micros.MaxTimestamp

	route := operation.RouteStore
	if usage.Degraded {
		route = operation.RouteFallback // the request must not wait for a second Redis timeout
	}
	return append(tasks, operation.Task{Operation: start, Route: route}, operation.Task{Operation: read, Route: route})
}

// countExcessUnits returns by how many units the usage was too high for a rejected task.
func countExcessUnits(usage *operation.Task) int64 {
	maxUsage := usage.MaxUsageToAdmit()
	if usage.Limit.IsLeakyBucket && usage.CanReserveSlot() {
		maxUsage = usage.MaxUsageToQueue()
	}
	return max(usage.State.Used-maxUsage, 1)
}

// countRefundedUnits returns by how much the usage fell between a rejection and a later read. It
// returns 0 if the two are not comparable, or if the usage could have expired in between.
func countRefundedUnits(rejection, read *operation.Task) int64 {
	if read.Outcome != operation.Allowed || read.Degraded != rejection.Degraded || read.Now >= rejection.Now.Add(rejection.RetryAfter()) {
		return 0
	}
	return max(rejection.State.Used-read.State.Used, 0)
}

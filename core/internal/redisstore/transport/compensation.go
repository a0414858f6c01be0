package transport

import "github.com/ratelimit/ratelimit/core/internal/operation"

// Redis can execute a task whose caller never receives the result. This file builds the
// adjustments that compensate for that, in each of the three cases.

// compensateCanceled handles a request whose context has ended while calls were unfinished. It
// withdraws those that are still queued. Once the others have finished, it rolls back the request's
// charges, and repeats the adjustments that were not executed. It takes ownership of tasks.
func (c *Conn) compensateCanceled(tasks []operation.Task, calls []*batchCall) {
	var sentCalls []*batchCall
	for _, call := range calls {
		if !call.Value.server.batcher.Withdraw(call) {
			sentCalls = append(sentCalls, call)
		}
	}
	go func() {
		for _, call := range sentCalls {
			c.collectResults(tasks, call, <-call.Done())
		}
		var adjustments []operation.Task
		for i := range tasks {
			if t := &tasks[i]; t.Kind.IsAdjustment() && wasNotExecuted(t) {
				adjustments = append(adjustments, operation.Task{Operation: t.Operation})
			}
		}
		c.config.Listener.Compensate(append(adjustments, operation.BuildRollbackTasks(tasks)...))
	}()
}

// compensateLateBatch handles calls that finished after their timeout. Their callers received the
// Delivery Unconfirmed, so the failure policies have decided those requests already.
func (c *Conn) compensateLateBatch(calls []*batchCall) {
	var adjustments []operation.Task
	for _, call := range calls {
		tasks := call.Value.tasks
		adjustments = append(adjustments, operation.BuildRollbackTasks(tasks)...)
		for i := range tasks {
			switch t := &tasks[i]; {
			case t.Kind == operation.OpForceCharge && t.Outcome == operation.Applied && !followsIdempotencyKey(tasks, i):
				// The fallback has queued this charge for write-back, so it would count twice.
				adjustments = append(adjustments, operation.Task{Operation: t.BuildRollback()})
			case (t.Kind == operation.OpRefund || t.Kind == operation.OpReleaseLease) && wasNotExecuted(t):
				// An Unconfirmed refund is not repeated, but this one is now known to be Unsent. The task
				// is not pending, so it goes to the write-back queue without another attempt.
				adjustments = append(adjustments, operation.Task{Operation: t.Operation, Delivery: operation.Unsent})
			}
		}
	}
	c.config.Listener.Compensate(adjustments)
}

// compensateLostReply releases the concurrency slots that a script call may have taken before its
// reply was lost. Releasing a lease that does not exist has no effect. Other charges cannot be
// reversed, because it is unknown whether they were made.
func (c *Conn) compensateLostReply(script *scriptCall) {
	var releases []operation.Task
	for _, request := range script.requests {
		for i := range request.tasks {
			if t := &request.tasks[i]; t.Kind == operation.OpConsume && t.Limit.UsesLeases && t.Delivery == operation.Unconfirmed {
				releases = append(releases, operation.Task{Operation: t.BuildRollback()})
			}
		}
	}
	c.config.Listener.Compensate(releases)
}

// wasNotExecuted reports whether a task was meant for Redis, and Redis certainly did not execute it.
func wasNotExecuted(t *operation.Task) bool { return t.IsPending() || t.Delivery == operation.Unsent }

// followsIdempotencyKey reports whether tasks[index] is a charge that is safe to send twice.
func followsIdempotencyKey(tasks []operation.Task, index int) bool {
	return index > 0 && tasks[index-1].Kind == operation.OpSetIdempotencyKey
}

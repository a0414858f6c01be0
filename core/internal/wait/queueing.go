package wait

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// maxDegradedSleep bounds the sleep of a queue's head after a rejection that was decided without
// Redis. Redis may return and have more capacity than the fallback estimated.
const maxDegradedSleep = micros.Second

// waitInQueue implements the queueing state. It sleeps in the queue of the key that rejects the
// request for longest. If the request cannot be admitted in time, or cannot join the queue, its
// rejection is final.
func (r *Request) waitInQueue(ctx context.Context, tasks []operation.Task, slotBucket *operation.Task, options Options) (state, error) {
	bottleneck, delay := r.findBottleneck(tasks, slotBucket, options.FindScheduledDelay)
	if bottleneck == nil || !r.hasWaitedInQueue && r.registry.getStatus(bottleneck).isFull {
		return finished, nil
	}
	waiter := r.ensureWaiter()
	rejectedAt := time.Now()
	r.notifyWaitStart(options.OnWait) // before enqueue, so that a slow OnWait cannot stall the queue

	sleepTime := r.maxWaitFor(bottleneck)
	switch r.registry.enqueue(waiter, bottleneck) {
	case notQueued:
		return finished, nil
	case atHead:
		sleepTime = min(sleepTime, delay)
		if bottleneck.Degraded {
			sleepTime = min(sleepTime, maxDegradedSleep)
		}
	case behindHead:
	}
	err := r.sleepUntil(ctx, rejectedAt.Add(sleepTime.ToStd()))
	if err != nil {
		return finished, err
	}
	r.hasWaitedInQueue = true
	wasEvicted := r.registry.markRetrying(waiter)
	if wasEvicted {
		return finished, nil
	}
	return attempting, nil
}

// findBottleneck returns the rejected task that needs the longest delay, and that delay. It
// returns nil if waiting cannot end one of the rejections in time.
func (r *Request) findBottleneck(tasks []operation.Task, slotBucket *operation.Task, findScheduledDelay func(operation.Task) micros.Duration) (bottleneck *operation.Task, longestDelay micros.Duration) {
	for i := range tasks {
		t := &tasks[i]
		if !t.RejectsRequest() {
			continue
		}
		// A leaky bucket's queue is in the store. If the store rejected the slot bucket's task,
		// that queue is full or its next slot is too late.
		isRejectedByStoreQueue := t == slotBucket && t.Limit.IsLeakyBucket && !t.Estimated
		if t.Outcome != operation.Rejected || t.IsLockout() || isRejectedByStoreQueue {
			return nil, 0
		}
		delay := t.RequiredWait
		if scheduledDelay := findScheduledDelay(*t); scheduledDelay > 0 {
			delay = min(delay, scheduledDelay)
		}
		if !r.fitsWithinMaxWait(t, delay) {
			return nil, 0
		}
		if bottleneck == nil || delay > longestDelay {
			bottleneck = t
			longestDelay = delay
		}
	}
	return bottleneck, longestDelay
}

// fitsWithinMaxWait reports whether a rejected task, whose key has capacity for it after delay, can
// be allowed within the request's remaining wait. For a new request it includes the requests that
// are queued ahead, so that a request that cannot be admitted in time is rejected without waiting.
func (r *Request) fitsWithinMaxWait(t *operation.Task, delay micros.Duration) bool {
	maxWait := r.maxWaitFor(t)
	limit := &t.Limit
	var queuedUnits int64
	if !r.hasWaitedInQueue {
		queuedUnits = r.registry.getStatus(t).queuedUnits
	}
	stateAfterQueue := t.State
	stateAfterQueue.Used += queuedUnits
	switch {
	case limit.UsesLeases:
		return maxWait > 0 // a concurrency slot can be released at any moment
	case delay > maxWait || limit.IsLeakyBucket && stateAfterQueue.Used > t.MaxUsageToQueue():
		return false
	case queuedUnits == 0:
		return true
	case delay < t.RequiredWait:
		return true // the schedule changes the limit, so the current one predicts nothing
	case limit.IsBucket:
		return limit.DrainTime(stateAfterQueue, t.MaxUsageToAdmit()) <= maxWait
	}
	// After t.RequiredWait, each window admits Capacity units of the queue.
	availableUnits := max(limit.Capacity-t.State.Used, 0)
	extraWindows := (queuedUnits + t.Cost - availableUnits - 1) / limit.Capacity
	return extraWindows <= int64((maxWait-t.RequiredWait)/limit.Window)
}

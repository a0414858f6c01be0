package wait

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// A state is what a Request does next.
type state uint8

const (
	attempting   state = iota // execute the tasks, or reserve a time slot
	queueing                  // sleep in the queue of a key that rejected the request
	awaitingSlot              // sleep until the reserved slot is due
	claimingSlot              // charge the other rules, now that the slot is due
	finished                  // the tasks have their final results
)

// Options are the caller's settings for one request.
type Options struct {
	// MaxWait bounds the total wait. If it is 0, the request waits only for a leaky bucket,
	// for as long as its context allows.
	MaxWait time.Duration
	// OnWait, if not nil, is called once, before the request first sleeps.
	OnWait func()
	// FindScheduledDelay returns Result.ScheduledDelay for a rejected task.
	FindScheduledDelay func(operation.Task) micros.Duration
}

// A Request is the waiting state of one request. It must be used by one goroutine.
//
// The tasks and the options are passed to each method instead of being stored here. Storing them
// would move them to the heap, even for requests that never wait.
type Request struct {
	registry *Registry
	state    state
	waiter   *waiter // nil until the request first needs a queue or a slot
	// wakeCount is the registry's from just before the latest attempt; see waiter.wakeCount.
	wakeCount     uint64
	waitStartedAt time.Time // zero until the request first sleeps
	// How much longer the request may wait for a leaky bucket, and for any other rule.
	remainingLeakyBucketWait, remainingWait micros.Duration
	// hasWaitedInQueue means that the request has waited in a queue, so its attempts are no longer
	// ordered behind the requests in that queue.
	hasWaitedInQueue bool
	// lackedConcurrencySlot means that an InFlight rule rejected the request when its time slot
	// was due. It then queues for that rule before it reserves another time slot.
	lackedConcurrencySlot bool
	// reservation is set in the states awaitingSlot and claimingSlot. If claimSlot returns an
	// error, it stays set until Close.
	reservation slotReservation
}

// NewRequest returns the state of a request that has not been attempted yet.
func (reg *Registry) NewRequest() Request { return Request{registry: reg} }

// Step runs the state machine on newly built tasks, until the request has slept once or has
// finished. After a sleep it returns needsRebuild, because rules and schedules may have changed;
// the caller must then build the tasks again and call Step again. It must do the same if a task
// is Stale. Otherwise the tasks have their final results, and the caller must call Close.
func (r *Request) Step(ctx context.Context, tasks []operation.Task, options Options) (needsRebuild bool, err error) {
	r.updateRemainingWait(ctx, options.MaxWait)
	r.wakeCount = r.registry.loadWakeCount()
	slotBucket := selectSlotBucket(tasks)
	for i := range tasks {
		// A shadow bucket reserves the slots that it would if it were enforced. No request waits for them.
		if t := &tasks[i]; t.NonEnforcing && t.Limit.IsBucket {
			r.permitSlotReservation(t)
		}
	}
	for {
		switch r.state {
		case attempting:
			r.state, err = r.attempt(ctx, tasks, slotBucket)
		case queueing:
			r.state, err = r.waitInQueue(ctx, tasks, slotBucket, options)
		case awaitingSlot:
			r.state, err = r.awaitSlot(ctx, slotBucket, options.OnWait)
		case claimingSlot:
			r.state, err = r.claimSlot(ctx, tasks)
		}
		switch r.state {
		case attempting, claimingSlot:
			return true, err
		case finished:
			return false, err
		}
	}
}

// selectNextState returns the state that follows an execution of the tasks that reserved no slot.
func selectNextState(tasks []operation.Task, err error) (state, error) {
	switch {
	case operation.FindStoreTimeIfStale(tasks) != 0:
		return attempting, err
	case err != nil || operation.IsAdmitted(tasks):
		return finished, err
	}
	return queueing, nil
}

// IsRegistered reports whether the request has needed a queue or a time slot.
func (r *Request) IsRegistered() bool { return r.waiter != nil }

// Waited returns the time since the request first slept, or 0 if it never did.
func (r *Request) Waited() time.Duration {
	if r.waitStartedAt.IsZero() {
		return 0
	}
	return time.Since(r.waitStartedAt)
}

// Close removes the request from its queue, and rolls back a reservation that it has not used.
// tasks are those of the last Step, or nil if they could not be built.
func (r *Request) Close(ctx context.Context, tasks []operation.Task) {
	if r.IsRegistered() {
		r.rollBackReservation(ctx)
		r.registry.remove(r.waiter, tasks)
	}
}

func (r *Request) updateRemainingWait(ctx context.Context, maxWait time.Duration) {
	remaining := micros.MaxDuration - 1 // DrainTime saturates at MaxDuration, and such a slot must be rejected
	if deadline, ok := ctx.Deadline(); ok {
		remaining = min(remaining, micros.FromDuration(time.Until(deadline)-time.Nanosecond))
	}
	if maxWait == 0 {
		r.remainingLeakyBucketWait = max(remaining, 0)
		r.remainingWait = 0
		return
	}
	r.remainingWait = max(min(remaining, micros.FromDuration(maxWait-r.Waited())), 0)
	r.remainingLeakyBucketWait = r.remainingWait
}

// maxWaitFor returns how much longer the request may wait for the task's rule.
func (r *Request) maxWaitFor(t *operation.Task) micros.Duration {
	if t.Limit.IsLeakyBucket {
		return r.remainingLeakyBucketWait
	}
	return r.remainingWait
}

// permitSlotReservation lets a bucket's task reserve a time slot within the request's remaining
// wait. It completes the operation in place, because a copy would slow down every Wait.
func (r *Request) permitSlotReservation(bucket *operation.Task) {
	bucket.MaxWait = r.maxWaitFor(bucket)
}

func (r *Request) ensureWaiter() *waiter {
	if r.waiter == nil {
		r.waiter = r.registry.newWaiter(r.wakeCount)
	}
	return r.waiter
}

// notifyWaitStart starts the clock for Waited and calls onWait, unless it has done so before.
func (r *Request) notifyWaitStart(onWait func()) {
	if !r.waitStartedAt.IsZero() {
		return
	}
	r.waitStartedAt = time.Now()
	if onWait != nil {
		onWait()
	}
}

// sleepUntil returns at the deadline, when the waiter is signaled, or when ctx ends.
func (r *Request) sleepUntil(ctx context.Context, deadline time.Time) error {
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-r.waiter.signaled:
	case <-timer.C:
	}
	return ctx.Err()
}

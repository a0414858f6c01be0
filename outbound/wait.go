package outbound

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// blockPollInterval is how often a waiting call checks whether its key's block was
// removed or extended.
const blockPollInterval = 5 * time.Second

// waitForAdmission delays a call until the limiter allows it. The limiter queues a
// request for a rule's limit but rejects a blocked key immediately, so this function
// waits for the block and retries. The reservation is nil unless the call holds a
// concurrency slot.
func (t *Transport) waitForAdmission(ctx context.Context, req core.Request) (*core.Reservation, error) {
	budget := newWaitBudget(ctx, t.config.MaxWait)
	wasBlocked := false
	req.Results = make([]core.Decision, len(req.Checks))
	for {
		req.MaxWait = max(budget.remaining(), 0)
		reservation, decision, err := t.takeOrReserve(ctx, req)
		if err != nil || decision.Allowed {
			return reservation, err
		}
		blockedIndex := slices.IndexFunc(req.Results, func(result core.Decision) bool { return result.Reason == core.Blocked && !result.Shadow })
		switch {
		case decision.RetryAfter == 0 || decision.RetryAfter > budget.remaining():
			// The call can never be allowed, or not within the budget.
			return nil, &RefusedError{Decision: decision}
		case blockedIndex >= 0:
			wasBlocked = true
			err = t.waitForBlockExpiry(ctx, req.Results[blockedIndex], req.Plan, budget)
		case wasBlocked && decision.Reason == core.Exceeded:
			// More calls waited for the block than fit in the rule's queue. Jitter spreads
			// their retries, and is at most half a window so that they retry before the
			// queue has drained.
			maxJitter := max(min(decision.Window, budget.remaining()-decision.RetryAfter)/2, 1)
			err = sleepOrCancel(ctx, decision.RetryAfter+rand.N(maxJitter).Truncate(time.Microsecond))
		default:
			return nil, &RefusedError{Decision: decision}
		}
		if err != nil {
			return nil, err
		}
	}
}

// takeOrReserve submits req with Take, or with Reserve if a rule has an InFlight limit.
func (t *Transport) takeOrReserve(ctx context.Context, req core.Request) (*core.Reservation, core.Decision, error) {
	decision, err := t.limiter.Take(ctx, req)
	if !errors.Is(err, core.ErrNeedsReserve) {
		return nil, decision, err
	}
	reservation, err := t.limiter.Reserve(ctx, req)
	if err != nil {
		return nil, decision, err
	}
	return reservation, reservation.Decision, nil
}

// waitForBlockExpiry sleeps until the block in decision expires, is removed, or is
// extended beyond budget.
func (t *Transport) waitForBlockExpiry(ctx context.Context, decision core.Decision, plan string, budget waitBudget) error {
	for decision.Reason == core.Blocked && decision.RetryAfter <= budget.remaining() {
		if decision.RetryAfter <= blockPollInterval {
			return sleepOrCancel(ctx, decision.RetryAfter)
		}
		err := sleepOrCancel(ctx, blockPollInterval)
		if err != nil {
			return err
		}
		decision, err = t.limiter.PeekPlan(ctx, decision.Rule, decision.Key, plan)
		if err != nil {
			return err
		}
	}
	return nil
}

// A waitBudget is the total time that one call may wait, over all of its attempts.
type waitBudget struct {
	start   time.Time
	maxWait time.Duration
}

// newWaitBudget returns a budget that ends after maxWait, or just before the deadline of
// ctx if that is earlier.
func newWaitBudget(ctx context.Context, maxWait time.Duration) waitBudget {
	start := time.Now()
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
		maxWait = min(maxWait, deadline.Sub(start)-time.Nanosecond)
	}
	return waitBudget{start: start, maxWait: maxWait}
}

// remaining is negative after the budget has ended.
func (b waitBudget) remaining() time.Duration { return b.maxWait - time.Since(b.start) }

// sleepOrCancel sleeps for duration, or returns the error of ctx if ctx ends first.
func sleepOrCancel(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}

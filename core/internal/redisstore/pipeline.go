package redisstore

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/transport"
)

// Execute executes the pending tasks, of which the adjustments must come first. It returns an error
// only if ctx ends. If Redis fails, a task of a request gets a Degraded result, and an adjustment
// keeps its failed Delivery. Execute does not retain tasks, so they can be on the caller's stack.
func (s *Store) Execute(ctx context.Context, tasks []operation.Task) error {
	startedAt := s.clock.MonotonicNow()
	if s.rejections.Lookup(tasks, startedAt) {
		return nil
	}
	epoch := s.rejections.Epoch()

	mustBypassRedis, err := s.checkUnwrittenUsage(ctx, tasks)
	if err != nil {
		return err
	}
	s.orderAfterWriteBacks(ctx, tasks)
	if mustBypassRedis {
		transport.MarkPendingUnsent(tasks)
	} else if err := s.conn.Execute(ctx, tasks); err != nil {
		return err
	}
	isDegraded := s.applyFallback(tasks)
	s.rejections.InvalidateChanged(tasks)
	if operation.IsAdmitted(tasks) {
		return nil
	}

	s.rollBackCharges(tasks, isDegraded && s.mayHaveTimedOut(startedAt))
	if !isDegraded {
		s.rejections.Store(tasks, startedAt, s.clock.MonotonicNow(), epoch)
	}
	return nil
}

// checkUnwrittenUsage reports whether the fallback must decide the request, because the request
// exceeds a limit once the usage that has not been written back is included. Before it reports true,
// it peeks at the keys in Redis, which may have been reset or refunded since their snapshots.
func (s *Store) checkUnwrittenUsage(ctx context.Context, tasks []operation.Task) (mustBypassRedis bool, err error) {
	if !s.fallback.RejectsDuringRecovery(tasks) {
		return false, nil
	}
	peeks := slices.DeleteFunc(operation.CopyAsPeeks(tasks), func(t operation.Task) bool { return t.Kind.IsAdjustment() })
	err = s.conn.Execute(ctx, peeks) // the reply updates the snapshots
	return needsFallback(peeks) || s.fallback.RejectsDuringRecovery(tasks), err
}

// orderAfterWriteBacks ensures that no pending write-back takes effect in Redis after an adjustment
// that is meant to reverse it. It cancels such write-backs, or routes the adjustment to the fallback,
// which queues it behind them.
func (s *Store) orderAfterWriteBacks(ctx context.Context, tasks []operation.Task) {
	if chargesToSendFirst := s.fallback.CancelConflictingWrites(tasks); chargesToSendFirst != nil {
		_ = s.conn.Execute(ctx, chargesToSendFirst) // if ctx has ended, the next conn.Execute returns its error
	}
	for i := range tasks {
		if tasks[i].ChargedLocally {
			tasks[i].Route = operation.RouteFallback
		}
	}
}

// applyFallback executes locally what Redis did not, and updates the fallback's state with the rest.
// It reports whether Redis failed or was bypassed.
func (s *Store) applyFallback(tasks []operation.Task) (isDegraded bool) {
	s.fallback.Adjust(tasks)
	isDegraded = needsFallback(tasks)
	if isDegraded {
		s.fallback.Decide(tasks)
	}
	s.fallback.CountLeases(tasks)
	return isDegraded
}

// needsFallback reports whether Redis failed to reply to a task, or the caller routed a task of
// the request to the fallback.
func needsFallback(tasks []operation.Task) bool {
	for i := range tasks {
		if t := &tasks[i]; t.Delivery.Failed() || t.Route == operation.RouteFallback && !t.Kind.IsAdjustment() {
			return true
		}
	}
	return false
}

// mayHaveTimedOut reports whether more than half of the timeout has passed since startedAt.
func (s *Store) mayHaveTimedOut(startedAt micros.Time) bool {
	return s.clock.MonotonicNow().Sub(startedAt).ToStd() > s.timeout/2
}

// rollBackCharges reverses the charges of a rejected request. A rejected request has charges only
// if it was decided in parts: by several servers, or by Redis and the fallback. A request that has
// already waited for a timeout sets isAsync, so that it does not wait for a second one.
func (s *Store) rollBackCharges(tasks []operation.Task, isAsync bool) {
	rollbacks := operation.BuildRollbackTasks(tasks)
	if rollbacks == nil {
		return
	}
	// Execute cannot fail with a context that never ends.
	if isAsync {
		go func() { _ = s.Execute(context.Background(), rollbacks) }()
	} else {
		_ = s.Execute(context.Background(), rollbacks)
	}
	for i := range tasks {
		tasks[i].RemoveCharge()
	}
}

// Package executor passes tasks to a limiter's store, whichever kind that is.
//
// An [Executor] is a struct, not an interface, because a slice that is passed through an
// interface escapes to the heap. That allocation makes a decision in memory about three times
// as slow.
package executor

import (
	"context"

	"github.com/ratelimit/ratelimit/core/internal/memstore"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/redisstore"
)

// An Executor has exactly one of the two stores.
type Executor struct {
	memory *memstore.Store
	redis  *redisstore.Store
}

// NewMemory returns an executor for a memory store.
func NewMemory(store *memstore.Store) Executor { return Executor{memory: store} }

// NewRedis returns an executor for a Redis store.
func NewRedis(store *redisstore.Store) Executor { return Executor{redis: store} }

// IsRemote reports whether the store is Redis.
func (e Executor) IsRemote() bool { return e.redis != nil }

// Execute executes the pending tasks. It returns an error only if ctx ends; a Redis failure is
// reported in the tasks' results.
func (e Executor) Execute(ctx context.Context, tasks []operation.Task) error {
	if e.IsRemote() {
		return e.redis.Execute(ctx, tasks)
	}
	e.memory.Execute(tasks)
	return nil
}

// ExecuteRequest is Execute for the newly built tasks of one request, some of which may have
// been rejected already by Task.DecideFromLimit. In that case it charges nothing, but still
// reads the usage, so that the request's decision reports it.
func (e Executor) ExecuteRequest(ctx context.Context, tasks []operation.Task) error {
	if operation.IsAdmitted(tasks) {
		return e.Execute(ctx, tasks)
	}
	peeks := operation.CopyAsPeeks(tasks)
	for i := range peeks {
		if tasks[i].Outcome == operation.NeverFits {
			peeks[i] = operation.Task{Operation: tasks[i].WithKind(operation.OpRead)}
		}
	}
	err := e.Execute(ctx, peeks)
	for i := range peeks {
		if tasks[i].Outcome == operation.NeverFits && peeks[i].Outcome != operation.Stale {
			tasks[i].CopyUsageFrom(&peeks[i])
		} else {
			tasks[i] = peeks[i]
		}
	}
	return err
}

// Detach returns a context for work that must be completed even if ctx is canceled.
func (e Executor) Detach(ctx context.Context) context.Context {
	if e.IsRemote() {
		return context.WithoutCancel(ctx)
	}
	return context.Background() // the memory store reads no context values, and this does not allocate
}

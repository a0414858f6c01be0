package wait

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/executor"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// A Registry tracks the waiting requests of one limiter. It is safe for concurrent use.
type Registry struct {
	executor          executor.Executor
	maxWaitersPerRule int

	// queueCount is the number of keyQueues. While it is 0, callers skip the lock.
	queueCount atomic.Int64
	// wakeCount counts the calls of wake and WakeAll. So that limiters that never wait do not
	// contend for it, wake counts only once loadWakeCount has set isCountingWakes.
	wakeCount       atomic.Uint64
	isCountingWakes atomic.Bool

	// mu guards the fields below, and all keyQueues, ruleWaiters and waiters.
	mu           sync.Mutex
	queues       map[keytable.ID][]*keyQueue
	rules        map[string]*ruleWaiters
	lastSequence uint64
}

// NewRegistry returns an empty registry for requests that executor decides.
func NewRegistry(executor executor.Executor, maxWaitersPerRule int) *Registry {
	return &Registry{executor: executor, maxWaitersPerRule: maxWaitersPerRule}
}

// ExecuteAdjustments executes adjustments, and wakes the queues of the keys that may have gained
// capacity. Every adjustment must go through it. It returns an error only if ctx ends.
func (reg *Registry) ExecuteAdjustments(ctx context.Context, tasks []operation.Task) error {
	if err := ctx.Err(); err != nil || len(tasks) == 0 {
		return err
	}
	err := reg.executor.Execute(ctx, tasks)
	if err != nil {
		return err
	}
	for i := range tasks {
		if t := &tasks[i]; t.Kind != operation.OpForceCharge && t.Kind != operation.OpRenewLease {
			reg.wake(t.ID)
		}
	}
	return nil
}

// rollBack reverses the tasks' charges, even if ctx has ended. If Redis is failing, the store
// writes the refunds back later, except those whose Delivery is Unconfirmed.
func (reg *Registry) rollBack(ctx context.Context, tasks []operation.Task) {
	if rollbacks := operation.BuildRollbackTasks(tasks); rollbacks != nil {
		_ = reg.ExecuteAdjustments(reg.executor.Detach(ctx), rollbacks) // a detached context never ends
	}
}

// A keyQueue has the requests that wait for one key under one limit. Requests on different plans
// have separate queues, so that one that must wait long does not delay the others.
type keyQueue struct {
	id    keytable.ID
	limit algorithm.Limit
	rule  *ruleWaiters
	// waiterCount includes the waiters in the FIFO queue, those that are retrying, and those that hold a slot.
	waiterCount int
	fifoQueue
	slotList
}

// hasQueues reports whether any key has waiters or unassigned slots. It takes no lock.
func (reg *Registry) hasQueues() bool { return reg.queueCount.Load() > 0 }

// A queueStatus is what a new request finds at a key.
type queueStatus struct {
	queuedUnits       int64 // the total cost of the queued and retrying waiters
	hasUnassignedSlot bool
	isFull            bool // the rule has maxWaitersPerRule, and none would be evicted
}

// getStatus returns the status of the task's queue.
func (reg *Registry) getStatus(t *operation.Task) queueStatus {
	var status queueStatus
	if !reg.hasQueues() {
		return status
	}
	reg.mu.Lock()
	defer reg.mu.Unlock()
	waiterCount := 0
	if q := reg.findQueue(t); q != nil {
		status.queuedUnits = q.totalUnits
		status.hasUnassignedSlot = q.unassignedCount > 0
		waiterCount = q.waiterCount
	}
	rule := reg.rules[t.Counter.Rule]
	status.isFull = rule != nil && rule.count >= reg.maxWaitersPerRule && !rule.canEvictFor(waiterCount)
	return status
}

// findQueue returns the task's queue, or nil. The caller holds reg.mu.
func (reg *Registry) findQueue(t *operation.Task) *keyQueue {
	for _, q := range reg.queues[t.ID] {
		if q.limit.Count == t.Limit.Count && q.limit.Window == t.Limit.Window && q.limit.Capacity == t.Limit.Capacity {
			return q
		}
	}
	return nil
}

// ensureQueue returns the task's queue, creating it if necessary. The caller holds reg.mu, and
// must add a waiter or a slot to the queue or call deleteIfEmpty.
func (reg *Registry) ensureQueue(t *operation.Task) *keyQueue {
	if q := reg.findQueue(t); q != nil {
		return q
	}
	if reg.queues == nil {
		reg.queues = map[keytable.ID][]*keyQueue{}
		reg.rules = map[string]*ruleWaiters{}
	}
	if reg.rules[t.Counter.Rule] == nil {
		reg.rules[t.Counter.Rule] = new(ruleWaiters)
	}
	q := &keyQueue{id: t.ID, limit: t.Limit, rule: reg.rules[t.Counter.Rule]}
	reg.queues[t.ID] = append(reg.queues[t.ID], q)
	reg.queueCount.Add(1)
	return q
}

// deleteIfEmpty deletes q if it has no waiters and no unassigned slots. The caller holds reg.mu.
func (reg *Registry) deleteIfEmpty(q *keyQueue) {
	index := slices.Index(reg.queues[q.id], q)
	if index < 0 || q.waiterCount > 0 || q.unassignedCount > 0 || q.isCanceling {
		return
	}
	reg.queues[q.id] = slices.Delete(reg.queues[q.id], index, index+1)
	if len(reg.queues[q.id]) == 0 {
		delete(reg.queues, q.id)
	}
	reg.queueCount.Add(-1)
	if len(reg.queues) == 0 { // a map never shrinks, so release the memory of a past burst
		reg.queues = nil
		reg.rules = nil
	}
}

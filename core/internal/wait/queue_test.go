package wait

import (
	"testing"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/clock"
	"github.com/ratelimit/ratelimit/core/internal/executor"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/memstore"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

func newTestRegistry(maxWaiters int) *Registry {
	return NewRegistry(executor.NewMemory(memstore.New(100, clock.New())), maxWaiters)
}

// newRejectedTask returns a rejected task. Each capacity has its own queue.
func newRejectedTask(capacity int64) *operation.Task {
	return &operation.Task{
		Counter: &operation.Counter{Rule: "r"}, Cost: 1,
		Limit: algorithm.FixedWindow.NewLimit(capacity, 1000, capacity), Outcome: operation.Rejected,
	}
}

func isSignaled(w *waiter) bool { return len(w.signaled) > 0 }

func enqueueNewWaiter(reg *Registry, task *operation.Task) *waiter {
	w := reg.newWaiter(reg.loadWakeCount())
	reg.enqueue(w, task)
	return w
}

func TestEnqueue_DetectsEarlierWake(t *testing.T) {
	reg := newTestRegistry(10)
	w := reg.newWaiter(reg.loadWakeCount())
	reg.wake(keytable.ID{})
	reg.enqueue(w, newRejectedTask(1))
	if !isSignaled(w) {
		t.Error("the head was not signaled, although its rejection predates the wake-up")
	}
}

func TestWake_SurvivesRemovalOfAnotherWaiter(t *testing.T) {
	reg := newTestRegistry(10)
	task := newRejectedTask(1)
	head := enqueueNewWaiter(reg, task)
	other := enqueueNewWaiter(reg, task)
	reg.markRetrying(head)
	reg.wake(task.ID)
	reg.remove(other, nil)
	reg.enqueue(head, task)
	if !isSignaled(head) {
		t.Error("the head was not signaled, although its rejection predates the wake-up")
	}
}

func TestEnqueue_NewWaiterStaysBehindRetryingWaiter(t *testing.T) {
	reg := newTestRegistry(10)
	task := newRejectedTask(1)
	head := enqueueNewWaiter(reg, task)
	newWaiter := reg.newWaiter(reg.loadWakeCount())
	reg.markRetrying(head)
	position := reg.enqueue(newWaiter, task)
	if position != behindHead {
		t.Errorf("the position is %d, expected behindHead", position)
	}
	reg.remove(head, nil)
	if !isSignaled(newWaiter) {
		t.Error("no waiter is retrying after the head was removed")
	}
}

func TestEvictedWaiter_CountedOnceInNextQueue(t *testing.T) {
	reg := newTestRegistry(3)
	task := newRejectedTask(1)
	first := enqueueNewWaiter(reg, task)
	second := enqueueNewWaiter(reg, task)
	evicted := enqueueNewWaiter(reg, task)
	enqueueNewWaiter(reg, newRejectedTask(2))
	reg.remove(first, nil)
	reg.remove(second, nil)
	reg.remove(evicted, nil)

	reg.addSlot(t.Context(), evicted, newRejectedTask(3))
	if isSignaled(evicted) {
		t.Error("the waiter is still signaled, so it would proceed before its slot is due")
	}
	wasEvicted := reg.useSlot(evicted)
	if count := reg.rules["r"].count; wasEvicted || count != 1 {
		t.Errorf("wasEvicted = %v with %d waiters counted, expected false and 1", wasEvicted, count)
	}
}

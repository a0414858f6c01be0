package wait

import (
	"math"

	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/internal/list"
)

// A fifoQueue has the waiters that need a key to have capacity, in order of arrival.
//
// A waiter leaves the list while it retries against the store, and returns to its position if it
// is rejected again. While the list is not empty, some waiter is retrying, or the head is sleeping
// on a timer and will retry. ensureProgress maintains this invariant.
type fifoQueue struct {
	queued     list.List[*waiter]
	totalUnits int64 // the cost of the queued and the retrying waiters

	retryingCount int
	retryingUnits int64
	// availableUnits is the minimum remaining capacity that the current group of retrying waiters has
	// reported. When the whole group has finished, that much of the queue is woken together.
	availableUnits int64
	// headWithTimer is the head of the queue, if it will retry without being signaled.
	headWithTimer *waiter
	// wasCapacityFreed means that wake was called after the latest group started to retry.
	wasCapacityFreed bool
}

// A queuePosition tells a waiter how long to sleep.
type queuePosition uint8

const (
	notQueued  queuePosition = iota // the rule has too many waiters
	atHead                          // sleep until the key is expected to have capacity
	behindHead                      // sleep until signaled
)

// enqueue adds w to the queue of the task that rejected its request. If w is retrying from that
// queue, it returns to its position.
func (reg *Registry) enqueue(w *waiter, t *operation.Task) queuePosition {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	q := reg.ensureQueue(t)
	if w.queue == q {
		q.finishRetry(w, 0)
	} else {
		reg.removeLocked(w, 0)
		isAdded := reg.tryAddWaiter(w, q, max(t.Cost, 1))
		if !isAdded {
			reg.deleteIfEmpty(q)
			return notQueued
		}
		q.totalUnits += w.cost
	}
	q.insert(w)

	// A new waiter must not sleep on a timer if its rejection may be out of date. Leaving
	// headWithTimer unset makes ensureProgress signal it instead.
	mayBeOutdated := !w.hasBeenQueued && (q.retryingCount > 0 || w.wakeCount != reg.wakeCount.Load())
	w.hasBeenQueued = true
	position := behindHead
	if q.head() == w && !mayBeOutdated {
		position = atHead
		q.headWithTimer = w
	}
	q.ensureProgress()
	return position
}

// markRetrying marks a queued waiter that has finished sleeping as retrying, and reports whether it
// was evicted. The caller must then call enqueue or remove.
func (reg *Registry) markRetrying(w *waiter) (wasEvicted bool) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if !w.isRetrying {
		w.queue.startRetry(w)
	}
	w.clearSignal()
	return w.isEvicted
}

// remove takes w out of its FIFO queue, if it is in one. If tasks show that the queue's key
// allowed the request, the capacity that is left determines how many more waiters are woken.
func (reg *Registry) remove(w *waiter, tasks []operation.Task) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	var availableUnits int64
	for i := range tasks {
		if t := &tasks[i]; w.queue != nil && t.ID == w.queue.id && t.Outcome == operation.Allowed && !t.Limit.RequiresZeroUsage {
			availableUnits = t.Limit.Capacity - t.State.Used
		}
	}
	reg.removeLocked(w, availableUnits)
}

func (reg *Registry) removeLocked(w *waiter, availableUnits int64) {
	q := w.queue
	if q == nil || w.slot != nil {
		return
	}
	if !w.isRetrying {
		q.startRetry(w)
	}
	q.finishRetry(w, availableUnits)
	q.totalUnits -= w.cost
	q.removeWaiter(w)
	// While others are retrying, availableUnits may be too high. Waking waiters by it would make
	// them race for the capacity, out of order.
	if q.retryingCount == 0 {
		q.wakeWaitersUpToCost(q.availableUnits)
	}
	q.ensureProgress()
	reg.deleteIfEmpty(q)
}

// wake makes the key's queues retry, because the key may have gained capacity.
func (reg *Registry) wake(id keytable.ID) {
	if reg.isCountingWakes.Load() {
		reg.wakeCount.Add(1)
	}
	if !reg.hasQueues() {
		return
	}
	reg.mu.Lock()
	defer reg.mu.Unlock()
	wakeQueues(reg.queues[id])
}

// WakeAll makes every queue retry. Call it when the rules have changed.
func (reg *Registry) WakeAll() {
	reg.wakeCount.Add(1)
	reg.mu.Lock()
	defer reg.mu.Unlock()
	for _, queues := range reg.queues {
		wakeQueues(queues)
	}
}

func wakeQueues(queues []*keyQueue) {
	for _, q := range queues {
		q.wasCapacityFreed = true
		q.ensureProgress()
	}
}

// loadWakeCount returns a number that every later call of wake or WakeAll changes. With it, a
// request detects a wake-up that happened between its rejection and its joining a queue.
func (reg *Registry) loadWakeCount() uint64 {
	if !reg.isCountingWakes.Load() {
		reg.isCountingWakes.Store(true)
	}
	return reg.wakeCount.Load()
}

// head returns the first queued waiter, or nil.
func (q *fifoQueue) head() *waiter {
	if node := q.queued.Front(); node != nil {
		return node.Value
	}
	return nil
}

// ensureProgress wakes the head unless a waiter is retrying, or the head's timer is still valid.
func (q *fifoQueue) ensureProgress() {
	if head := q.head(); head != nil && q.retryingCount == 0 && (q.headWithTimer != head || q.wasCapacityFreed) {
		q.wakeHead()
	}
}

// wakeWaitersUpToCost wakes waiters from the front of the queue while their total cost fits units.
func (q *fifoQueue) wakeWaitersUpToCost(units int64) {
	for q.head() != nil && q.retryingUnits+q.head().cost <= units {
		q.wakeHead()
	}
}

func (q *fifoQueue) wakeHead() {
	head := q.head()
	q.startRetry(head)
	head.signal()
}

func (q *fifoQueue) startRetry(w *waiter) {
	q.queued.Remove(&w.node)
	if q.headWithTimer == w {
		q.headWithTimer = nil
	}
	if q.retryingCount == 0 { // w starts a new group
		q.availableUnits = math.MaxInt64
		q.wasCapacityFreed = false
	}
	w.isRetrying = true
	q.retryingCount++
	q.retryingUnits += w.cost
}

func (q *fifoQueue) finishRetry(w *waiter, availableUnits int64) {
	w.isRetrying = false
	q.availableUnits = min(q.availableUnits, availableUnits)
	q.retryingCount--
	q.retryingUnits -= w.cost
}

// insert links w in order of arrival. A new waiter goes to the back. One that returns from a
// retry belongs near the front, so the search starts there.
func (q *fifoQueue) insert(w *waiter) {
	if last := q.queued.Back(); last == nil || last.Value.sequence < w.sequence {
		q.queued.PushBack(&w.node)
		return
	}
	successor := q.queued.Front()
	for successor.Value.sequence < w.sequence {
		successor = successor.Next()
	}
	q.queued.InsertBefore(&w.node, successor)
}

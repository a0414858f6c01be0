package wait

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/list"
)

// A waiter is a request's entry in the registry. It belongs to at most one keyQueue, in which it
// is queued, is retrying, or holds a time slot.
type waiter struct {
	sequence uint64        // orders waiters by arrival, across all queues
	signaled chan struct{} // ends the waiter's sleep: it may retry, or it has been evicted
	// wakeCount is the registry's from just before the attempt that created the waiter. If it has
	// changed when the waiter first joins a queue, that attempt's rejection may be out of date.
	wakeCount     uint64
	hasBeenQueued bool

	queue      *keyQueue
	cost       int64
	isEvicted  bool
	node       list.Node[*waiter] // linked while the waiter is queued
	isRetrying bool
	slot       *timeSlot
}

// newWaiter returns a waiter that is ordered after all existing ones.
func (reg *Registry) newWaiter(wakeCount uint64) *waiter {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	reg.lastSequence++
	w := &waiter{sequence: reg.lastSequence, wakeCount: wakeCount, signaled: make(chan struct{}, 1)}
	w.node.Value = w
	return w
}

func (w *waiter) signal() {
	select {
	case w.signaled <- struct{}{}:
	default:
	}
}

func (w *waiter) clearSignal() {
	select {
	case <-w.signaled:
	default:
	}
}

// ruleWaiters counts the waiters of one rule, to enforce maxWaitersPerRule.
type ruleWaiters struct {
	count int // excludes evicted waiters
	// longestQueue is the rule's longest queue. It is updated only when a waiter is added, so it may
	// be out of date.
	longestQueue *keyQueue
}

// canEvictFor reports whether the rule's longest queue exceeds queueLength by at least 2. If so, a
// rule that has its maximum of waiters evicts the last waiter of that queue to add a new one, so
// that one key cannot keep all other keys from waiting.
func (r *ruleWaiters) canEvictFor(queueLength int) bool {
	return r.longestQueue != nil && r.longestQueue.waiterCount > queueLength+1
}

// tryAddWaiter counts w as a waiter of q, evicting another if necessary. It reports false if the
// rule has too many waiters. The caller holds reg.mu.
func (reg *Registry) tryAddWaiter(w *waiter, q *keyQueue, cost int64) bool {
	rule := q.rule
	if rule.longestQueue == nil || q.waiterCount > rule.longestQueue.waiterCount {
		rule.longestQueue = q
	}
	if rule.count >= reg.maxWaitersPerRule && rule.canEvictFor(q.waiterCount) {
		rule.longestQueue.evictLastWaiter()
	}
	if rule.count >= reg.maxWaitersPerRule {
		return false
	}
	w.queue = q
	w.cost = cost
	q.waiterCount++
	rule.count++
	return true
}

// evictLastWaiter signals the waiter that would be served last that it is rejected. That waiter's
// own goroutine removes it from q, but it stops counting towards the rule's maximum at once.
func (q *keyQueue) evictLastWaiter() {
	if w := q.findLastWaiter(); w != nil {
		w.isEvicted = true
		q.rule.count--
		w.signal()
	}
}

// findLastWaiter returns the last queued waiter or, if there is none, the holder of the last
// slot. It skips waiters that have been evicted.
func (q *keyQueue) findLastWaiter() *waiter {
	for node := q.queued.Back(); node != nil; node = node.Prev() {
		if !node.Value.isEvicted {
			return node.Value
		}
	}
	for _, slot := range slices.Backward(q.slots) {
		if slot.holder != nil && !slot.holder.isEvicted {
			return slot.holder
		}
	}
	return nil
}

// removeWaiter reverses tryAddWaiter. w can then be added to another queue.
func (q *keyQueue) removeWaiter(w *waiter) {
	if !w.isEvicted {
		q.rule.count--
	}
	q.waiterCount--
	w.queue = nil
	w.isEvicted = false
	w.clearSignal()
}

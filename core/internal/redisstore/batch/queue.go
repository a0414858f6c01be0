package batch

import (
	"math"

	"github.com/ratelimit/ratelimit/internal/list"
)

// A queue has the calls that have not been sent, oldest first. It is an intrusive list, so that it
// does not allocate and a canceled call can be removed in constant time.
type queue[T any] struct{ list.List[*Call[T]] }

func (q *queue[T]) push(call *Call[T], tick int) {
	call.queuedAtTick = tick
	q.PushBack(&call.node)
}

// popUpToWeight removes the oldest calls, up to a total of maxWeight, and appends them to dst.
func (q *queue[T]) popUpToWeight(dst []*Call[T], maxWeight int) []*Call[T] {
	remainingWeight := maxWeight
	for node := q.Front(); node != nil && node.Value.Weight <= remainingWeight; node = q.Front() {
		remainingWeight -= node.Value.Weight
		q.Remove(node)
		dst = append(dst, node.Value)
	}
	return dst
}

func (q *queue[T]) popAll() []*Call[T] { return q.popUpToWeight(nil, math.MaxInt) }

// popQueuedBy removes and returns the calls that were queued at or before the given watchdog tick.
func (q *queue[T]) popQueuedBy(tick int) []*Call[T] {
	var calls []*Call[T]
	for node := q.Front(); node != nil && node.Value.queuedAtTick <= tick; node = q.Front() {
		q.Remove(node)
		calls = append(calls, node.Value)
	}
	return calls
}

// Package batch merges concurrent calls to one server into batches, and fails those calls when the
// server is unresponsive or failing.
//
// [Batcher.Submit] queues a call. A sender goroutine takes the oldest queued calls, up to a maximum
// weight, as one batch, passes it to the [Handler], and delivers the result to each call
// (dispatch.go). A call that finds the batcher idle is therefore sent at once, and calls that
// arrive while the maximum number of batches is in flight are sent together. That maximum, and the
// other choices that affect only speed, depend on the measured latency (tuning.go).
//
// Two mechanisms bound the time that a call waits:
//
//   - The watchdog (watchdog.go) fails the calls of a batch that has no reply within the timeout,
//     regardless of the client's own timeouts. That batch is abandoned, but its goroutine stays
//     blocked in the handler, and reports a late reply if one arrives.
//   - The circuit breaker (breaker.go) fails new calls at once after several consecutive batches
//     have failed, and lets an occasional call through as a probe.
package batch

import (
	"errors"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/list"
)

// MaxWeight bounds the total weight of the calls in one batch, unless the server is slow. No call
// may have a greater weight.
const MaxWeight = 250

// A call that has no reply from the server ends with one of these errors.
var (
	// ErrCircuitOpen means that the call failed at once, without being queued.
	ErrCircuitOpen = errors.New("batch: call was not sent: the circuit breaker is open")
	// ErrQueueTimeout means that the call waited in the queue, and was never sent.
	ErrQueueTimeout = errors.New("batch: call was not sent: the server timed out or the circuit breaker opened")
	// ErrReplyTimeout means that the call was sent, and the server may still execute it. The handler
	// is still using its Value, so the caller must not read what the handler writes or reuse the call.
	ErrReplyTimeout = errors.New("batch: call was sent, but the server did not reply within the timeout")
)

// A Call is one caller's part of a batch.
type Call[T any] struct {
	Value T
	// Weight is how much the call counts towards MaxWeight.
	Weight int

	done         chan error
	node         list.Node[*Call[T]] // linked while the call is queued
	queuedAtTick int
}

// NewCall returns a call. It can be submitted again after any result but ErrReplyTimeout.
func NewCall[T any]() *Call[T] {
	call := &Call[T]{done: make(chan error, 1)}
	call.node.Value = call
	return call
}

// Done returns a channel that receives one result for each Submit that was not withdrawn.
func (c *Call[T]) Done() <-chan error { return c.done }

// A Handler sends a batcher's batches and receives its notifications. Its methods are called
// concurrently, from the batcher's goroutines, and without the batcher's lock.
type Handler[T any] interface {
	// SendBatch sends the calls, and blocks until it has the reply. An error fails all of them.
	// addedUsage means that the server performed a write that an out-of-memory or read-only server
	// rejects.
	SendBatch(calls []*Call[T]) (addedUsage bool, err error)
	// HandleLateBatch is called when SendBatch returns for calls that ended with ErrReplyTimeout.
	HandleLateBatch(calls []*Call[T])
	// HandleHealthEvent is called when an outage starts, progresses or ends. cause may be nil.
	HandleHealthEvent(event HealthEvent, cause error)
	// ObserveBatch is called once for each batch, when it completes or times out.
	ObserveBatch(callCount int, latency time.Duration, err error)
}

// A Batcher sends calls to one server, and is safe for concurrent use. It runs goroutines only
// while batches are in flight or abandoned, and its queue has only calls whose callers are still
// waiting.
type Batcher[T any] struct {
	handler Handler[T]
	timeout time.Duration

	// mu guards the fields below. Unexported methods require it, unless they say that they lock it.
	mu       sync.Mutex
	queue    queue[T]
	inFlight []*batch[T] // oldest first, without the abandoned batches
	// isSenderStarting means that a sender goroutine is about to take the queued calls.
	isSenderStarting bool
	freeBatches      []*batch[T] // for reuse
	stats            batchStats
	breaker          breaker
	watchdog         watchdog
}

// New returns an idle batcher. timeout is the longest time that the server may be unresponsive.
func New[T any](handler Handler[T], timeout time.Duration) *Batcher[T] {
	return &Batcher[T]{handler: handler, timeout: timeout}
}

// Submit queues the call and does not block. The result arrives on call.Done.
func (b *Batcher[T]) Submit(call *Call[T]) {
	b.mu.Lock()
	if !b.breaker.allowsCall(b.isBusy()) || b.hasTooManyAbandonedBatches() {
		b.mu.Unlock()
		call.done <- ErrCircuitOpen
		return
	}
	b.queue.push(call, b.watchdog.tickCount)
	needsSender := b.tryReserveSender()
	b.mu.Unlock()
	if needsSender {
		go b.runSender()
	}
}

// Withdraw removes the call from the queue. It reports false if the call is no longer queued.
func (b *Batcher[T]) Withdraw(call *Call[T]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !call.node.IsLinked() {
		return false
	}
	b.queue.Remove(&call.node)
	return true
}

// IsBreakerOpen reports whether calls other than probes fail with ErrCircuitOpen.
func (b *Batcher[T]) IsBreakerOpen() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.breaker.isOpenOrHalfOpen() || b.hasTooManyAbandonedBatches()
}

// AcceptsBackgroundWork reports whether calls that no request is waiting for should be submitted
// now. That is so if the server is healthy, or if a probe is due and no request has made it.
func (b *Batcher[T]) AcceptsBackgroundWork() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.hasTooManyAbandonedBatches() && b.breaker.allowsBackgroundCall(b.isBusy())
}

// isBusy reports whether any call is queued or in flight.
func (b *Batcher[T]) isBusy() bool {
	return b.isSenderStarting || len(b.inFlight) > 0 || b.queue.Len() > 0
}

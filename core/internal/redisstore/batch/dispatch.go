package batch

import (
	"slices"
	"time"
)

// A batch is the calls that one sender goroutine passes to Handler.SendBatch together.
type batch[T any] struct {
	calls     []*Call[T]
	startedAt instant
	// isAbandoned means that the watchdog has failed the calls with ErrReplyTimeout.
	isAbandoned bool
}

// tryReserveSender reports whether calls are queued, another batch may be in flight, and no sender
// is about to take the calls. If so, the caller must execute runSender after it unlocks b.mu.
func (b *Batcher[T]) tryReserveSender() bool {
	if b.isSenderStarting || b.queue.Len() == 0 || len(b.inFlight) >= b.concurrencyLimit() {
		return false
	}
	b.isSenderStarting = true
	return true
}

// runSender sends one batch after another, until this goroutine is no longer needed. It locks b.mu.
func (b *Batcher[T]) runSender() {
	for {
		b.mu.Lock()
		b.yieldForBatching()
		current := b.dequeueBatch()
		b.isSenderStarting = false
		b.watchdog.isBusy = b.isBusy()
		b.mu.Unlock()
		if current == nil {
			return
		}
		addedUsage, err := b.handler.SendBatch(current.calls)
		if !b.completeBatch(current, addedUsage, err) {
			return
		}
	}
}

// dequeueBatch moves queued calls into a new batch in flight. It returns nil if the queue is empty,
// because the calls have been withdrawn or have timed out.
func (b *Batcher[T]) dequeueBatch() *batch[T] {
	if b.queue.Len() == 0 {
		return nil
	}
	var next *batch[T]
	if last := len(b.freeBatches) - 1; last >= 0 {
		next = b.freeBatches[last]
		b.freeBatches = b.freeBatches[:last]
	} else {
		next = new(batch[T])
	}
	next.calls = b.queue.popUpToWeight(next.calls[:0], b.maxBatchWeight())
	next.startedAt = b.startWatchdog()
	b.inFlight = append(b.inFlight, next)
	return next
}

// completeBatch delivers the result of SendBatch, and reports whether the calling goroutine must
// send another batch. It locks b.mu.
func (b *Batcher[T]) completeBatch(completed *batch[T], addedUsage bool, err error) (isSenderReserved bool) {
	latency := time.Since(completed.startedAt.time)
	b.mu.Lock()
	if completed.isAbandoned {
		b.watchdog.abandonedBatchCount--
		event := b.breaker.recordLateResult(err)
		b.mu.Unlock()
		b.handler.HandleLateBatch(completed.calls)
		b.notifyHealthEvent(event, err)
		return false
	}
	event, unsentCalls := b.recordResult(completed, latency, addedUsage, err)
	b.mu.Unlock()

	b.notifyHealthEvent(event, err)
	b.handler.ObserveBatch(len(completed.calls), latency, err)

	// The next sender is reserved only now, or a slow handler would delay the queued calls.
	b.mu.Lock()
	isSenderReserved = b.tryReserveSender()
	b.mu.Unlock()
	finishCalls(completed.calls, err)
	finishCalls(unsentCalls, ErrQueueTimeout)

	clear(completed.calls)
	b.mu.Lock()
	b.freeBatches = append(b.freeBatches, completed)
	b.mu.Unlock()
	return isSenderReserved
}

// recordResult updates the breaker, the watchdog and the statistics for a batch that completed
// within the timeout. If the breaker opens, it removes the queued calls and returns them.
func (b *Batcher[T]) recordResult(completed *batch[T], latency time.Duration, addedUsage bool, err error) (event HealthEvent, unsentCalls []*Call[T]) {
	index := slices.Index(b.inFlight, completed)
	b.inFlight = slices.Delete(b.inFlight, index, index+1)
	if err == nil {
		event = b.breaker.recordSuccess(addedUsage)
		b.watchdog.lastReplyAt = instant{completed.startedAt.time.Add(latency), b.watchdog.tickCount}
	} else {
		event = b.breaker.recordFailure(err)
		if b.breaker.isOpenOrHalfOpen() {
			unsentCalls = b.queue.popAll()
		}
	}
	b.watchdog.isBusy = b.isBusy()
	b.updateStats(len(completed.calls), latency, err == nil)
	return event, unsentCalls
}

// notifyHealthEvent passes event to the handler, unless it is noEvent. The caller must not hold b.mu.
func (b *Batcher[T]) notifyHealthEvent(event HealthEvent, cause error) {
	if event != noEvent {
		b.handler.HandleHealthEvent(event, cause)
	}
}

func finishCalls[T any](calls []*Call[T], err error) {
	for _, call := range calls {
		call.done <- err
	}
}

package batch

import (
	"fmt"
	"os"
	"runtime"
	"runtime/metrics"
	"slices"
	"time"
)

const (
	// ticksPerTimeout is the number of watchdog ticks in one timeout.
	ticksPerTimeout = 25
	// marginTicks is how early a batch times out, so that its callers return within the timeout.
	marginTicks = 2
	// minTicksToTimeOut is the number of ticks that must also have run before a batch times out. In a
	// process that is CPU-starved, the ticks are delayed as much as the goroutine that would read the
	// reply, so the process's own load is not mistaken for a failure of the server.
	minTicksToTimeOut = 10

	// A tick can still run before that goroutine, if the goroutine is in another processor's run queue.
	// So while more than maxRunnablePerProcessor goroutines per processor are runnable, and for
	// graceTicks after that, the timeout is multiplied by graceTimeoutFactor.
	maxRunnablePerProcessor = 4
	graceTicks              = minTicksToTimeOut
	graceTimeoutFactor      = 4

	// overloadLatencyDivisor divides the timeout to give the latency from which a server that does
	// reply counts as overloaded. Calls then fail once they have been queued for one timeout.
	overloadLatencyDivisor = 4

	// maxAbandonedBatches bounds the goroutines that are blocked in a client that has no timeout. From
	// that number of abandoned batches, nothing is sent until one of them returns.
	maxAbandonedBatches = 32
)

// An instant is a point in time, by both the clock and the watchdog's tick count.
type instant struct {
	time time.Time
	tick int
}

// A watchdog is the state of a batcher's periodic check for timeouts. One timer serves all calls,
// and it runs only while the batcher is busy.
type watchdog struct {
	timer               *time.Timer
	isTimerSet          bool
	isBusy              bool // Batcher.isBusy as of the last tick, or the last start or end of a batch
	tickCount           int
	graceEndTick        int     // the first tick at which the timeout is not extended for CPU saturation
	lastReplyAt         instant // or the end of the last idle period, if that is later
	abandonedBatchCount int     // abandoned batches whose SendBatch has not returned
}

func (b *Batcher[T]) hasTooManyAbandonedBatches() bool {
	return b.watchdog.abandonedBatchCount >= maxAbandonedBatches
}

// startWatchdog ensures that the watchdog is running for a new batch, and returns the current instant.
func (b *Batcher[T]) startWatchdog() instant {
	w := &b.watchdog
	now := instant{time.Now(), w.tickCount}
	if !w.isBusy {
		w.isBusy = true
		w.lastReplyAt = now
	}
	if !w.isTimerSet {
		w.isTimerSet = true
		b.scheduleTick()
	}
	return now
}

func (b *Batcher[T]) tickInterval() time.Duration { return b.timeout / ticksPerTimeout }

func (b *Batcher[T]) scheduleTick() {
	if b.watchdog.timer == nil {
		b.watchdog.timer = time.AfterFunc(b.tickInterval(), b.runTick)
	} else {
		b.watchdog.timer.Reset(b.tickInterval())
	}
}

// runTick fails the calls that have timed out. It runs on the timer's goroutine, and locks b.mu.
func (b *Batcher[T]) runTick() {
	// A timer's goroutine starts ahead of the run queue. Yielding puts it behind a goroutine that is
	// about to deliver a reply.
	yieldedAt := time.Now()
	runtime.Gosched()
	isRealClock := time.Since(yieldedAt) > 0 // CPU load does not affect the fake clock of testing/synctest

	b.mu.Lock()
	w := &b.watchdog
	w.tickCount++
	if isRealClock && b.isServerSlow() && isCPUSaturated() {
		w.graceEndTick = w.tickCount + graceTicks
	}
	// One unresponsive connection fails only its own batch. An unresponsive server fails all calls.
	isUnresponsive := w.isBusy && b.hasTimedOut(w.lastReplyAt)
	abandonedBatches := b.abandonTimedOutBatches(isUnresponsive)
	var err error
	var event HealthEvent
	var unsentCalls []*Call[T]
	if len(abandonedBatches) > 0 {
		err = fmt.Errorf("no reply within %v: %w", b.timeout, os.ErrDeadlineExceeded)
		event = b.breaker.recordFailure(err)
		if isUnresponsive || b.breaker.isOpenOrHalfOpen() {
			unsentCalls = b.queue.popAll()
		}
	} else if b.stats.lastLatency >= b.timeout/overloadLatencyDivisor {
		unsentCalls = b.queue.popQueuedBy(w.tickCount - ticksPerTimeout)
	}
	needsSender := b.tryReserveSender()
	w.isBusy = b.isBusy()
	w.isTimerSet = w.isBusy
	if w.isTimerSet {
		b.scheduleTick()
	}
	b.mu.Unlock()

	if needsSender {
		go b.runSender()
	}
	b.notifyHealthEvent(event, err)
	for _, abandoned := range abandonedBatches {
		b.handler.ObserveBatch(len(abandoned.calls), time.Since(abandoned.startedAt.time), err)
		finishCalls(abandoned.calls, ErrReplyTimeout)
	}
	finishCalls(unsentCalls, ErrQueueTimeout)
}

// abandonTimedOutBatches removes and returns the batches in flight that have timed out, or all of
// them if isUnresponsive.
func (b *Batcher[T]) abandonTimedOutBatches(isUnresponsive bool) []*batch[T] {
	var abandonedBatches []*batch[T]
	b.inFlight = slices.DeleteFunc(b.inFlight, func(candidate *batch[T]) bool {
		candidate.isAbandoned = isUnresponsive || b.hasTimedOut(candidate.startedAt)
		if candidate.isAbandoned {
			abandonedBatches = append(abandonedBatches, candidate)
		}
		return candidate.isAbandoned
	})
	b.watchdog.abandonedBatchCount += len(abandonedBatches)
	return abandonedBatches
}

// hasTimedOut reports whether a wait that began at start has timed out.
func (b *Batcher[T]) hasTimedOut(start instant) bool {
	timeout := b.timeout - marginTicks*b.timeout/ticksPerTimeout
	if b.watchdog.tickCount < b.watchdog.graceEndTick {
		timeout *= graceTimeoutFactor
	}
	return b.watchdog.tickCount-start.tick >= minTicksToTimeOut && time.Since(start.time) >= timeout
}

// isCPUSaturated reports whether more than maxRunnablePerProcessor goroutines per processor are
// waiting to run.
func isCPUSaturated() bool {
	samples := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() > uint64(maxRunnablePerProcessor*runtime.GOMAXPROCS(0))
}

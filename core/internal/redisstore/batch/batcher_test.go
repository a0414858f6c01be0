package batch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	timeout = 250 * time.Millisecond
	// effectiveTimeout is when a batch times out: marginTicks before the timeout.
	effectiveTimeout = 230 * time.Millisecond
)

var errOutOfMemory = errors.New("the server is out of memory")

// A fixture is a batcher and its Handler. Each batch blocks until the test replies to it.
type fixture struct {
	*Batcher[int]
	t             *testing.T
	batches       chan sentBatch
	lateCallCount atomic.Int64
	// failureObserverDelay is how long ObserveBatch blocks for a failed batch.
	failureObserverDelay time.Duration

	eventsMu sync.Mutex
	events   []HealthEvent
}

type sentBatch struct {
	values []int
	result chan sendResult
}

type sendResult struct {
	addedUsage bool
	err        error
}

func (s sentBatch) reply(addedUsage bool, err error) {
	s.result <- sendResult{addedUsage, err}
	synctest.Wait()
}

func runWithFixture(t *testing.T, test func(t *testing.T, f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, batches: make(chan sentBatch, 100)}
		f.Batcher = New[int](f, timeout)
		test(t, f)
	})
}

func (f *fixture) SendBatch(calls []*Call[int]) (bool, error) {
	sent := sentBatch{result: make(chan sendResult)}
	for _, call := range calls {
		sent.values = append(sent.values, call.Value)
	}
	f.batches <- sent
	select {
	case result := <-sent.result:
		return result.addedUsage, result.err
	case <-f.t.Context().Done():
		return false, io.EOF
	}
}

func (f *fixture) HandleLateBatch(calls []*Call[int]) { f.lateCallCount.Add(int64(len(calls))) }

func (f *fixture) HandleHealthEvent(event HealthEvent, _ error) {
	f.eventsMu.Lock()
	defer f.eventsMu.Unlock()
	f.events = append(f.events, event)
}

func (f *fixture) ObserveBatch(_ int, _ time.Duration, err error) {
	if err != nil {
		time.Sleep(f.failureObserverDelay)
	}
}

func (f *fixture) submit(value, weight int) *Call[int] {
	call := NewCall[int]()
	call.Value = value
	call.Weight = weight
	f.Submit(call)
	synctest.Wait()
	return call
}

// assertSent returns the next batch, which must have been sent already and have the given values.
func (f *fixture) assertSent(values ...int) sentBatch {
	f.t.Helper()
	if len(f.batches) == 0 {
		f.t.Fatalf("nothing was sent, expected %v", values)
	}
	batch := <-f.batches
	if !slices.Equal(batch.values, values) {
		f.t.Fatalf("sent %v, expected %v", batch.values, values)
	}
	return batch
}

// assertFinished asserts that the call already has the expected result.
func (f *fixture) assertFinished(call *Call[int], expected error) {
	f.t.Helper()
	if len(call.Done()) == 0 {
		f.t.Fatalf("call %d is still waiting, expected %v", call.Value, expected)
	}
	if err := <-call.Done(); !errors.Is(err, expected) {
		f.t.Fatalf("call %d: result is %v, expected %v", call.Value, err, expected)
	}
}

func (f *fixture) runRoundTrip(addedUsage bool, err error) {
	f.t.Helper()
	call := f.submit(0, 1)
	f.assertSent(0).reply(addedUsage, err)
	f.assertFinished(call, err)
}

func (f *fixture) openBreaker(err error) {
	f.t.Helper()
	for range failuresToOpen {
		f.runRoundTrip(false, err)
	}
}

func (f *fixture) assertEvents(expected ...HealthEvent) {
	f.t.Helper()
	f.eventsMu.Lock()
	defer f.eventsMu.Unlock()
	if !slices.Equal(f.events, expected) {
		f.t.Errorf("health events are %v, expected %v", f.events, expected)
	}
}

func TestSubmit_BatchesQueuedCallsInOrder(t *testing.T) {
	runWithFixture(t, func(_ *testing.T, f *fixture) {
		var calls []*Call[int]
		for i, weight := range []int{1, 1, 100, 100, 50, 1} {
			calls = append(calls, f.submit(i, weight))
		}
		first := f.assertSent(0)
		second := f.assertSent(1)
		first.reply(true, nil)
		full := f.assertSent(2, 3, 4)
		second.reply(true, nil)
		f.assertSent(5).reply(true, nil)
		full.reply(true, nil)
		for _, call := range calls {
			f.assertFinished(call, nil)
		}
		f.assertEvents()
	})
}

func TestWithdraw_RemovesOnlyQueuedCalls(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		var calls []*Call[int]
		for i := range 7 {
			calls = append(calls, f.submit(i, 1))
		}
		for _, i := range []int{4, 2, 6} { // middle, head and tail
			if !f.Withdraw(calls[i]) || f.Withdraw(calls[i]) {
				t.Errorf("expected only the first Withdraw of call %d to succeed", i)
			}
		}
		if f.Withdraw(calls[0]) {
			t.Error("a call in flight was withdrawn")
		}
		f.submit(7, 1)
		first := f.assertSent(0)
		f.assertSent(1)
		first.reply(true, nil)
		f.assertSent(3, 5, 7)
	})
}

func TestConcurrencyLimit_RisesWithRoundTripTime(t *testing.T) {
	for roundTrip, expected := range map[time.Duration]int{0: 2, time.Millisecond: 7, 50 * time.Millisecond: 8} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			f.submit(0, 1)
			synctest.Sleep(roundTrip)
			f.assertSent(0).reply(true, nil)
			for i := range 20 {
				f.submit(i, 1)
			}
			if len(f.batches) != expected {
				t.Errorf("%d batches are in flight at a round trip of %v, expected %d", len(f.batches), roundTrip, expected)
			}
		})
	}
}

func TestConcurrencyLimit_IsOneForLoadedServerUntilItIsSlow(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		for _, roundTrip := range []time.Duration{100 * time.Microsecond, 2 * time.Millisecond} {
			f.submit(0, 1)
			synctest.Sleep(roundTrip)
			f.assertSent(0).reply(true, nil)
		}
		for i := range 3 {
			f.submit(i, 1)
		}
		f.assertSent(0)
		if len(f.batches) > 0 {
			t.Fatal("a second batch was sent at once")
		}
		synctest.Sleep(slowServerTicks * timeout / ticksPerTimeout)
		f.assertSent(1, 2)
	})
}

// fillConcurrencyLimit submits one full batch for each that a slow server may have in flight.
func (f *fixture) fillConcurrencyLimit() (calls []*Call[int]) {
	for i := range maxConcurrentBatches {
		calls = append(calls, f.submit(i, slowServerMaxWeight))
	}
	return calls
}

// recordLatency completes one batch without latency, and then one that takes roundTrip.
func (f *fixture) recordLatency(roundTrip time.Duration) {
	f.runRoundTrip(true, nil)
	call := f.submit(0, 1)
	synctest.Sleep(roundTrip)
	f.assertSent(0).reply(true, nil)
	f.assertFinished(call, nil)
}

func TestWatchdog_UnresponsiveServerFailsAllCalls(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.recordLatency(timeout / 5)
		synctest.Sleep(time.Second)
		calls := f.fillConcurrencyLimit()
		queued := f.submit(99, 1)
		synctest.Sleep(effectiveTimeout - 1)
		if len(calls[0].Done()) > 0 {
			t.Fatal("the call failed before the timeout")
		}
		synctest.Sleep(1)
		for _, call := range calls {
			f.assertFinished(call, ErrReplyTimeout)
		}
		f.assertFinished(queued, ErrQueueTimeout)
		f.assertSent(0).reply(true, nil)
		f.assertSent(1).reply(false, os.ErrDeadlineExceeded)
		if len(calls[0].Done())+len(calls[1].Done()) > 0 || len(f.batches) != maxConcurrentBatches-2 || f.lateCallCount.Load() != 2 {
			t.Error("a late reply was delivered to its caller or not to HandleLateBatch, or a failed call was sent")
		}
		f.assertEvents(OutageStarted, LateReply)
	})
}

func TestWatchdog_BlockedBatchFailsOnlyItsOwnCalls(t *testing.T) {
	runWithFixture(t, func(_ *testing.T, f *fixture) {
		blocked := f.submit(0, 1)
		f.assertSent(0)
		synctest.Sleep(effectiveTimeout / 2)
		f.runRoundTrip(true, nil)
		sent := f.submit(1, 1)
		synctest.Sleep(effectiveTimeout / 2)
		f.assertFinished(blocked, ErrReplyTimeout)
		f.assertSent(1).reply(true, nil)
		f.assertFinished(sent, nil)
	})
}

func TestWatchdog_IgnoresQueueTimeOfFastServer(t *testing.T) {
	runWithFixture(t, func(_ *testing.T, f *fixture) {
		var last *Call[int]
		for range 1000 {
			last = f.submit(0, MaxWeight)
		}
		for len(f.batches) > 0 {
			synctest.Sleep(timeout / ticksPerTimeout)
			for range len(f.batches) {
				f.assertSent(0).reply(true, nil)
			}
		}
		f.assertFinished(last, nil)
		f.assertEvents()
	})
}

func TestWatchdog_SlowServerGetsLargerBatchesBeforeCallsExpire(t *testing.T) {
	runWithFixture(t, func(_ *testing.T, f *fixture) {
		const roundTrip = timeout * 3 / 5
		f.recordLatency(roundTrip)
		f.fillConcurrencyLimit()
		first := f.submit(10, slowServerMaxWeight/2)
		second := f.submit(11, slowServerMaxWeight/2)
		f.fillConcurrencyLimit()
		expiring := f.submit(12, slowServerMaxWeight)
		synctest.Sleep(roundTrip)
		for i := range maxConcurrentBatches {
			f.assertSent(i).reply(true, nil)
		}
		synctest.Sleep(roundTrip)
		f.assertFinished(expiring, ErrQueueTimeout)
		f.assertSent(10, 11).reply(true, nil)
		f.assertFinished(first, nil)
		f.assertFinished(second, nil)
		f.assertEvents()
	})
}

func TestBreaker_RequestsProbeBeforeBackgroundWork(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		assertAcceptsBackgroundWork := func(expected bool) {
			t.Helper()
			if f.AcceptsBackgroundWork() != expected {
				t.Errorf("AcceptsBackgroundWork() = %t, expected %t", !expected, expected)
			}
		}
		assertAcceptsBackgroundWork(true)
		f.runRoundTrip(false, io.EOF)
		synctest.Sleep(probeDelay)
		assertAcceptsBackgroundWork(false)
		synctest.Sleep(backgroundProbeDelay - probeDelay)
		assertAcceptsBackgroundWork(true)
	})
}

func TestBreaker_HalfOpenAllowsOneProbe(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.openBreaker(errOutOfMemory)
		synctest.Sleep(probeDelay - 1)
		f.assertFinished(f.submit(1, 1), ErrCircuitOpen)
		synctest.Sleep(1)
		f.submit(2, 1)
		f.assertFinished(f.submit(3, 1), ErrCircuitOpen)
		f.assertSent(2).reply(false, errOutOfMemory)
		f.assertFinished(f.submit(4, 1), ErrCircuitOpen)
		synctest.Sleep(probeDelay)
		if !f.IsBreakerOpen() {
			t.Error("the breaker is not open")
		}
		f.runRoundTrip(true, nil)
		if f.IsBreakerOpen() {
			t.Error("the breaker is still open")
		}
		f.assertEvents(OutageStarted, OutageEnded)
	})
}

func TestBreaker_OpensOnlyOnConsecutiveFailures(t *testing.T) {
	runWithFixture(t, func(_ *testing.T, f *fixture) {
		for range 2 {
			f.runRoundTrip(false, io.EOF)
			f.runRoundTrip(false, io.EOF)
			f.runRoundTrip(true, nil)
		}
		f.assertEvents(OutageStarted, OutageEnded, OutageStarted, OutageEnded)
	})
}

func TestBreaker_NeedsWriteToCloseAfterErrorReplies(t *testing.T) {
	for _, cause := range []error{io.EOF, fmt.Errorf("dial: %w", os.ErrDeadlineExceeded), errOutOfMemory} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			f.openBreaker(cause)
			synctest.Sleep(probeDelay)
			f.runRoundTrip(false, nil)
			if f.IsBreakerOpen() != errors.Is(cause, errOutOfMemory) {
				t.Errorf("after %q and a batch that only read, IsBreakerOpen() = %t", cause, f.IsBreakerOpen())
			}
		})
	}
}

func TestBreaker_FailuresAndOutagesExpire(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.openBreaker(errOutOfMemory)
		synctest.Sleep(staleFailureAge)
		if f.IsBreakerOpen() {
			t.Error("the breaker is still open")
		}
		f.submit(1, 1)
		f.submit(2, 1)
		first := f.assertSent(1)
		second := f.assertSent(2)
		first.reply(false, errOutOfMemory)
		second.reply(false, errOutOfMemory)
		f.assertEvents(OutageStarted)
		synctest.Sleep(outageExpiry)
		f.runRoundTrip(false, errOutOfMemory)
		f.assertEvents(OutageStarted, OutageStarted)
	})
}

func TestBreaker_IdentifiesCauseOnce(t *testing.T) {
	runWithFixture(t, func(_ *testing.T, f *fixture) {
		f.submit(0, 1)
		f.submit(1, 1)
		synctest.Sleep(timeout)
		f.assertSent(0).reply(false, io.EOF)
		f.assertSent(1).reply(false, io.EOF)
		f.assertEvents(OutageStarted, CauseIdentified)
	})
}

func TestWatchdog_BoundsAbandonedBatches(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		for range 3 * maxAbandonedBatches {
			f.submit(0, 1)
			synctest.Sleep(time.Second)
		}
		synctest.Sleep(time.Hour)
		if len(f.batches) != maxAbandonedBatches || !f.IsBreakerOpen() {
			t.Fatalf("%d batches are abandoned and IsBreakerOpen() = %t, expected %d and true", len(f.batches), f.IsBreakerOpen(), maxAbandonedBatches)
		}
		for range maxAbandonedBatches {
			f.assertSent(0).reply(true, nil)
		}
		f.runRoundTrip(true, nil)
	})
}

func TestSender_SlowHandlerDelaysOnlyItsOwnBatch(t *testing.T) {
	runWithFixture(t, func(_ *testing.T, f *fixture) {
		f.failureObserverDelay = 2 * timeout
		slow := f.submit(0, 1)
		f.submit(1, 1)
		queued := f.submit(2, 1)
		first := f.assertSent(0)
		second := f.assertSent(1)
		first.reply(false, errOutOfMemory)
		second.reply(true, nil)
		f.assertSent(2).reply(true, nil)
		f.assertFinished(queued, nil)
		synctest.Sleep(2 * timeout)
		f.assertFinished(slow, errOutOfMemory)
	})
}

func TestWatchdog_StopsWhenIdle(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.runRoundTrip(true, nil)
		synctest.Sleep(timeout)
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.watchdog.timer.Stop() {
			t.Error("the watchdog is still ticking")
		}
	})
}

func TestBreaker_StateTransitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b breaker
		assertState := func(step string, expected breakerState) {
			t.Helper()
			if actual := b.updateState(); actual != expected {
				t.Fatalf("state after %s is %d, expected %d", step, actual, expected)
			}
		}
		for range failuresToOpen - 1 {
			b.recordFailure(io.EOF)
			assertState("too few failures", suspect)
		}
		b.recordFailure(io.EOF)
		assertState("failuresToOpen failures", open)
		time.Sleep(probeDelay)
		assertState("probeDelay", halfOpen)
		time.Sleep(staleFailureAge - probeDelay - time.Nanosecond)
		assertState("just under staleFailureAge", halfOpen)
		time.Sleep(time.Nanosecond)
		assertState("staleFailureAge", suspect)
		b.recordFailure(io.EOF)
		assertState("another failure", open)
		b.recordLateResult(nil)
		assertState("a late reply", halfOpen)
		b.recordSuccess(false)
		assertState("a success", closed)
	})
}

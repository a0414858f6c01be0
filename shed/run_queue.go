package shed

import (
	"math"
	"runtime"
	"runtime/metrics"
	"time"
)

const (
	// shortQueuePerCPU is the number of runnable goroutines per CPU up to which the queue is short.
	shortQueuePerCPU = 4
	// readInterval is the time between reads of a short queue. A long queue is read for every
	// request.
	readInterval = time.Millisecond
	// standingQueueDelay is how long the queue must stay long to be distinguished from a burst.
	standingQueueDelay = 100 * time.Millisecond
	// targetQueueWait is the wait in the run queue that shedding tries to maintain.
	targetQueueWait = 10 * time.Millisecond
	// checkInterval is the time between checks that shedding is still necessary and effective.
	checkInterval = 500 * time.Millisecond
	// backgroundTTL is how long goroutines that shedding did not remove are excluded from the queue
	// length.
	backgroundTTL = time.Minute
)

// A runQueueMonitor rejects requests based on the length of Go's run queue. When the CPU is the
// bottleneck, requests wait in that queue before any middleware can measure their latency.
// Shedder.mu must be held to call any method.
type runQueueMonitor struct {
	readOverride     func() (runnable, cpus int) // replaces the runtime's metrics in tests
	samples          [2]metrics.Sample
	runnable         int // the queue length at the last read, excluding background
	shortQueueLength int
	nextReadAt       time.Duration
	lastShortAt      time.Duration // when the queue was last known to be short
	isMeasuringWait  bool          // a request is in measureYield

	backgroundGoroutineCount int // the estimated number of runnable goroutines that are not requests
	backgroundUntil          time.Duration

	maxQueueLength int // the length above which Normal requests are rejected, or 0 if not shedding
	nextCheckAt    time.Duration

	// These fields cover the time since the last check.
	minRunnable int
	offered     int
	rejected    int
}

func (m *runQueueMonitor) readRunQueue() (runnable, cpus int) {
	if m.readOverride != nil {
		return m.readOverride()
	}
	m.samples[0].Name = "/sched/goroutines/runnable:goroutines"
	m.samples[1].Name = "/sched/gomaxprocs:threads"
	metrics.Read(m.samples[:])
	return int(m.samples[0].Value.Uint64()), int(m.samples[1].Value.Uint64())
}

// poll reads the queue length if a read is due. It returns true if the queue has been long for
// standingQueueDelay. The caller must then call measureYield and pass the result to
// recordQueueWait.
func (m *runQueueMonitor) poll(now time.Duration) bool {
	if now < m.nextReadAt {
		return false
	}
	runnable, cpus := m.readRunQueue()
	if now > m.backgroundUntil {
		m.backgroundGoroutineCount = 0
	}
	m.backgroundGoroutineCount = min(m.backgroundGoroutineCount, runnable)
	m.runnable = runnable - m.backgroundGoroutineCount
	m.shortQueueLength = shortQueuePerCPU * cpus
	switch {
	case m.maxQueueLength > 0:
		m.checkShedding(now)
	case m.runnable <= m.shortQueueLength:
		m.lastShortAt = now
		m.nextReadAt = now + readInterval
	case now-m.nextReadAt > checkInterval: // No request arrived, so the queue may have been short meanwhile.
		m.lastShortAt = now
		m.nextReadAt = now
	default:
		m.nextReadAt = now
		if !m.isMeasuringWait && now-m.lastShortAt >= standingQueueDelay {
			m.isMeasuringWait = true
			return true
		}
	}
	return false
}

// measureYield yields the CPU, and returns how long the goroutine waited to run again.
func measureYield() time.Duration {
	start := time.Now()
	runtime.Gosched()
	return time.Since(start)
}

// recordQueueWait starts shedding if waited exceeds targetQueueWait and the queue has stayed long
// during the measurement.
func (m *runQueueMonitor) recordQueueWait(now, waited time.Duration) {
	m.isMeasuringWait = false
	if waited > targetQueueWait && now-m.lastShortAt >= standingQueueDelay {
		m.maxQueueLength = max(m.shortQueueLength, int(float64(m.runnable)*float64(targetQueueWait)/float64(waited)))
		m.scheduleCheck(now)
	}
	m.lastShortAt = now
}

func (m *runQueueMonitor) scheduleCheck(now time.Duration) {
	m.nextCheckAt = now + checkInterval
	m.minRunnable = math.MaxInt
	m.offered = 0
	m.rejected = 0
}

// checkShedding updates minRunnable and, once per checkInterval, decides whether to continue
// shedding. It stops shedding if at most 2% of the requests were rejected. If all were rejected,
// the queue does not consist of requests, so its minimum length is attributed to background
// goroutines.
func (m *runQueueMonitor) checkShedding(now time.Duration) {
	m.minRunnable = min(m.minRunnable, m.runnable)
	if now < m.nextCheckAt {
		return
	}
	switch {
	case m.rejected*50 <= m.offered || !m.isCPUBoundAt(now):
		m.maxQueueLength = 0
		m.lastShortAt = now
		m.nextReadAt = now
	case m.rejected == m.offered:
		m.backgroundGoroutineCount += m.minRunnable
		m.runnable -= m.minRunnable
		m.backgroundUntil = now + backgroundTTL
	}
	m.scheduleCheck(now)
}

// isCPUBoundAt reports whether shedding is active. Only requests trigger a check, so shedding also
// counts as ended if a check is overdue by checkInterval.
func (m *runQueueMonitor) isCPUBoundAt(now time.Duration) bool {
	return m.maxQueueLength > 0 && now < m.nextCheckAt+checkInterval
}

// queueLengthFactors holds, by priority index, the multiple of maxQueueLength above which requests
// are rejected.
var queueLengthFactors = [priorityCount]float64{0.5, 1, 8}

func (m *runQueueMonitor) admit(priorityIndex int) bool {
	if m.maxQueueLength == 0 {
		return true
	}
	m.offered++
	if float64(m.runnable) > queueLengthFactors[priorityIndex]*float64(m.maxQueueLength) {
		m.rejected++
		return false
	}
	return true
}

package shed

import (
	"testing"
	"time"
)

// A fakeRunQueue is a runQueueMonitor that reads a simulated run queue on two CPUs.
type fakeRunQueue struct {
	runQueueMonitor
	now       time.Duration
	length    int
	timeSlice time.Duration // how long each queued goroutine runs
}

func newFakeRunQueue(timeSlice time.Duration) *fakeRunQueue {
	q := &fakeRunQueue{timeSlice: timeSlice}
	q.readOverride = func() (int, int) { return q.length, 2 }
	return q
}

// sendRequests sends one request per millisecond, and returns the number that were shed.
func (q *fakeRunQueue) sendRequests(requestCount, queueLength int, priority Priority) (shedCount int) {
	q.length = queueLength
	for range requestCount {
		q.now += ms
		if q.poll(q.now) {
			q.recordQueueWait(q.now, time.Duration(queueLength)*q.timeSlice)
		}
		if !q.admit(priority.index()) {
			shedCount++
		}
	}
	return shedCount
}

func TestRunQueue_IgnoresBursts(t *testing.T) {
	q := newFakeRunQueue(ms)
	for range 20 {
		if shed := q.sendRequests(90, 5000, Normal) + q.sendRequests(2, 0, Normal); shed > 0 {
			t.Fatalf("%d requests were shed, expected 0", shed)
		}
	}
}

func TestRunQueue_IgnoresLongFastQueue(t *testing.T) {
	if shed := newFakeRunQueue(time.Microsecond).sendRequests(5000, 500, Normal); shed > 0 {
		t.Errorf("%d requests were shed, expected 0", shed)
	}
}

func TestRunQueue_ShedsStandingQueueByPriority(t *testing.T) {
	q := newFakeRunQueue(ms)
	for _, step := range []struct {
		requestCount, length int
		priority             Priority
		expectedShed         int
	}{
		{99, 50, Normal, 0},
		{10, 50, Normal, 10},
		{10, 50, Critical, 0},
		{10, 10, Normal, 0},
		{10, 10, Low, 10},
		{10, 500, Critical, 10},
		{1000, 1, Normal, 0},
		{50, 50, Normal, 0},
	} {
		if shed := q.sendRequests(step.requestCount, step.length, step.priority); shed != step.expectedShed {
			t.Errorf("step %+v: %d requests were shed, expected %d", step, shed, step.expectedShed)
		}
	}
}

func TestRunQueue_ExcludesBackgroundGoroutines(t *testing.T) {
	if shed := newFakeRunQueue(10*ms).sendRequests(120_000, 30, Normal); shed > 1200 {
		t.Errorf("%d requests were shed, expected at most 1200", shed)
	}
}

func TestRunQueue_ReadsRuntimeMetrics(t *testing.T) {
	if runnable, cpus := new(runQueueMonitor).readRunQueue(); runnable < 0 || cpus < 1 {
		t.Errorf("runnable = %d and cpus = %d, expected runnable >= 0 and cpus >= 1", runnable, cpus)
	}
}

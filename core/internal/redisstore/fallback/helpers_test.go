package fallback

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/clock"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

var (
	counter           = operation.NewCounter("api", "fw", operation.FailLocal)
	thousandPerMinute = algorithm.FixedWindow.NewLimit(1000, micros.Minute, 1000)
	fourInFlight      = algorithm.InFlight.NewLimit(4, micros.Minute, 4)
)

// A fixture is a Fallback and its Remote, in a testing/synctest bubble. The remote initially accepts
// no work, as during an outage.
type fixture struct {
	*Fallback
	t *testing.T

	remoteMu       sync.Mutex
	acceptsWork    bool
	isClientClosed bool
	delivery       operation.Delivery // of every task that is written back
	sent           []operation.Task
}

func runWithFixture(t *testing.T, instances int64, test func(t *testing.T, f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t}
		f.Fallback = New(Config{Clock: clock.New(), Instances: instances, Remote: f})
		test(t, f)
	})
}

func (f *fixture) WriteBack(adjustments []operation.Task) {
	f.remoteMu.Lock()
	defer f.remoteMu.Unlock()
	for i := range adjustments {
		adjustments[i].Delivery = f.delivery
	}
	f.sent = append(f.sent, adjustments...)
}

func (f *fixture) AcceptsBackgroundWork(string) bool {
	f.remoteMu.Lock()
	defer f.remoteMu.Unlock()
	return f.acceptsWork
}

func (f *fixture) IsClientClosed() bool {
	f.remoteMu.Lock()
	defer f.remoteMu.Unlock()
	return f.isClientClosed
}

// flushWith runs one flush in which every task gets delivery, and returns the tasks that were sent.
func (f *fixture) flushWith(delivery operation.Delivery) []operation.Task {
	f.remoteMu.Lock()
	f.acceptsWork = true
	f.delivery = delivery
	f.sent = nil
	f.remoteMu.Unlock()

	f.StartFlush()
	synctest.Wait()

	f.remoteMu.Lock()
	defer f.remoteMu.Unlock()
	f.acceptsWork = false
	return f.sent
}

func newRequest(key string, limit algorithm.Limit, cost int64) []operation.Task {
	return []operation.Task{counter.NewTask(operation.OpConsume, key, limit, cost)}
}

// reportTraffic reports requestCount requests of this instance under thousandPerMinute, as a healthy
// Redis would. Peers charge peerUnits before each of them.
func (f *fixture) reportTraffic(key string, requestCount int, peerUnits int64) {
	var record algorithm.Record
	for range requestCount {
		synctest.Sleep(micros.Millisecond.ToStd())
		now := f.clock.Now()
		task := &newRequest(key, thousandPerMinute, 1)[0]
		record.Open(&task.Limit, now)
		if peerUnits > 0 {
			record.Charge(&task.Limit, now, peerUnits)
		}
		before := record.State
		task.Evaluate(&record, now)
		task.Commit(&record)
		f.RecordReports([]operation.KeyReport{{Task: task, Before: &before, After: &record}})
	}
}

// decide returns the task of a request that Redis has failed and the fallback has decided.
func (f *fixture) decide(key string, limit algorithm.Limit, cost int64) operation.Task {
	tasks := newRequest(key, limit, cost)
	tasks[0].Delivery = operation.Unsent
	f.Decide(tasks)
	return tasks[0]
}

// admitUntilRejected returns how many requests of cost 1 are admitted, and the first rejection.
func (f *fixture) admitUntilRejected(key string, limit algorithm.Limit) (admittedCount int64, rejection operation.Task) {
	f.t.Helper()
	for ; admittedCount <= limit.Capacity; admittedCount++ {
		if task := f.decide(key, limit, 1); !task.Charged {
			return admittedCount, task
		}
	}
	f.t.Fatalf("more than %d requests were admitted", limit.Capacity)
	return 0, operation.Task{}
}

// rollBack reverses a local charge, as the store does.
func (f *fixture) rollBack(charged operation.Task) {
	tasks := []operation.Task{{Operation: charged.BuildRollback(), Route: operation.RouteFallback}}
	f.Adjust(tasks)
	f.CountLeases(tasks)
}

func assertKinds(t *testing.T, tasks []operation.Task, expected ...operation.Kind) {
	t.Helper()
	var actual []operation.Kind
	for _, task := range tasks {
		actual = append(actual, task.Kind)
	}
	if !slices.Equal(actual, expected) {
		t.Fatalf("task kinds are %v, expected %v", actual, expected)
	}
}

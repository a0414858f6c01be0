package operation

import (
	"slices"
	"testing"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
)

const now micros.Time = 1_900_000_000_000_000

var (
	windowLimit = algorithm.FixedWindow.NewLimit(10, micros.Second, 10)
	// Both buckets drain one unit every 100 ms.
	tokenLimit = algorithm.TokenBucket.NewLimit(10, micros.Second, 5)
	leakyLimit = algorithm.LeakyBucket.NewLimit(10, micros.Second, 3)
	leaseLimit = algorithm.InFlight.NewLimit(2, algorithm.LeaseDuration, 2)
)

func newTask(kind Kind, limit algorithm.Limit, cost int64, maxWait micros.Duration) Task {
	task := NewCounter("rule", limit.KeyTag, FailLocal).NewTask(kind, "key", limit, cost)
	task.Operation = task.WithMaxWait(maxWait)
	return task
}

// openRecord returns a record that was charged used units at now.
func openRecord(limit algorithm.Limit, used int64) *algorithm.Record {
	record := new(algorithm.Record)
	record.Open(&limit, now)
	record.Charge(&limit, now, used)
	return record
}

func execute(task *Task, record *algorithm.Record) {
	task.Evaluate(record, now)
	task.Commit(record)
}

func TestEvaluate_DecidesByUsage(t *testing.T) {
	const ms = micros.Millisecond
	type result struct {
		outcome          Outcome
		wait, retryAfter micros.Duration
		used             int64
	}
	for name, test := range map[string]struct {
		task     Task
		used     int64
		expected result
	}{
		"exact fit":                 {newTask(OpConsume, windowLimit, 3, 0), 7, result{Allowed, 0, 0, 10}},
		"one unit over":             {newTask(OpConsume, windowLimit, 4, 0), 7, result{Rejected, 1000 * ms, 1000 * ms, 7}},
		"window reserves no slot":   {newTask(OpConsume, windowLimit, 1, micros.Minute), 10, result{Rejected, 1000 * ms, 1000 * ms, 10}},
		"cost 0 when exhausted":     {newTask(OpConsume, windowLimit, 0, 0), 10, result{Allowed, 0, 0, 10}},
		"cost 0 above the limit":    {newTask(OpConsume, windowLimit, 0, 0), 11, result{Rejected, 1000 * ms, 1000 * ms, 11}},
		"peek charges nothing":      {newTask(OpPeek, windowLimit, 1, 0), 7, result{Allowed, 0, 0, 7}},
		"read ignores the limit":    {newTask(OpRead, windowLimit, 1, 0), 99, result{Allowed, 0, 0, 99}},
		"slot at exactly MaxWait":   {newTask(OpConsume, tokenLimit, 2, 200*ms), 5, result{Allowed, 200 * ms, 200 * ms, 7}},
		"slot after MaxWait":        {newTask(OpConsume, tokenLimit, 2, 200*ms-1), 5, result{Rejected, 200 * ms, 200 * ms, 5}},
		"leaky bucket needs 0 used": {newTask(OpConsume, leakyLimit, 1, 0), 1, result{Rejected, 100 * ms, 100 * ms, 1}},
		"leaky queue is full":       {newTask(OpConsume, leakyLimit, 1, micros.Second), 3, result{Rejected, 300 * ms, 100 * ms, 3}},
	} {
		task := test.task
		execute(&task, openRecord(task.Limit, test.used))
		actual := result{task.Outcome, task.RequiredWait, task.RetryAfter(), task.State.Used}
		if actual != test.expected || task.Charged != (actual.used > test.used) {
			t.Errorf("%s: actual %+v with Charged = %v, expected %+v", name, actual, task.Charged, test.expected)
		}
	}
}

func TestEvaluate_BlockRejectsRead(t *testing.T) {
	record := openRecord(windowLimit, 0)
	record.Block(now.Add(micros.Minute))
	task := newTask(OpRead, windowLimit, 0, 0)
	execute(&task, record)
	if task.Outcome != Blocked || task.RequiredWait != micros.Minute || task.EvictionPriority(record) != keytable.PriorityPinned {
		t.Errorf("the result is %+v, expected Blocked for a minute with a pinned record", task.Result)
	}
}

func TestMarkIfStale_IgnoresKindsThatNeedNoActiveLimit(t *testing.T) {
	endedLimit := windowLimit
	endedLimit.ActiveUntil = now
	staleKinds := []Kind{OpConsume, OpPeek, OpRead, OpForceCharge, OpSetIdempotencyKey}
	for kind := range OpSetIdempotencyKey + 1 {
		task := newTask(kind, endedLimit, 1, 0)
		expected := slices.Contains(staleKinds, kind)
		isStale := task.MarkIfStale(now)
		if isStale != expected || (FindStoreTimeIfStale([]Task{task}) == now) != expected {
			t.Errorf("kind %d: MarkIfStale = %v with the result %+v, expected %v", kind, isStale, task.Result, expected)
		}
	}
}

func TestTask_SeparatesOutcomeDeliveryAndRoute(t *testing.T) {
	for name, test := range map[string]struct {
		task                      Task
		isPending, rejectsRequest bool
	}{
		"new":                 {Task{}, true, false},
		"skipped":             {Task{Route: RouteSkip}, false, false},
		"routed to fallback":  {Task{Route: RouteFallback}, false, false},
		"unconfirmed":         {Task{Delivery: Unconfirmed}, false, false},
		"closed":              {Task{Outcome: Closed}, false, true},
		"shadow rejection":    {Task{Outcome: Rejected, NonEnforcing: true}, false, false},
		"stale shadow":        {Task{Outcome: Stale, NonEnforcing: true}, false, true},
		"stale forced charge": {Task{Outcome: Stale, Kind: OpForceCharge}, false, false},
	} {
		if test.task.IsPending() != test.isPending || test.task.RejectsRequest() != test.rejectsRequest {
			t.Errorf("%s: IsPending = %v and RejectsRequest = %v, expected %v and %v",
				name, test.task.IsPending(), test.task.RejectsRequest(), test.isPending, test.rejectsRequest)
		}
	}
}

func TestRollback_RestoresUsage(t *testing.T) {
	for expectedKind, task := range map[Kind]Task{
		OpRefund:       newTask(OpConsume, windowLimit, 3, 0),
		OpCancelSlot:   newTask(OpConsume, leakyLimit, 1, micros.Second),
		OpReleaseLease: newTask(OpConsume, leaseLimit, 1, 0),
	} {
		record := openRecord(task.Limit, 1)
		execute(&task, record)
		rollback := BuildRollbackTasks([]Task{task})[0]
		rollback.Adjust(record, now)
		if rollback.Kind != expectedKind || rollback.Outcome != Applied || record.Used != 1 {
			t.Errorf("%s: kind %d had outcome %d and left %d used, expected kind %d to leave 1",
				task.Limit.Name, rollback.Kind, rollback.Outcome, record.Used, expectedKind)
		}
	}
}

func TestCancelSlot_DeclinedWhileLaterSlotIsReserved(t *testing.T) {
	record := openRecord(leakyLimit, 1)
	earlier := newTask(OpConsume, leakyLimit, 1, micros.Second)
	later := earlier
	execute(&earlier, record)
	execute(&later, record)

	cancellations := BuildRollbackTasks([]Task{earlier, later, earlier})
	for i, expected := range []Outcome{Declined, Applied, Applied} {
		cancellations[i].Adjust(record, now)
		if actual := cancellations[i].Outcome; actual != expected {
			t.Errorf("cancellation %d has outcome %d, expected %d", i, actual, expected)
		}
	}
}

func TestRollback_RefundsOnlyLockoutThatChargeContributedTo(t *testing.T) {
	lockouts := NewCounter("rule", algorithm.Lockout.KeyTag, FailLocal)
	lockouts.LockoutLimit = algorithm.Lockout.NewLimit(1, micros.Minute, algorithm.MaxUsage)
	charge := newTask(OpConsume, windowLimit, 1, 0)
	charge.Counter.Lockouts = lockouts
	execute(&charge, openRecord(windowLimit, 0))

	for startOffset, expectedUsage := range map[micros.Duration]int64{-1: 1, 0: 0, micros.Second - 1: 0, micros.Second: 1} {
		var lockout algorithm.Record
		lockout.Charge(&lockouts.LockoutLimit, now.Add(startOffset), 1)
		lockoutRefund := BuildRollbackTasks([]Task{charge})[1]
		lockoutRefund.Adjust(&lockout, now.Add(2*micros.Second))
		if lockout.Used != expectedUsage {
			t.Errorf("a lockout from %d µs after the charge has usage %d, expected %d", startOffset, lockout.Used, expectedUsage)
		}
	}
}

func TestTriggersLockout_MatchesByCheckIndex(t *testing.T) {
	lockoutLimit := algorithm.Lockout.NewLimit(1, micros.Minute, algorithm.MaxUsage)
	tasks := []Task{
		{CheckIndex: 0, Limit: windowLimit, Cost: 1, Outcome: Rejected},
		{CheckIndex: 1, Limit: lockoutLimit, Kind: OpPeek, Outcome: Allowed},
		{CheckIndex: 1, Limit: windowLimit, Cost: 1, Outcome: Rejected},
		{CheckIndex: 2, Limit: windowLimit, Cost: 1, Outcome: Rejected},
		{CheckIndex: 2, Limit: lockoutLimit, Kind: OpPeek, Outcome: Rejected},
		{CheckIndex: 3, Limit: windowLimit, Cost: 1, Outcome: Rejected, Estimated: true},
		{CheckIndex: 3, Limit: lockoutLimit, Kind: OpPeek, Outcome: Allowed},
	}
	for i := range tasks {
		if actual := TriggersLockout(tasks, &tasks[i]); actual != (i == 2) {
			t.Errorf("TriggersLockout for task %d = %v, expected true only for task 2", i, actual)
		}
	}
}

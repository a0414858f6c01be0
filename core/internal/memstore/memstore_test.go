package memstore

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/clock"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/internal/testutil/proptest"
)

var (
	counter      = operation.NewCounter("rule", "test", operation.FailLocal)
	twoPerSecond = algorithm.FixedWindow.NewLimit(2, micros.Second, 2)
)

// newManualClock returns a clock whose time is *now.
func newManualClock() (c *clock.Clock, now *time.Time) {
	c = clock.New()
	now = new(time.Unix(1_900_000_000, 0))
	c.CustomNow = func() time.Time { return *now }
	return c, now
}

func newStore() *Store {
	c, _ := newManualClock()
	return New(1_000_000, c)
}

func newConsume(key string, cost int64) operation.Task {
	return counter.NewTask(operation.OpConsume, key, twoPerSecond, cost)
}

func execute(s *Store, tasks ...operation.Task) []operation.Task {
	s.Execute(tasks)
	return tasks
}

func assertUsage(t *testing.T, s *Store, key string, expected int64) {
	t.Helper()
	if actual := execute(s, counter.NewTask(operation.OpRead, key, twoPerSecond, 0))[0].State.Used; actual != expected {
		t.Errorf("the usage of %q is %d, expected %d", key, actual, expected)
	}
}

func TestExecute_RejectedRequestChargesNothing(t *testing.T) {
	stale := newConsume("other", 1)
	stale.Limit.ActiveUntil = 1
	neverFits := newConsume("other", 3)
	neverFits.DecideFromLimit()
	for name, rejected := range map[string]operation.Task{"exhausted": newConsume("exhausted", 1), "stale": stale, "already decided": neverFits} {
		t.Run(name, func(t *testing.T) {
			s := newStore()
			execute(s, newConsume("exhausted", 2))
			if operation.IsAdmitted(execute(s, newConsume("key", 1), rejected)) {
				t.Error("the request was admitted")
			}
			assertUsage(t, s, "key", 0)
		})
	}
}

func TestExecute_AppliesAdjustmentsFirst(t *testing.T) {
	s := newStore()
	refund := operation.BuildRollbackTasks(execute(s, newConsume("key", 2)))[0]
	if tasks := execute(s, newConsume("key", 1), refund); !tasks[0].Charged {
		t.Errorf("the result is %+v, expected a charge of the refunded capacity", tasks[0].Result)
	}
	assertUsage(t, s, "key", 1)
}

func TestExecute_SkipsTaskThatIsNotPending(t *testing.T) {
	s := newStore()
	execute(s, newConsume("key", 1))
	skipped := newConsume("key", 1)
	skipped.Route = operation.RouteSkip
	if actual := execute(s, skipped)[0].Result; actual != (operation.Result{}) {
		t.Errorf("the result is %+v, expected none", actual)
	}
	assertUsage(t, s, "key", 1)
}

func TestExecute_StoresNoEmptyRecord(t *testing.T) {
	s := newStore()
	execute(s, counter.NewTask(operation.OpPeek, "peeked", twoPerSecond, 1))
	execute(s, operation.BuildRollbackTasks(execute(s, newConsume("refunded", 1)))...)
	if s.Len() != 0 {
		t.Errorf("Len() = %d, expected 0", s.Len())
	}
}

func TestBlock_RemainsAfterUsageExpires(t *testing.T) {
	c, now := newManualClock()
	s := New(10, c)
	block := counter.NewTask(operation.OpBlock, "key", twoPerSecond, 0)
	block.BlockDuration = micros.Minute
	execute(s, newConsume("key", 1))
	execute(s, block)

	*now = now.Add(59 * time.Second)
	if actual := execute(s, newConsume("key", 1))[0]; actual.Outcome != operation.Blocked || actual.State.Used != 0 || !s.HasEverBlocked() {
		t.Errorf("the result is %+v, expected Blocked with no usage", actual.Result)
	}
	*now = now.Add(time.Second)
	if actual := execute(s, newConsume("key", 1))[0]; !actual.Charged {
		t.Errorf("the result after the block is %+v, expected a charge", actual.Result)
	}
}

func TestExecute_LocksShardsWithoutDeadlock(t *testing.T) {
	const goroutineCount = 8
	const requestCount = 500
	s := newStore()
	highLimit := algorithm.FixedWindow.NewLimit(1e6, micros.Second, 1e6)
	var goroutines sync.WaitGroup
	for offset := range goroutineCount {
		goroutines.Go(func() {
			for range requestCount {
				var tasks []operation.Task // each goroutine lists the keys in another order
				for i := range goroutineCount {
					tasks = append(tasks, counter.NewTask(operation.OpConsume, strconv.Itoa((offset+i)%goroutineCount), highLimit, 1))
				}
				s.Execute(tasks)
			}
		})
	}
	goroutines.Wait()
	for i := range goroutineCount {
		assertUsage(t, s, strconv.Itoa(i), goroutineCount*requestCount)
	}
}

func TestFastPath_MatchesGeneralPath(t *testing.T) {
	algorithms := []*algorithm.Algorithm{algorithm.FixedWindow, algorithm.SlidingWindow, algorithm.SlidingLog, algorithm.TokenBucket, algorithm.LeakyBucket}
	proptest.Check(t, 300, func(t *rapid.T) {
		c, now := newManualClock()
		fastStore := New(10, c)
		generalStore := New(10, c)
		a := algorithms[rapid.IntRange(0, len(algorithms)-1).Draw(t, "algorithm")]
		limits := []algorithm.Limit{a.NewLimit(5, micros.Second, 5), a.NewLimit(8, 3*micros.Second, 8)}
		for range 40 {
			*now = now.Add(time.Duration(rapid.IntRange(0, 900).Draw(t, "elapsed milliseconds")) * time.Millisecond)
			limit := limits[rapid.IntRange(0, 9).Draw(t, "limit")/9] // the second limit is rare
			task := counter.NewTask(operation.OpConsume, "key", limit, rapid.Int64Range(0, 3).Draw(t, "cost"))
			task.Operation = task.WithMaxWait(micros.Duration(rapid.IntRange(0, 1).Draw(t, "maximum wait in seconds")) * micros.Second)
			general := []operation.Task{task}
			generalStore.lockAndExecute(general)
			if actual := execute(fastStore, task)[0].Result; actual != general[0].Result {
				t.Fatalf("the result is %+v, expected %+v", actual, general[0].Result)
			}
		}
	})
}

package conformance_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

func TestWait_HoldsConcurrencySlotOnlyDuringWork(t *testing.T) {
	limitertest.RunAlgorithms(t, pacingAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(20, time.Second)}, core.Rule{Name: "concurrent", Limit: core.InFlight(4)})
		request := core.Request{Checks: limitertest.NewRequestFor("r", "concurrent").Checks, MaxWait: 2 * time.Second}
		if f.PeekRule("r").Limit > 1 {
			request.MaxWait = 0
			request.Pace = true // the middleware's default for a leaky bucket
		}
		var gauge limitertest.ConcurrencyGauge
		allowedCount, _ := limitertest.RunConcurrently(30, func(int) core.Decision {
			if decision := gauge.RunRequest(f.T, f.Limiter, request, 10*time.Millisecond); decision.Allowed {
				return decision
			}
			return core.Decision{}
		})
		assert.Equal(f.T, "allowed requests", allowedCount, 30)
		assert.Equal(f.T, "peak concurrency", gauge.Peak, 1)
		f.PeekRule("concurrent").AssertRemaining(4)
	})
}

func TestWait_WaiterHoldsNoConcurrencySlot(t *testing.T) {
	limitertest.RunAlgorithms(t, waitAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(1, time.Second)}, core.Rule{Name: "concurrent", Limit: core.InFlight(1)})
		f.TakeCost(1).AssertAllowed()
		var gauge limitertest.ConcurrencyGauge
		var work sync.WaitGroup
		work.Go(func() {
			f.NewResult(gauge.RunRequest(f.T, f.Limiter, withOneHourWait(limitertest.NewRequestFor("r", "concurrent")), time.Second)).AssertAllowed()
		})
		f.AdvanceTo(500 * time.Millisecond)
		// This request still holds the concurrency slot when the rate limit admits the waiter.
		f.NewResult(gauge.RunRequest(f.T, f.Limiter, limitertest.NewRequestFor("concurrent"), time.Second)).AssertAllowed()
		work.Wait()
		assert.Equal(f.T, "peak concurrency", gauge.Peak, 1)
	})
}

func TestWait_EnforcesEveryRuleAtStartTime(t *testing.T) {
	type siteCase struct {
		limit core.Limit
		// At most maxStarts requests may start in less than interval.
		maxStarts int
		interval  time.Duration
	}
	limitertest.RunCases(t, crossWithVariants(waitAlgorithms, map[string]siteCase{
		"leaky site":   {newLeakyPacer(10, time.Second), 1, 100 * time.Millisecond},
		"token site":   {core.TokenBucket(10, time.Second, 1), 1, 100 * time.Millisecond},
		"sliding site": {core.SlidingLog(5, time.Second), 5, time.Second},
	}), func(f *limitertest.Fixture, testCase algorithmVariant[siteCase]) {
		const userCount = 20
		f.UseRules(core.Rule{Name: "user", Limit: testCase.newLimit(1, 10*time.Second)}, core.Rule{Name: "site", Limit: testCase.variant.limit})
		var waiters []*limitertest.PendingRequest
		for i := range userCount {
			user := core.Check{Rule: "user", Key: fmt.Sprint(i)}
			f.TakeRequest(core.Request{Checks: []core.Check{user}}).AssertAllowed()
			waiters = append(waiters, f.StartRequest(withOneHourWait(core.Request{Checks: []core.Check{{Rule: "site", Key: "k"}, user}})))
		}
		var starts []time.Duration
		for _, waiter := range waiters {
			<-waiter.Done
			f.AssertNoError(waiter.Err)
			f.NewResult(waiter.Decision).AssertAllowed()
			starts = append(starts, waiter.EndedAt)
		}
		slices.Sort(starts)
		assert.Between(f.T, "first start", starts[0], 10*time.Second, 11*time.Second)
		assert.Between(f.T, "last start", starts[userCount-1], 10*time.Second, 15*time.Second)
		for i, start := range starts[testCase.variant.maxStarts:] {
			if start-starts[i] < testCase.variant.interval {
				f.Fatalf("admission times %v exceed the site limit", starts)
			}
		}
	})
}

func TestWait_FreesSlotsOfAllCanceledWaiters(t *testing.T) {
	orders := map[string]func([]*limitertest.PendingRequest){
		"in order of arrival": func([]*limitertest.PendingRequest) {},
		"first half reversed": func(waiters []*limitertest.PendingRequest) { slices.Reverse(waiters[:len(waiters)/2]) },
	}
	limitertest.RunCases(t, crossWithVariants(waitAlgorithms, orders), func(f *limitertest.Fixture, testCase algorithmVariant[func([]*limitertest.PendingRequest)]) {
		f.UseLimit(testCase.newLimit(1, 100*time.Millisecond))
		f.TakeCost(1).AssertAllowed()
		var waiters []*limitertest.PendingRequest
		for range 40 {
			waiters = append(waiters, f.StartWaiter(time.Hour))
		}
		testCase.variant(waiters)
		for _, waiter := range waiters {
			waiter.CancelRequest()
		}
		f.StartWaiter(time.Hour).AssertEndsAt(100 * time.Millisecond).AssertAllowed()
	})
}

func TestWait_MaxWaitersIsPerRule(t *testing.T) {
	limitertest.RunAlgorithms(t, waitAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.Configure(core.Config{
			MaxWaiters: 3,
			Rules:      []core.Rule{{Name: "r", Limit: newLimit(1, time.Minute)}, {Name: "other", Limit: newLimit(1, time.Second)}},
		})
		f.TakeRequest(limitertest.NewRequestFor("r", "other")).AssertAllowed()
		for range 3 {
			defer f.StartWaiter(time.Hour).CancelRequest()
		}
		f.StartWaiter(time.Hour).AssertEndsAt(0).AssertExceeded()
		f.StartRequest(withOneHourWait(limitertest.NewRequestFor("other"))).AssertEndsAt(time.Second).AssertAllowed()
	})
}

func TestWait_OnlyQueueHeadQueriesStore(t *testing.T) {
	const waiterCount = 100
	algorithms := slices.Concat(ruletest.WindowAlgorithms, ruletest.InFlightAlgorithms)
	limitertest.RunAlgorithms(t, algorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		const slotDuration = 20 * time.Millisecond
		f.UseLimit(newLimit(1, slotDuration))
		var storeRequestCount atomic.Int64
		f.Observe(core.Observer{StoreCall: func(requests int, _ time.Duration, _ error) { storeRequestCount.Add(int64(requests)) }})
		var gauge limitertest.ConcurrencyGauge
		var work sync.WaitGroup
		waited := make([]time.Duration, waiterCount)
		for i := range waiterCount {
			work.Go(func() {
				waited[i] = f.NewResult(gauge.RunRequest(f.T, f.Limiter, withOneHourWait(limitertest.NewRequestFor("r")),
					slotDuration)).AssertAllowed().Waited
			})
			synctest.Wait()
		}
		work.Wait()
		assert.Equal(f.T, "admitted in order of arrival", slices.IsSorted(waited), true)
		assert.Between(f.T, "longest wait", slices.Max(waited), (waiterCount-1)*slotDuration, 2*waiterCount*slotDuration)
		// A waiter queries the store on arrival, on becoming the queue head, when capacity is due, and
		// to release its lease.
		assert.Between(f.T, "requests to Redis", storeRequestCount.Load(), 0, 5*waiterCount)
	})
}

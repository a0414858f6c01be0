package middleware_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

// sendConcurrently sends requestCount requests concurrently, and counts the responses by
// status.
func sendConcurrently(t *testing.T, app http.Handler, requestCount int) map[int]int {
	var mu sync.Mutex
	var group sync.WaitGroup
	statusCounts := map[int]int{}
	for range requestCount {
		group.Go(func() {
			status := SendGet(t.Context(), app).Code
			mu.Lock()
			defer mu.Unlock()
			statusCounts[status]++
		})
	}
	group.Wait()
	return statusCounts
}

// A startTimeRecorder is a handler that records when it runs, as the time since Epoch.
type startTimeRecorder struct {
	mu         sync.Mutex
	startTimes []time.Duration
}

func (s *startTimeRecorder) handle(HandlerContext) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startTimes = append(s.startTimes, time.Since(Epoch))
}

func TestWait_AdmitsAtConfiguredRate(t *testing.T) {
	for name, test := range map[string]struct {
		limit   core.Limit
		maxWait time.Duration
	}{
		"leaky":   {core.LeakyBucket(1, time.Second, 2), 0},
		"token":   {core.TokenBucket(1, time.Second, 1), 2 * time.Second},
		"fixed":   {core.FixedWindow(1, time.Second), 2 * time.Second},
		"sliding": {core.SlidingWindow(1, time.Second), 2 * time.Second},
		"log":     {core.SlidingLog(1, time.Second), 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
				var recorder startTimeRecorder
				app := newApp(store.NewLimiter(t, SingleRule(test.limit)...), recorder.handle, Middleware{Rule("r", ByIP), MaxWait(test.maxWait)})
				statusCounts := sendConcurrently(t, app, 5)
				if expected := []time.Duration{0, time.Second, 2 * time.Second}; !slices.Equal(recorder.startTimes, expected) || statusCounts[429] != 2 {
					t.Errorf("started at %v with statuses %v, expected %v and two rejections", recorder.startTimes, statusCounts, expected)
				}
			})
		})
	}
}

func TestWait_DisconnectReleasesSlot(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		var recorder startTimeRecorder
		app := newApp(store.NewLimiter(t, SingleRule(core.TokenBucket(1, time.Second, 1))...), recorder.handle, Middleware{Rule("r", ByIP), MaxWait(time.Minute)})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(200*time.Millisecond, cancel)

		SendGet(t.Context(), app)
		for range 2 { // the second request starts with a canceled context
			if status := SendGet(ctx, app).Code; status != http.StatusServiceUnavailable {
				t.Errorf("status = %d for a canceled request, expected 503", status)
			}
		}
		time.Sleep(100 * time.Millisecond)
		SendGet(t.Context(), app)
		if expected := []time.Duration{0, time.Second}; !slices.Equal(recorder.startTimes, expected) {
			t.Errorf("started at %v, expected %v", recorder.startTimes, expected)
		}
	})
}

func TestRefundIf_LimitsConcurrentFailures(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		app := newApp(store.NewLimiter(t, SingleRule(core.SlidingLog(5, time.Minute))...), func(c HandlerContext) {
			time.Sleep(time.Second)
			c.WriteHeader(http.StatusUnauthorized)
		}, Middleware{Rule("r", ByIP), RefundIfStatus(200)})
		if statusCounts := sendConcurrently(t, app, 50); statusCounts[401] != 5 || statusCounts[429] != 45 {
			t.Errorf("status counts = %v, expected 5 failed logins and 45 rejections", statusCounts)
		}
	})
}

func TestRefundIf_DoesNotCreditNextWindow(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		app := newApp(store.NewLimiter(t, SingleRule(core.FixedWindow(2, time.Minute))...), func(c HandlerContext) {
			if IsPathB(c.Request) {
				time.Sleep(2 * time.Second)
				c.WriteHeader(http.StatusBadGateway)
			}
		}, Middleware{Rule("r", ByIP), RefundIfStatus(502), RefundIfStatus(502)})
		SendGet(t.Context(), app)
		time.Sleep(59 * time.Second)
		go SendGet(t.Context(), app, "/b")
		time.Sleep(1500 * time.Millisecond)
		SendGet(t.Context(), app)
		time.Sleep(time.Second)
		if statusCounts := sendConcurrently(t, app, 3); statusCounts[200] != 1 {
			t.Errorf("status counts = %v, expected exactly one 200", statusCounts)
		}
	})
}

func TestInFlight_HoldsSlotUntilHandlerEnds(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		app := newApp(store.NewLimiter(t, SingleRule(core.InFlight(1))...), func(c HandlerContext) {
			if IsPathB(c.Request) {
				time.Sleep(time.Minute) // longer than several lease periods
				panic(http.ErrAbortHandler)
			}
		}, Middleware{Rule("r", ByIP)})
		var panicked atomic.Bool
		go func() {
			defer func() { panicked.Store(recover() != nil) }()
			SendGet(t.Context(), app, "/b")
		}()
		time.Sleep(59 * time.Second)
		if status := SendGet(t.Context(), app).Code; status != 429 {
			t.Errorf("status = %d while a slow handler runs, expected 429", status)
		}
		time.Sleep(time.Second)
		synctest.Wait()
		for range 2 {
			if status := SendGet(t.Context(), app).Code; status != 200 || !panicked.Load() {
				t.Errorf("status = %d after the handler ended (panicked: %v), expected 200 after a panic", status, panicked.Load())
			}
		}
	})
}

func TestSetRules_AppliesToExistingMiddleware(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		limiter := store.NewLimiter(t, SingleRule(core.FixedWindow(10, time.Hour))...)
		app := newApp(limiter, DoNothing, Middleware{Rule("r", ByIP)})
		sendConcurrently(t, app, 50)
		for _, change := range []struct {
			limit           core.Limit
			expectedAllowed int
		}{{core.FixedWindow(20, time.Hour), 10}, {core.InFlight(50), 50}} {
			if err := limiter.SetRules(SingleRule(change.limit)); err != nil {
				t.Fatal(err)
			}
			if statusCounts := sendConcurrently(t, app, 50); statusCounts[200] != change.expectedAllowed {
				t.Errorf("%v: status counts = %v, expected %d allowed", change.limit, statusCounts, change.expectedAllowed)
			}
		}
		if limiter.SetRules([]core.Rule{{Name: "other", Limit: core.Unlimited()}}) == nil {
			t.Error("SetRules removed a rule that the middleware uses, expected an error")
		}
	})
}

func TestRefundIf_ConcurrentLoginsCauseNoLockout(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		app := newApp(store.NewLimiter(t, loginRule), func(HandlerContext) { time.Sleep(time.Second) }, Middleware{Rule("r", ByIP), RefundIfStatus(200)})
		if statusCounts := sendConcurrently(t, app, 6); statusCounts[200] != 5 {
			t.Errorf("status counts = %v, expected 5 allowed", statusCounts)
		}
		if statusCounts := sendConcurrently(t, app, 5); statusCounts[200] != 5 {
			t.Errorf("status counts = %v after the refunds, expected all allowed", statusCounts)
		}
	})
}

func TestInFlight_DelayedRequestsHoldNoSlots(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		limiter := store.NewLimiter(t, core.Rule{Name: "paced", Limit: core.LeakyBucket(20, time.Second, 40)}, core.Rule{Name: "slots", Limit: core.InFlight(4)})
		app := newApp(limiter, func(HandlerContext) { time.Sleep(10 * time.Millisecond) }, Middleware{Rule("paced", Global), Rule("slots", Global)})
		if statusCounts := sendConcurrently(t, app, 30); statusCounts[200] != 30 {
			t.Errorf("status counts = %v, expected all allowed", statusCounts)
		}
	})
}

func TestLeakyBucket_PacesRequestsDelayedByOtherRule(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		var recorder startTimeRecorder
		limiter := store.NewLimiter(t, core.Rule{Name: "paced", Limit: core.LeakyBucket(10, time.Second, 100)}, core.Rule{Name: "user", Limit: core.TokenBucket(1, 10*time.Second, 1)})
		app := newApp(limiter, recorder.handle, Middleware{Rule("paced", Global), Rule("user", ByUserHeader), MaxWait(time.Minute)})
		var group sync.WaitGroup
		for i := range 50 {
			if _, err := limiter.Allow(t.Context(), "user", fmt.Sprint("uid:", i)); err != nil {
				t.Fatal(err)
			}
			group.Go(func() { SendGet(t.Context(), app, fmt.Sprint("User: ", i)) })
		}
		group.Wait()
		var expected []time.Duration
		for i := range time.Duration(50) {
			expected = append(expected, 10*time.Second+i*100*time.Millisecond)
		}
		if !slices.Equal(recorder.startTimes, expected) {
			t.Errorf("started at %v, expected 100 ms apart from 10 s", recorder.startTimes)
		}
	})
}

func TestMaxWaiters_FullQueueDoesNotBlockOtherRules(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		limiter, err := core.New(core.Config{Store: store.NewStore(), MaxWaiters: 3, Rules: []core.Rule{
			{Name: "busy", Limit: core.LeakyBucket(1, time.Minute, 100)}, {Name: "quiet", Limit: core.LeakyBucket(1, time.Second, 100)},
		}})
		if err != nil {
			t.Fatal(err)
		}
		busyStatuses := make(chan map[int]int)
		go func() {
			busyStatuses <- sendConcurrently(t, newApp(limiter, DoNothing, Middleware{Rule("busy", Global)}), 10)
		}()
		time.Sleep(time.Second)
		if statusCounts := sendConcurrently(t, newApp(limiter, DoNothing, Middleware{Rule("quiet", Global)}), 3); statusCounts[200] != 3 {
			t.Errorf("status counts = %v while another rule's queue is full, expected all allowed", statusCounts)
		}
		if statusCounts := <-busyStatuses; statusCounts[200] > 4 {
			t.Errorf("status counts = %v, expected at most 4 allowed with MaxWaiters = 3", statusCounts)
		}
	})
}

func TestBlock_RejectsWithoutWaiting(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		limiter := store.NewLimiter(t, SingleRule(core.FixedWindow(5, time.Minute))...)
		app := newApp(limiter, HandleByHeaders, Middleware{Rule("r", ByUserHeader), MaxWait(Day), WithAllHeaders})
		if err := limiter.Block(t.Context(), "r", "uid:9", time.Hour); err != nil {
			t.Fatal(err)
		}
		for _, s := range []Step{
			{Request: []string{"User: 9"}, Status: 429, BodyContains: `"detail":"blocked"`, Headers: []string{
				"Retry-After: 3600", "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 946688400", `RateLimit: "r";a=0;r=0;w=3600;t=3600`}},
			{Request: []string{"User: 1"}, Status: 200},
		} {
			if err := s.Run(t, app); err != nil {
				t.Error(err)
			}
		}
	})
}

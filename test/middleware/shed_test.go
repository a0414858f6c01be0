package middleware_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
	"github.com/ratelimit/ratelimit/internal/testutil/loadsim"
	"github.com/ratelimit/ratelimit/internal/waitnotify"
	"github.com/ratelimit/ratelimit/middleware"
	"github.com/ratelimit/ratelimit/shed"
)

// A middlewarePair is the same middleware in both adapters.
type middlewarePair struct {
	netHTTP func(http.Handler) http.Handler
	gin     gin.HandlerFunc
}

type shedOption struct {
	netHTTP middleware.ShedOption
	gin     ginlimit.ShedOption
}

func newShedPair(s *shed.Shedder, options ...shedOption) middlewarePair {
	var netHTTPOptions []middleware.ShedOption
	var ginOptions []ginlimit.ShedOption
	for _, o := range options {
		netHTTPOptions = append(netHTTPOptions, o.netHTTP)
		ginOptions = append(ginOptions, o.gin)
	}
	return middlewarePair{middleware.Shed(s, netHTTPOptions...), ginlimit.Shed(s, ginOptions...)}
}

// A chainFactory builds an application in which handle serves GET /a, /b and
// /orders/{id}. pairs lists its middleware, outermost first.
type chainFactory func(handle http.HandlerFunc, pairs ...middlewarePair) http.Handler

func newNetHTTPChain(handle http.HandlerFunc, pairs ...middlewarePair) http.Handler {
	mux := http.NewServeMux()
	for _, pattern := range []string{"GET /a", "GET /b", "GET /orders/{id}"} {
		mux.Handle(pattern, handle)
	}
	var app http.Handler = mux
	for _, pair := range slices.Backward(pairs) {
		app = pair.netHTTP(app)
	}
	return app
}

func newGinChain(handle http.HandlerFunc, pairs ...middlewarePair) http.Handler {
	app := gin.New()
	for _, pair := range pairs {
		app.Use(pair.gin)
	}
	for _, path := range []string{"/a", "/b", "/orders/:id"} {
		app.GET(path, gin.WrapF(handle))
	}
	return app
}

func runOnEachChain(t *testing.T, test func(*testing.T, chainFactory)) {
	t.Run("net-http", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, newNetHTTPChain) }) })
	t.Run("gin", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, newGinChain) }) })
}

// overloadShedder admits requests that never finish, until s starts to reject requests.
func overloadShedder(t *testing.T, s *shed.Shedder) {
	t.Helper()
	for range 1000 {
		s.Admit(shed.Normal)
		if s.Stats().Shed > 0 {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	t.Fatal("nothing was shed after 10 s in which nothing finished")
}

func respondOK(http.ResponseWriter, *http.Request) {}

func TestShed_RespondsWith503Problem(t *testing.T) {
	runOnEachChain(t, func(t *testing.T, newChain chainFactory) {
		s := shed.New(shed.Config{})
		app := newChain(respondOK, newShedPair(s))
		if w := SendGet(t.Context(), app); w.Code != http.StatusOK {
			t.Fatalf("status = %d before the overload, expected 200", w.Code)
		}
		overloadShedder(t, s)
		w := SendGet(t.Context(), app)
		h := w.Header()
		if w.Code != http.StatusServiceUnavailable || h.Get("Retry-After") == "" || h.Get("Cache-Control") != "no-store" ||
			h.Get("Content-Type") != "application/problem+json" || !strings.Contains(w.Body.String(), "#temporary-reduced-capacity") {
			t.Errorf("response = %d %v %s, expected an uncacheable 503 problem with Retry-After", w.Code, h, w.Body)
		}
	})
}

func newRateLimitPair(limiter *core.Limiter, name string, k Key) middlewarePair {
	return middlewarePair{middleware.New(limiter, middleware.Rule(name, k.NetHTTP)), ginlimit.New(limiter, ginlimit.Rule(name, k.Gin))}
}

func TestShed_AppliesOptions(t *testing.T) {
	runOnEachChain(t, func(t *testing.T, newChain chainFactory) {
		skip := func(r *http.Request) bool { return r.URL.Path == "/b" }
		priority := func(r *http.Request) shed.Priority { return shed.Priority(len(r.Header.Get("Paid"))) }
		writeCustomBody := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "overloaded") }
		s := shed.New(shed.Config{})
		app := newChain(respondOK, newShedPair(s,
			shedOption{middleware.ShedSkip(skip), ginlimit.ShedSkip(AdaptToGin(skip))},
			shedOption{middleware.ShedPriority(priority), ginlimit.ShedPriority(AdaptToGin(priority))},
			shedOption{middleware.OnShed(writeCustomBody), ginlimit.OnShed(gin.WrapF(writeCustomBody))},
		))
		overloadShedder(t, s)
		for request, expected := range map[string]string{"/a": "503 overloaded", "/b": "200 ", "Paid: y": "200 "} {
			if w := SendGet(t.Context(), app, request); fmt.Sprint(w.Code, " ", w.Body) != expected {
				t.Errorf("%s: response = %d %s, expected %s", request, w.Code, w.Body, expected)
			}
		}
	})
}

func TestShed_ReportsAllInvalidOptions(t *testing.T) {
	for _, construct := range []func(){
		func() { middleware.Shed(nil, nil, middleware.OnShed(nil), middleware.ShedRoute(nil)) },
		func() { ginlimit.Shed(nil, nil, ginlimit.OnShed(nil), ginlimit.ShedRoute(nil)) },
	} {
		func() {
			defer func() {
				if message := fmt.Sprint(recover()); strings.Count(message, "is nil") != 4 {
					t.Errorf("panic = %s, expected 4 errors about nil arguments", message)
				}
			}()
			construct()
		}()
	}
}

func TestShed_RejectedRequestIsNotCharged(t *testing.T) {
	runOnEachChain(t, func(t *testing.T, newChain chainFactory) {
		s := shed.New(shed.Config{})
		limiter := NewMemoryLimiter(t, core.Rule{Name: "api", Limit: core.SlidingLog(1, time.Hour)})
		limit := newRateLimitPair(limiter, "api", ByIP)
		overloadShedder(t, s)
		for _, app := range []http.Handler{newChain(respondOK, limit, newShedPair(s)), newChain(respondOK, newShedPair(s), limit)} {
			if w := SendGet(t.Context(), app); w.Code != http.StatusServiceUnavailable {
				t.Errorf("status = %d, expected 503", w.Code)
			}
		}
		if w := SendGet(t.Context(), newChain(respondOK, limit)); w.Code != http.StatusOK {
			t.Errorf("status = %d, expected 200 because no shed request was charged", w.Code)
		}
	})
}

func TestByAPI_FindsRouteThroughShedder(t *testing.T) {
	runOnEachChain(t, func(t *testing.T, newChain chainFactory) {
		limiter := NewMemoryLimiter(t, core.Rule{Name: "api", Limit: core.SlidingLog(1, time.Hour)})
		app := newChain(respondOK, newRateLimitPair(limiter, "api", ByAPI), newShedPair(shed.New(shed.Config{})))
		for _, step := range []struct {
			path     string
			expected int
		}{{"/a", 200}, {"/orders/1", 200}, {"/orders/2", 429}} {
			if w := SendGet(t.Context(), app, step.path); w.Code != step.expected {
				t.Errorf("%s: status = %d, expected %d", step.path, w.Code, step.expected)
			}
		}
	})
}

func TestShed_ReleasesPermitOnEveryPath(t *testing.T) {
	wait := func(r *http.Request) { <-r.Context().Done() }
	for name, handle := range map[string]http.HandlerFunc{
		"panic":      func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"disconnect": func(_ http.ResponseWriter, r *http.Request) { wait(r) },
		"stream":     func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush(); time.Sleep(time.Hour) },
		"upgrade": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusSwitchingProtocols)
			time.Sleep(time.Hour)
		},
		"hijack": func(w http.ResponseWriter, _ *http.Request) {
			defer time.Sleep(time.Hour)
			_, _, _ = http.NewResponseController(w).Hijack() // fails on a recorder, but releases the permit first
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEachChain(t, func(t *testing.T, newChain chainFactory) {
				s := shed.New(shed.Config{})
				ctx, cancel := context.WithCancel(t.Context())
				var request sync.WaitGroup
				request.Go(func() {
					defer func() { _ = recover() }()
					SendGet(ctx, newChain(handle, newShedPair(s)))
				})
				synctest.Wait()
				cancel()
				synctest.Wait()
				if stats := s.Stats(); stats.Admitted != 1 || stats.InFlight != 0 {
					t.Errorf("stats = %+v, expected 1 admitted and 0 in flight", stats)
				}
				request.Wait()
			})
		})
	}
}

// sendRequests sends a Poisson stream of rate requests a second for duration. The log
// marks each request that receives a 503 as rejected.
func sendRequests(ctx context.Context, app http.Handler, rate float64, duration time.Duration, path func(sent time.Duration) string) loadsim.Log {
	var log loadsim.Log
	random := rand.New(rand.NewPCG(1, 1))
	for due := time.Duration(0); due < duration; due += time.Duration(random.ExpFloat64() / rate * float64(time.Second)) {
		log = append(log, loadsim.Request{SentAt: due})
	}
	var requests sync.WaitGroup
	start := time.Now()
	for i := range log {
		r := &log[i]
		time.Sleep(r.SentAt - time.Since(start))
		sent := (&http.Request{Method: http.MethodGet, URL: &url.URL{Path: path(r.SentAt)}}).WithContext(ctx)
		requests.Go(func() {
			w := httptest.NewRecorder()
			app.ServeHTTP(w, sent)
			r.Rejected = w.Code == http.StatusServiceUnavailable
			r.Latency = time.Since(start) - r.SentAt
		})
	}
	requests.Wait()
	return log
}

func getPathA(time.Duration) string { return "/a" }

// newWorkerPoolHandler returns a handler with 8 workers that take 80 ms for each request,
// so its capacity is 100 requests a second.
func newWorkerPoolHandler() http.HandlerFunc {
	workers := make(chan struct{}, 8)
	return func(http.ResponseWriter, *http.Request) {
		workers <- struct{}{}
		time.Sleep(80 * time.Millisecond)
		<-workers
	}
}

func TestShed_KeepsThroughputAndLatencyUnderOverload(t *testing.T) {
	runOnEachChain(t, func(t *testing.T, newChain chainFactory) {
		const from, to = 5 * time.Second, 40 * time.Second
		log := sendRequests(t.Context(), newChain(newWorkerPoolHandler(), newShedPair(shed.New(shed.Config{}))), 300, to, getPathA)
		served := log.Throughput(from, to)
		p99 := log.SentBetween(from, to).P99()
		if served < 95 || p99 > 200*time.Millisecond {
			t.Errorf("served %.0f a second with a p99 of %v, expected at least 95 and at most 200ms", served, p99)
		}
	})
}

func TestShed_Fast429sDoNotMaskOverload(t *testing.T) {
	runOnEachChain(t, func(t *testing.T, newChain chainFactory) {
		const from, to = 5 * time.Second, 20 * time.Second
		limiter := NewMemoryLimiter(t, core.Rule{Name: "api", Limit: core.TokenBucket(200, time.Second, 10)})
		log := sendRequests(t.Context(), newChain(newWorkerPoolHandler(), newShedPair(shed.New(shed.Config{})), newRateLimitPair(limiter, "api", Global)), 500, to, getPathA)
		log = log.Filter(func(r loadsim.Request) bool { return r.Latency > 0 })
		served := log.Throughput(from, to)
		p99 := log.SentBetween(from, to).P99()
		if served < 95 || p99 > 200*time.Millisecond {
			t.Errorf("served %.0f a second with a p99 of %v, expected at least 95 and at most 200ms", served, p99)
		}
	})
}

func TestShed_KeepsBaselinePerRoute(t *testing.T) {
	handle := func(_ http.ResponseWriter, r *http.Request) {
		time.Sleep(5 * time.Millisecond)
		if r.URL.Path != "/a" {
			time.Sleep(500 * time.Millisecond)
		}
	}
	getShiftingPath := func(sent time.Duration) string {
		if sent < 3*time.Second {
			return "/a"
		}
		return fmt.Sprint("/orders/", int(sent))
	}
	runOnEachChain(t, func(t *testing.T, newChain chainFactory) {
		noRouter := middleware.Shed(shed.New(shed.Config{}))(http.HandlerFunc(handle))
		for _, app := range []http.Handler{newChain(handle, newShedPair(shed.New(shed.Config{}))), noRouter} {
			if rejectedFraction := sendRequests(t.Context(), app, 300, 9*time.Second, getShiftingPath).RejectedFraction(); rejectedFraction > 0 {
				t.Errorf("%.1f%% were shed, expected none", 100*rejectedFraction)
			}
		}
	})
}

func TestShed_IgnoresReportedDelays(t *testing.T) {
	runOnEachChain(t, func(t *testing.T, newChain chainFactory) {
		start := time.Now()
		app := newChain(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Since(start) / 2)
			waitnotify.Report(w)
			time.Sleep(10 * time.Millisecond)
		}, newShedPair(shed.New(shed.Config{})))
		if rejectedFraction := sendRequests(t.Context(), app, 200, 15*time.Second, getPathA).RejectedFraction(); rejectedFraction > 0 {
			t.Errorf("%.1f%% were shed, expected none", 100*rejectedFraction)
		}
	})
}

func TestShed_AllocatesOnce(t *testing.T) {
	for _, newChain := range []chainFactory{newNetHTTPChain, newGinChain} {
		w := httptest.NewRecorder()
		r := httptest.NewRequest(http.MethodGet, "/orders/7", nil)
		countAllocations := func(app http.Handler) float64 { return testing.AllocsPerRun(1000, func() { app.ServeHTTP(w, r) }) }
		if added := countAllocations(newChain(respondOK, newShedPair(shed.New(shed.Config{})))) - countAllocations(newChain(respondOK)); added > 1 {
			t.Errorf("Shed adds %v allocations, expected at most 1", added)
		}
	}
}

func TestShed_IgnoresLeakyBucketDelays(t *testing.T) {
	runOnEachChain(t, func(t *testing.T, newChain chainFactory) {
		limiter := NewMemoryLimiter(t, core.Rule{Name: "api", Limit: core.LeakyBucket(100, time.Second, 300)})
		work := func(http.ResponseWriter, *http.Request) { time.Sleep(10 * time.Millisecond) }
		app := newChain(work, newShedPair(shed.New(shed.Config{})), newRateLimitPair(limiter, "api", Global))
		if rejectedFraction := sendRequests(t.Context(), app, 300, 15*time.Second, getPathA).RejectedFraction(); rejectedFraction > 0 {
			t.Errorf("%.1f%% were shed, expected none", 100*rejectedFraction)
		}
	})
}

package outbound_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
	"github.com/ratelimit/ratelimit/outbound"
)

const (
	throttledURL = "https://a.test/throttled"
	normalURL    = "https://a.test/"
)

// A throttlingServer responds to throttledURL with status and header, and records the
// arrival times of requests to all other URLs.
type throttlingServer struct {
	status int
	header http.Header

	start    time.Time
	mu       sync.Mutex
	arrivals []time.Duration
}

func newThrottlingServer(retryAfter string) *throttlingServer {
	return &throttlingServer{status: http.StatusTooManyRequests, header: http.Header{"Retry-After": {retryAfter}}, start: time.Now()}
}

func (server *throttlingServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.String() == throttledURL {
		return &http.Response{StatusCode: server.status, Header: server.header, Body: http.NoBody}, nil
	}
	server.mu.Lock()
	defer server.mu.Unlock()
	server.arrivals = append(server.arrivals, time.Since(server.start))
	return respondOK(r)
}

func mustSendRequest(t *testing.T, transport http.RoundTripper, url string) {
	t.Helper()
	body, err := sendRequest(t.Context(), transport, url)
	if err != nil {
		t.Error(err)
		return
	}
	body.Close()
}

func (server *throttlingServer) assertArrivals(t *testing.T, expected ...time.Duration) {
	t.Helper()
	if !slices.Equal(server.arrivals, expected) {
		t.Errorf("actual arrival times %v, expected %v", server.arrivals, expected)
	}
}

func TestRetryAfter_BlocksAllInstances(t *testing.T) {
	const date = "Sat, 01 Jan 2000 00:00:45 GMT" // the synctest clock starts at 00:00:00 on that day
	cases := []struct {
		status                  int
		retryAfter, date        string
		maxRetryAfter, expected time.Duration
	}{
		{status: 429, retryAfter: "30", expected: 30 * time.Second},
		{status: 503, retryAfter: " 1.5 ", expected: 1500 * time.Millisecond},
		{status: 429, retryAfter: date, expected: 45 * time.Second},
		{status: 503, retryAfter: date, date: "Sat, 01 Jan 2000 00:00:40 GMT", expected: 5 * time.Second},
		{status: 429, retryAfter: "99999999999999999999999", expected: 10 * time.Minute},
		{status: 429, retryAfter: "Fri, 31 Dec 9999 23:59:59 GMT", maxRetryAfter: time.Minute, expected: time.Minute},
		{status: 429, retryAfter: "Fri, 31 Dec 1999 23:59:59 GMT"},
		{status: 429, retryAfter: "0"},
		{status: 429, retryAfter: "-5"},
		{status: 429, retryAfter: "Inf"},
		{status: 429},
		{status: 202, retryAfter: "30"},
	}
	storetest.RunOnEachEnvironment(t, func(t *testing.T, environment storetest.Environment) {
		for _, testCase := range cases {
			t.Run(testCase.retryAfter, func(t *testing.T) {
				environment.Run(t, func(t *testing.T, backend storetest.Backend) {
					server := newThrottlingServer(testCase.retryAfter)
					server.status = testCase.status
					server.header["Date"] = []string{testCase.date}
					config := outbound.Config{Base: server, MaxRetryAfter: testCase.maxRetryAfter}
					limit := core.FixedWindow(100, time.Second)
					first := newTransport(t, backend, limit, config)
					second := newTransport(t, backend, limit, config)
					mustSendRequest(t, first, throttledURL)
					mustSendRequest(t, second, "https://b.test/")
					mustSendRequest(t, second, normalURL)
					server.assertArrivals(t, 0, testCase.expected)
				})
			})
		}
	})
}

func TestRetryAfter_PacesCallsAfterBlock(t *testing.T) {
	const callCount = 12
	const interval = 100 * time.Millisecond
	for name, limit := range map[string]core.Limit{
		"long queue":   core.LeakyBucket(10, time.Second, 100),
		"short queue":  core.LeakyBucket(10, time.Second, 3),
		"token bucket": core.TokenBucket(10, time.Second, 1),
	} {
		t.Run(name, func(t *testing.T) {
			storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
				server := newThrottlingServer("30")
				instances := []http.RoundTripper{newTransport(t, backend, limit, outbound.Config{Base: server}), newTransport(t, backend, limit, outbound.Config{Base: server})}
				mustSendRequest(t, instances[0], throttledURL)
				var callers sync.WaitGroup
				for i := range callCount {
					callers.Go(func() { mustSendRequest(t, instances[i%2], normalURL) })
				}
				callers.Wait()
				earliest := 30 * time.Second
				for _, arrival := range server.arrivals {
					if arrival < earliest || arrival > earliest+3*interval {
						t.Fatalf("actual arrival times %v, expected one call every %v after the block", server.arrivals, interval)
					}
					earliest = arrival + interval
				}
			})
		})
	}
}

func TestRetryAfter_DelaysQueuedCalls(t *testing.T) {
	for _, limit := range []core.Limit{core.LeakyBucket(1, time.Second, 5), core.FixedWindow(1, time.Second), core.InFlight(1)} {
		t.Run(limit.String(), func(t *testing.T) {
			storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
				server := newThrottlingServer("30")
				transport := newTransport(t, backend, limit, outbound.Config{Base: roundTripFunc(func(r *http.Request) (*http.Response, error) {
					if r.URL.String() == throttledURL {
						time.Sleep(500 * time.Millisecond)
					}
					return server.RoundTrip(r)
				})})
				go mustSendRequest(t, transport, throttledURL)
				time.Sleep(100 * time.Millisecond)
				mustSendRequest(t, transport, normalURL)
				server.assertArrivals(t, 30500*time.Millisecond)
			})
		})
	}
}

func TestRetryAfter_RejectsIfBlockExceedsMaxWait(t *testing.T) {
	storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
		server := newThrottlingServer("30")
		limit := core.FixedWindow(100, time.Second)
		unbounded := newTransport(t, backend, limit, outbound.Config{Base: server})
		shortMaxWait := newTransport(t, backend, limit, outbound.Config{Base: server, MaxWait: 29 * time.Second})
		mustSendRequest(t, unbounded, throttledURL)
		deadlineCtx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		_, deadlineErr := sendRequest(deadlineCtx, unbounded, normalURL)
		_, maxWaitErr := sendRequest(t.Context(), shortMaxWait, normalURL)
		for _, err := range []error{deadlineErr, maxWaitErr} {
			rejection, ok := errors.AsType[*outbound.RefusedError](err)
			if !ok || !errors.Is(err, core.ErrRefused) || rejection.Decision.Reason != core.Blocked || rejection.Decision.RetryAfter != 30*time.Second {
				t.Errorf("actual error %v, expected a RefusedError for a block of 30s", err)
			}
		}
		if waited := time.Since(server.start); waited != 0 {
			t.Errorf("the calls waited for %v, expected an immediate rejection", waited)
		}
	})
}

func TestWait_EndsOnCancelOrReset(t *testing.T) {
	storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
		server := newThrottlingServer("600")
		limit := core.FixedWindow(100, time.Second)
		transport := newTransport(t, backend, limit, outbound.Config{Base: server})
		mustSendRequest(t, transport, throttledURL)

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		if _, err := sendRequest(ctx, transport, normalURL); !errors.Is(err, context.Canceled) {
			t.Errorf("actual error %v, expected context.Canceled", err)
		}

		operator := backend.NewLimiter(t, core.Rule{Name: "vendor", Limit: limit})
		time.AfterFunc(7*time.Second, func() {
			if err := operator.Reset(t.Context(), "vendor", "api:a.test"); err != nil {
				t.Error(err)
			}
		})
		mustSendRequest(t, transport, normalURL)
		server.assertArrivals(t, 11*time.Second)
	})
}

func TestRetryAfter_AppliesDuringOutage(t *testing.T) {
	storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
		server := newThrottlingServer("30")
		transport := newTransport(t, backend, core.FixedWindow(100, time.Second), outbound.Config{Base: server})
		if backend.Client != nil {
			backend.Client.Close()
		}
		mustSendRequest(t, transport, throttledURL)
		mustSendRequest(t, transport, normalURL)
		server.assertArrivals(t, 30*time.Second)
	})
}

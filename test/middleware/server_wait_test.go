package middleware_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

const kib = 1 << 10

// runWithFakeClock runs test on each adapter, inside a testing/synctest bubble.
func runWithFakeClock(t *testing.T, name string, test func(*testing.T, AppFactory)) {
	t.Run(name, func(t *testing.T) {
		RunOnEachAdapter(t, func(t *testing.T, newApp AppFactory) { synctest.Test(t, func(t *testing.T) { test(t, newApp) }) })
	})
}

// newExhaustedQueueApp returns an app whose leaky bucket delays the next request by period.
func newExhaustedQueueApp(t *testing.T, newApp AppFactory, period time.Duration, handle func(HandlerContext)) http.Handler {
	limiter := NewMemoryLimiter(t, SingleRule(core.LeakyBucket(1, period, 1000))...)
	if _, err := limiter.Allow(t.Context(), "r", "global"); err != nil {
		t.Fatal(err)
	}
	return newApp(limiter, handle, Middleware{Rule("r", Global)})
}

func readThenEcho(c HandlerContext) {
	body, err := io.ReadAll(c.Request.Body)
	if err != nil {
		c.WriteHeader(http.StatusBadRequest)
	}
	_, _ = c.Write(body)
}

func TestWait_DisconnectWithBodyReleasesSlot(t *testing.T) {
	bodies := []requestBody{{size: 1}, {size: 64 * kib}, {size: 64 * kib, chunked: true}, {size: 5000, expectContinue: true}}
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		for _, requestBodySpec := range bodies {
			for _, variant := range []string{"HTTP/1.1", "wrapped", "HTTP/2"} {
				var recorder startTimeRecorder
				start := time.Since(Epoch)
				app := newApp(store.NewLimiter(t, SingleRule(core.TokenBucket(1, time.Second, 1))...), recorder.handle, Middleware{Rule("r", Global), MaxWait(time.Minute)})
				if variant == "wrapped" {
					app = applyWrappers(app, limitBodySize, hideWriter)
				}
				server := startPipeServer(&http.Server{Handler: app}, variant == "HTTP/2")
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(200*time.Millisecond, cancel)

				server.sendRequest(requestBody{}.newRequest(t.Context(), "/a"))
				server.sendRequest(requestBodySpec.newRequest(ctx, "/a"))
				time.Sleep(100 * time.Millisecond)
				server.sendRequest(requestBody{}.newRequest(t.Context(), "/a"))
				server.stop()
				if expected := []time.Duration{start, start + time.Second}; !slices.Equal(recorder.startTimes, expected) {
					t.Errorf("%s, %+v: started at %v, expected %v", variant, requestBodySpec, recorder.startTimes, expected)
				}
			}
		}
	})
}

func TestWait_PreservesBodyAndServerTimeouts(t *testing.T) {
	bodies := []requestBody{{}, {size: 100}, {size: 64*kib + 1}, {size: 100, chunked: true}, {size: 300 * kib, chunked: true},
		{size: 100, expectContinue: true}, {size: 300 * kib, expectContinue: true}}
	for _, requestBodySpec := range bodies {
		for _, http2 := range []bool{false, true} {
			runWithFakeClock(t, fmt.Sprintf("%+v, HTTP2 %v", requestBodySpec, http2), func(t *testing.T, newApp AppFactory) {
				inner := newExhaustedQueueApp(t, newApp, 2*time.Minute, func(c HandlerContext) {
					readThenEcho(c)
					time.Sleep(2 * time.Second) // exceeds the ReadTimeout, which must not cancel the context
					if err := c.Request.Context().Err(); err != nil {
						t.Error(err)
					}
				})
				app := newExhaustedQueueApp(t, newApp, time.Minute, func(c HandlerContext) { inner.ServeHTTP(c.ResponseWriter, c.Request) })
				server := startPipeServer(&http.Server{Handler: app, ReadTimeout: time.Second, WriteTimeout: 3 * time.Second}, http2)
				defer server.stop()
				if status, body := server.sendRequest(requestBodySpec.newRequest(t.Context(), "/a")); status != 200 || body != requestBodySpec.buildText() {
					t.Errorf("status = %d with %d bytes (%.60q), expected 200 with the request's body", status, len(body), body)
				}
			})
		}
	}
}

func TestWait_ServerTimeoutsApplyAfterwards(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		runWithFakeClock(t, fmt.Sprint("slow handler, HTTP2 ", http2), func(t *testing.T, newApp AppFactory) {
			app := newExhaustedQueueApp(t, newApp, time.Minute, func(HandlerContext) { time.Sleep(2 * time.Second) })
			server := startPipeServer(&http.Server{Handler: app, WriteTimeout: time.Second}, http2)
			defer server.stop()
			if status, _ := server.sendRequest(requestBody{}.newRequest(t.Context(), "/a")); status != 0 {
				t.Errorf("status = %d after the WriteTimeout, expected no response", status)
			}
		})
		runWithFakeClock(t, fmt.Sprint("stalled upload, HTTP2 ", http2), func(t *testing.T, newApp AppFactory) {
			server := startPipeServer(&http.Server{Handler: newExhaustedQueueApp(t, newApp, time.Minute, readThenEcho), ReadTimeout: time.Second}, http2)
			defer server.stop()
			body, sender := io.Pipe()
			defer sender.Close()
			go func() { _, _ = sender.Write(make([]byte, 70*kib)) }()
			r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://pipe/a", body)
			if status, _ := server.sendRequest(r); status != 400 || time.Since(Epoch) != time.Minute+time.Second {
				t.Errorf("status = %d after %v, expected 400 one second after the wait", status, time.Since(Epoch))
			}
		})
	}
}

func TestWait_RejectsSlotBeyondUnsuspendableTimeout(t *testing.T) {
	for name, hide := range map[string]Wrapper{"a wrapped writer": hideWriter, "TimeoutHandler": addTimeoutHandler} {
		for _, timeouts := range [][2]time.Duration{{0, 10 * time.Second}, {10 * time.Second, time.Minute}} {
			runWithFakeClock(t, fmt.Sprint(name, timeouts), func(t *testing.T, newApp AppFactory) {
				app := hide(newExhaustedQueueApp(t, newApp, 6*time.Second, readThenEcho))
				server := startPipeServer(&http.Server{Handler: app, ReadTimeout: timeouts[0], WriteTimeout: timeouts[1]}, false)
				defer server.stop()
				var statuses [2]int
				var group sync.WaitGroup
				for i := range statuses {
					group.Go(func() {
						statuses[i], _ = server.sendRequest(requestBody{size: 100 * kib}.newRequest(t.Context(), "/a"))
					})
					synctest.Wait()
				}
				group.Wait()
				if statuses != [2]int{200, 429} {
					t.Errorf("statuses = %v for time slots at 6 s and 12 s, expected 200 and 429", statuses)
				}
			})
		}
	}
}

func TestWait_SlowBodyDoesNotDelayHandler(t *testing.T) {
	runWithFakeClock(t, "with a trailer", func(t *testing.T, newApp AppFactory) {
		server := startPipeServer(&http.Server{Handler: newExhaustedQueueApp(t, newApp, time.Second, func(c HandlerContext) {
			start := time.Since(Epoch)
			body, err := io.ReadAll(c.Request.Body)
			fmt.Fprintf(c, "%v %s %s %v", start, body, c.Request.Trailer.Get("Sum"), err)
		})}, false)
		defer server.stop()
		conn := server.dial()
		defer conn.Close()
		fmt.Fprint(conn, "POST /a HTTP/1.1\r\nHost: pipe\r\nTransfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n2\r\nab\r\n")
		time.Sleep(time.Minute)
		fmt.Fprint(conn, "2\r\ncd\r\n0\r\nSum: 4\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		if actual, _ := io.ReadAll(response.Body); string(actual) != "1s abcd 4 <nil>" {
			t.Errorf("body = %q, expected a start at 1s with the whole body and the trailer", actual)
		}
	})
}

func TestWait_Defers100ContinueForLargeBody(t *testing.T) {
	runWithFakeClock(t, "Expect", func(t *testing.T, newApp AppFactory) {
		server := startPipeServer(&http.Server{Handler: newExhaustedQueueApp(t, newApp, time.Minute, readThenEcho)}, false)
		defer server.stop()
		var continueReceivedAfter time.Duration
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got100Continue: func() { continueReceivedAfter = time.Since(Epoch) }})
		if status, _ := server.sendRequest(requestBody{size: 65 * kib, expectContinue: true}.newRequest(ctx, "/a")); status != 200 || continueReceivedAfter != time.Minute {
			t.Errorf("status = %d with 100 Continue after %v, expected 200 and one minute", status, continueReceivedAfter)
		}
	})
}

type countingReader struct {
	io.Reader
	count *atomic.Int64
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	return n, err
}

func TestWait_BoundsReadAheadMemory(t *testing.T) {
	runWithFakeClock(t, "twice", func(t *testing.T, newApp AppFactory) {
		text := requestBody{size: 64 * kib}.buildText()
		ctx := context.WithValue(t.Context(), http.ServerContextKey, &http.Server{})
		for range 2 { // the first round must release all its buffers
			var bytesRead atomic.Int64
			var group sync.WaitGroup
			app := newExhaustedQueueApp(t, newApp, time.Second, func(c HandlerContext) {
				if n, err := io.Copy(io.Discard, c.Request.Body); n != 64*kib || err != nil {
					t.Errorf("the handler read %d bytes: %v", n, err)
				}
			})
			for range 600 {
				r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/a", countingReader{strings.NewReader(text), &bytesRead})
				group.Go(func() { app.ServeHTTP(httptest.NewRecorder(), r) })
			}
			synctest.Wait()
			if n := bytesRead.Load(); n < 30<<20 || n > 32<<20 {
				t.Errorf("%d bytes were read ahead, expected up to 32 MiB", n)
			}
			group.Wait()
		}
	})
}

package outbound_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
	"github.com/ratelimit/ratelimit/outbound"
)

// A roundTripFunc is a fake transport that calls the function instead of the network.
type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func respondOK(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("ok"))}, nil
}

func newTransport(t *testing.T, backend storetest.Backend, limit core.Limit, config outbound.Config) *outbound.Transport {
	t.Helper()
	config.Rules = []string{"vendor"}
	rule := core.Rule{Name: "vendor", Limit: limit, Plans: map[string]core.Limit{"staff": core.Unlimited()}}
	transport, err := outbound.New(backend.NewLimiter(t, rule), config)
	if err != nil {
		t.Fatal(err)
	}
	return transport
}

func sendRequest(ctx context.Context, transport http.RoundTripper, url string) (io.ReadCloser, error) {
	response, err := transport.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, url, nil))
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func TestTransport_SharesHostLimitAcrossInstances(t *testing.T) {
	storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
		start := time.Now()
		var sentAtSeconds []int
		config := outbound.Config{Base: roundTripFunc(func(r *http.Request) (*http.Response, error) {
			sentAtSeconds = append(sentAtSeconds, int(time.Since(start)/time.Second))
			return respondOK(r)
		})}
		limit := core.LeakyBucket(1, time.Second, 5)
		instances := []http.RoundTripper{newTransport(t, backend, limit, config), newTransport(t, backend, limit, config)}
		for i, url := range []string{"https://a.test/1", "https://A.test:443/2", "https://b.test", "http://a.test:80"} {
			if _, err := sendRequest(t.Context(), instances[i%2], url); err != nil {
				t.Fatal(err)
			}
		}
		if expected := []int{0, 1, 1, 2}; !slices.Equal(sentAtSeconds, expected) {
			t.Errorf("actual send times %v s, expected %v", sentAtSeconds, expected)
		}
	})
}

type closeSpy struct {
	io.Reader
	closed bool
}

func (s *closeSpy) Close() error { s.closed = true; return nil }

func TestTransport_RejectsIfWaitExceedsDeadline(t *testing.T) {
	storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
		client := &http.Client{Timeout: time.Second, Transport: newTransport(t, backend, core.TokenBucket(2, time.Minute, 2), outbound.Config{
			Base: roundTripFunc(respondOK),
			Cost: func(*http.Request) int64 { return 2 },
			Plan: func(r *http.Request) string { return r.URL.RawQuery },
		})}
		for _, url := range []string{"https://a.test", "https://a.test?staff"} {
			response, err := client.Get(url)
			if err != nil {
				t.Fatal(err)
			}
			response.Body.Close()
		}
		body := &closeSpy{}
		_, err := client.Post("https://a.test", "text/plain", body)
		if rejection, ok := errors.AsType[*outbound.RefusedError](err); !ok || rejection.Decision.RetryAfter != time.Minute || !body.closed {
			t.Errorf("actual error %v and body closed = %v, expected a RefusedError with RetryAfter 1m and a closed body", err, body.closed)
		}
	})
}

func TestTransport_ReleasesSlotWhenResponseEnds(t *testing.T) {
	storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
		transport := newTransport(t, backend, core.InFlight(1), outbound.Config{MaxWait: time.Millisecond, Base: roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if r.URL.Path == "/broken" {
				return nil, io.ErrUnexpectedEOF
			}
			return respondOK(r)
		})})
		isSlotInUse := func() bool {
			_, err := sendRequest(t.Context(), transport, "https://a.test/broken")
			return !errors.Is(err, io.ErrUnexpectedEOF)
		}
		for name, endResponse := range map[string]func(io.ReadCloser, context.CancelFunc){
			"closed":   func(body io.ReadCloser, _ context.CancelFunc) { body.Close() },
			"read":     func(body io.ReadCloser, _ context.CancelFunc) { _, _ = io.ReadAll(body) },
			"canceled": func(_ io.ReadCloser, cancel context.CancelFunc) { cancel(); synctest.Wait() },
		} {
			ctx, cancel := context.WithCancel(t.Context())
			body, err := sendRequest(ctx, transport, "https://a.test")
			if err != nil || !isSlotInUse() {
				t.Fatalf("%s: the concurrency slot is not in use: %v", name, err)
			}
			endResponse(body, cancel)
			if isSlotInUse() {
				t.Fatalf("%s: the concurrency slot was not released", name)
			}
		}
	})
}

func TestTransport_KeepsUpgradedConnectionWritable(t *testing.T) {
	storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
		connection, _ := net.Pipe()
		body, err := sendRequest(t.Context(), newTransport(t, backend, core.InFlight(1), outbound.Config{Base: roundTripFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusSwitchingProtocols, Body: connection}, nil
		})}), "https://a.test")
		if _, ok := body.(io.Writer); !ok {
			t.Fatalf("actual body %T and error %v, expected an io.Writer", body, err)
		}
		body.Close()
	})
}

func TestNew_ReportsAllValidationErrors(t *testing.T) {
	lim, _ := core.New(core.Config{Rules: []core.Rule{{Name: "vendor", Limit: core.Unlimited()}}})
	_, err := outbound.New(lim, outbound.Config{Rules: []string{"typo"}, MaxWait: -1, MaxRetryAfter: -1})
	if !errors.Is(err, core.ErrUnknownRule) || !strings.Contains(err.Error(), "MaxWait") || !strings.Contains(err.Error(), "MaxRetryAfter") {
		t.Errorf("actual error %v, expected errors for Rules, MaxWait and MaxRetryAfter", err)
	}
}

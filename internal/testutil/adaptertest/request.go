package adaptertest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// SendGet sends a GET request to app. Each of parts is a header ("Name: value"), a path
// ("/b") or a peer address ("from 10.0.0.1:1"). The defaults are /a and 192.0.2.1.
func SendGet(ctx context.Context, app http.Handler, parts ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/a", nil)
	for _, part := range parts {
		if peer, ok := strings.CutPrefix(part, "from "); ok {
			r.RemoteAddr = peer
		} else if host, ok := strings.CutPrefix(part, "Host: "); ok {
			r.Host = host
		} else if name, value, ok := strings.Cut(part, ": "); ok {
			r.Header.Add(name, value)
		} else {
			r.URL.Path = part
		}
	}
	w := httptest.NewRecorder()
	app.ServeHTTP(w, r)
	return w
}

// HeaderValue returns a callback that reads the named header.
func HeaderValue(name string) func(*http.Request) string {
	return func(r *http.Request) string { return r.Header.Get(name) }
}

// IntHeaderValue returns a callback that reads the named header as an integer, or as 0
// if the header is missing.
func IntHeaderValue(name string) func(*http.Request) int64 {
	return func(r *http.Request) int64 {
		value, _ := strconv.ParseInt(r.Header.Get(name), 10, 64)
		return value
	}
}

// FixedCost returns a callback that gives every request the same cost.
func FixedCost(cost int64) func(*http.Request) int64 {
	return func(*http.Request) int64 { return cost }
}

// IsPathB reports whether r's path is /b, which tests use to select a special case.
func IsPathB(r *http.Request) bool { return r.URL.Path == "/b" }

// GetContractLimit is a CustomLimit callback that selects a limit by the Contract
// header. It returns the zero Limit if the header is missing.
func GetContractLimit(r *http.Request) core.Limit {
	return map[string]core.Limit{
		"small":   core.FixedWindow(3, time.Minute),
		"closed":  core.FixedWindow(0, time.Minute),
		"bucket":  core.TokenBucket(3, time.Minute, 3),
		"invalid": core.FixedWindow(3, 0),
	}[r.Header.Get("Contract")]
}

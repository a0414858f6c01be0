// Package timeoutmark records in a request's context that a Redis call has timed out.
// Calls for the same request shortly afterwards, such as those of inner middleware, then skip Redis,
// so the request waits for only one timeout in total.
package timeoutmark

import (
	"context"
	"sync/atomic"
	"time"
)

// Key is the context key of a request's *Mark.
type Key struct{}

// A Mark is the time of a request's last Redis timeout. Its methods are safe for
// concurrent use, and a nil Mark records nothing.
type Mark struct{ unixNano atomic.Int64 }

// FromContext returns the Mark in ctx, or nil.
func FromContext(ctx context.Context) *Mark {
	m, _ := ctx.Value(Key{}).(*Mark)
	return m
}

// Set records a timeout at the current time.
func (m *Mark) Set() {
	if m != nil {
		m.unixNano.Store(time.Now().UnixNano())
	}
}

// IsSetWithin reports whether a timeout was recorded at most maxAge ago.
func (m *Mark) IsSetWithin(maxAge time.Duration) bool {
	if m == nil {
		return false
	}
	unixNano := m.unixNano.Load()
	return unixNano != 0 && time.Since(time.Unix(0, unixNano)) <= maxAge
}

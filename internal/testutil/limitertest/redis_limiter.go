package limitertest

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
)

// LongTimeout keeps a stall of the test machine from being treated as a Redis outage.
var LongTimeout = core.Timeout(20 * time.Second)

// A RedisLimiter is a limiter on a Redis store that records its log. Methods that return no
// error fail the test if the limiter returns one.
type RedisLimiter struct {
	*core.Limiter
	Log *LogBuffer
	t   *testing.T
}

// NewRedisLimiter returns a limiter on a new Redis store. Its log is printed if the test fails.
func NewRedisLimiter(t *testing.T, client redis.UniversalClient, rules []core.Rule, options ...core.RedisOption) RedisLimiter {
	t.Helper()
	log := &LogBuffer{}
	limiter, err := core.New(core.Config{
		Store: core.NewRedisStore(client, options...), Rules: rules, Logger: slog.New(slog.NewTextHandler(log, nil)),
	})
	assert.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() && log.String() != "" {
			t.Logf("limiter log:\n%s", log)
		}
	})
	return RedisLimiter{limiter, log, t}
}

// TakeChecks calls Take with a request that consists of checks.
func (l RedisLimiter) TakeChecks(checks ...core.Check) core.Decision {
	l.t.Helper()
	decision, err := l.Take(context.Background(), core.Request{Checks: checks})
	if err != nil {
		l.t.Errorf("Take(%+v): %v", checks, err)
	}
	return decision
}

// AllowKey calls Take for one unit.
func (l RedisLimiter) AllowKey(rule, key string) core.Decision {
	l.t.Helper()
	return l.TakeChecks(core.Check{Rule: rule, Key: key})
}

// SendRequests calls AllowKey requestCount times in sequence, and counts the allowed requests.
func (l RedisLimiter) SendRequests(rule, key string, requestCount int) (allowedCount int64) {
	for range requestCount {
		if l.AllowKey(rule, key).Allowed {
			allowedCount++
		}
	}
	return allowedCount
}

// PeekKey calls Peek.
func (l RedisLimiter) PeekKey(rule, key string) core.Decision {
	l.t.Helper()
	decision, err := l.Peek(context.Background(), rule, key)
	if err != nil {
		l.t.Errorf("Peek(%q, %q): %v", rule, key, err)
	}
	return decision
}

// ReserveKey calls Reserve for one unit. The reservation is released when the test ends,
// which stops the renewal of its lease.
func (l RedisLimiter) ReserveKey(rule, key string) *core.Reservation {
	l.t.Helper()
	reservation, err := l.Reserve(context.Background(), core.Request{Checks: []core.Check{{Rule: rule, Key: key}}})
	assert.NoError(l.t, err)
	l.t.Cleanup(func() { _ = reservation.Release(context.Background()) }) // the server may be down by then
	return reservation
}

// AssertFromRedis asserts that Redis made decision (it is not Degraded), and that its
// Allowed and Remaining equal allowed and remaining.
func (l RedisLimiter) AssertFromRedis(decision core.Decision, allowed bool, remaining int64) {
	l.t.Helper()
	if decision.Allowed != allowed || decision.Remaining != remaining || decision.Degraded {
		l.t.Errorf("actual %+v, expected Allowed %t, Remaining %d and not Degraded", decision, allowed, remaining)
	}
}

// AssertDegraded asserts that a failure policy made decision, with the given reason.
// A reason of 0 means that the request was allowed.
func (l RedisLimiter) AssertDegraded(decision core.Decision, reason core.Reason) {
	l.t.Helper()
	if decision.Allowed != (reason == 0) || decision.Reason != reason || !decision.Degraded {
		l.t.Errorf("actual %+v, expected Reason %q and Degraded", decision, reason)
	}
}

// CountRoundTrips returns a counter of the limiter's round trips to Redis from now on.
func (l RedisLimiter) CountRoundTrips() *atomic.Int64 {
	var count atomic.Int64
	l.Observe(core.Observer{StoreCall: func(int, time.Duration, error) { count.Add(1) }})
	return &count
}

// NewMultiKeyChecks returns checks for the keys "k0" to "k7" under rule. That is enough keys
// for the Lua script to use its multi-key path, which updates values in place and rounds
// their expiry times.
func NewMultiKeyChecks(rule string) (checks []core.Check) {
	for i := range 8 {
		checks = append(checks, core.Check{Rule: rule, Key: fmt.Sprint("k", i)})
	}
	return checks
}

// A LogBuffer collects log output. It is safe for concurrent use.
type LogBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *LogBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

func (b *LogBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// CountLines returns the number of lines that contain substring.
func (b *LogBuffer) CountLines(substring string) (count int) {
	for line := range strings.Lines(b.String()) {
		if strings.Contains(line, substring) {
			count++
		}
	}
	return count
}

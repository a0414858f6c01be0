package transport

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/clock"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/batch"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

// longTimeout is never reached by a test that passes.
const longTimeout = 30 * time.Second

var (
	counter      = operation.NewCounter("api", "fw", operation.FailLocal)
	tenPerMinute = algorithm.FixedWindow.NewLimit(10, micros.Minute, 10)
)

// A fixture is a Conn and its Listener.
type fixture struct {
	*Conn
	t             *testing.T
	reportedUsage atomic.Int64 // after the last reported key's tasks
	compensations chan []operation.Task
	healthEvents  chan batch.HealthEvent
}

func newFixture(t *testing.T, client redis.UniversalClient, timeout time.Duration) *fixture {
	const bufferSize = 100
	f := &fixture{t: t, compensations: make(chan []operation.Task, bufferSize), healthEvents: make(chan batch.HealthEvent, bufferSize)}
	f.Conn = New(Config{Client: client, Prefix: "p", Timeout: timeout, Clock: clock.New(), Listener: f})
	return f
}

func startMiniredis(t *testing.T) (*miniredis.Miniredis, *redis.Client) {
	server := miniredis.RunT(t)
	return server, redistest.NewClient(t, server.Addr())
}

// startRing returns a client of two servers, and a key that belongs to each.
func startRing(t *testing.T) (ring *redis.Ring, keys [2]string) {
	addresses := map[string]string{"a": miniredis.RunT(t).Addr(), "b": miniredis.RunT(t).Addr()}
	ring = redistest.CloseOnCleanup(t, redis.NewRing(&redis.RingOptions{Addrs: addresses}))
	for i := 0; keys[0] == "" || keys[1] == ""; i++ {
		key := strconv.Itoa(i)
		shard, err := ring.GetShardClientForKey(key)
		assert.NoError(t, err)
		if shard.Options().Addr == addresses["a"] {
			keys[0] = key
		} else {
			keys[1] = key
		}
	}
	return ring, keys
}

func (f *fixture) RecordReports(reports []operation.KeyReport) {
	for _, report := range reports {
		f.reportedUsage.Store(report.After.Used)
	}
}

func (f *fixture) Compensate(adjustments []operation.Task) {
	if len(adjustments) > 0 {
		f.compensations <- adjustments
	}
}

func (f *fixture) HandleHealthEvent(_ string, event batch.HealthEvent, _ error) {
	f.healthEvents <- event
}

func (f *fixture) ObserveBatch(int, time.Duration, error) {}

func newConsume(key string, cost int64) operation.Task {
	return counter.NewTask(operation.OpConsume, key, tenPerMinute, cost)
}

// execute returns the tasks with their results.
func (f *fixture) execute(tasks ...operation.Task) []operation.Task {
	f.t.Helper()
	assert.NoError(f.t, f.Execute(f.t.Context(), tasks))
	return tasks
}

func (f *fixture) readUsage(key string) int64 {
	f.t.Helper()
	read := f.execute(counter.NewTask(operation.OpRead, key, tenPerMinute, 0))[0]
	assert.Equal(f.t, "Outcome of the read", read.Outcome, operation.Allowed)
	return read.State.Used
}

// receive returns the next value from channel, and fails the test after longTimeout.
func receive[T any](t *testing.T, channel <-chan T) T {
	t.Helper()
	var value T
	select {
	case value = <-channel:
	case <-time.After(longTimeout):
		t.Fatalf("no %T within %v", value, longTimeout)
	}
	return value
}

// An evalHook is a redis.Hook that is called after each EVAL or EVALSHA that succeeded outside a
// pipeline. It can delay the reply, or replace it by an error.
type evalHook func() error

func (hook evalHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		if err := next(ctx, command); err != nil || !strings.HasPrefix(command.Name(), "eval") {
			return err
		}
		return hook()
	}
}

func (evalHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (evalHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

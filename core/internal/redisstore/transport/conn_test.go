package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/batch"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/timeoutmark"
)

func TestExecute_SetsResultWithoutChangingOperation(t *testing.T) {
	server, client := startMiniredis(t)
	f := newFixture(t, client, longTimeout)
	task := newConsume("{k}", 3)
	executed := f.execute(task)[0]
	assert.Equal(t, "Operation", executed.Operation, task.Operation)
	assert.Equal(t, "Charged", executed.Charged, true)
	assert.Equal(t, "reported usage", f.reportedUsage.Load(), 3)
	assert.Equal(t, "the escaped key exists", server.Exists("p:{%7Bk%7D}:api:fw"), true)
	assert.Equal(t, "Outcome above the limit", f.execute(newConsume("{k}", 8))[0].Outcome, operation.Rejected)
}

func TestExecute_AppliesAdjustmentsBeforeRequests(t *testing.T) {
	_, client := startMiniredis(t)
	f := newFixture(t, client, longTimeout)
	f.execute(newConsume("k", 10)) // loads the script for requests, but not that for adjustments
	tasks := f.execute(counter.NewTask(operation.OpReset, "k", tenPerMinute, 0), newConsume("k", 1))
	assert.Equal(t, "Outcome of the reset", tasks[0].Outcome, operation.Applied)
	assert.Equal(t, "usage after the request", tasks[1].State.Used, 1)
}

func TestExecute_ReloadsFlushedScript(t *testing.T) {
	_, client := startMiniredis(t)
	f := newFixture(t, client, longTimeout)
	f.execute(newConsume("k", 1))
	assert.NoError(t, client.ScriptFlush(t.Context()).Err())
	assert.Equal(t, "usage", f.execute(newConsume("k", 1))[0].State.Used, 2)
	assert.Equal(t, "health event count", len(f.healthEvents), 0)
}

func TestExecute_ErrorRepliesAreUnsentAndOpenBreaker(t *testing.T) {
	server, client := startMiniredis(t)
	f := newFixture(t, client, longTimeout)
	f.execute(newConsume("k", 1))
	server.SetError("OOM command not allowed when used memory > 'maxmemory'")
	for range 3 {
		assert.Equal(t, "Delivery", f.execute(newConsume("k", 1))[0].Delivery, operation.Unsent)
	}
	assert.Equal(t, "health event", receive(t, f.healthEvents), batch.OutageStarted)
	assert.Equal(t, "open breakers", f.CountOpenBreakers(), 1)
}

func TestExecute_LostReplyReleasesLease(t *testing.T) {
	server, client := startMiniredis(t)
	client.AddHook(evalHook(func() error { return io.EOF }))
	f := newFixture(t, client, longTimeout)
	leases := operation.NewCounter("api", "if", operation.FailLocal)
	task := f.execute(leases.NewTask(operation.OpConsume, "k", algorithm.InFlight.NewLimit(4, micros.Minute, 4), 1))[0]
	assert.Equal(t, "Delivery", task.Delivery, operation.Unconfirmed)
	assert.Equal(t, "the lease exists", server.Exists("p:{k}:api:if"), true)

	f.execute(receive(t, f.compensations)...)
	assert.Equal(t, "the lease exists after the compensation", server.Exists("p:{k}:api:if"), false)
}

func TestExecute_LateReplyIsRolledBack(t *testing.T) {
	_, client := startMiniredis(t)
	unblock := make(chan struct{})
	client.AddHook(evalHook(func() error {
		<-unblock
		return nil
	}))
	f := newFixture(t, client, 50*time.Millisecond)
	mark := new(timeoutmark.Mark)
	tasks := []operation.Task{newConsume("k", 3)}
	assert.NoError(t, f.Execute(context.WithValue(t.Context(), timeoutmark.Key{}, mark), tasks))
	assert.Equal(t, "Delivery", tasks[0].Delivery, operation.Unconfirmed)
	assert.Equal(t, "the timeout mark is set", mark.IsSetWithin(longTimeout), true)

	close(unblock)
	rollbacks := receive(t, f.compensations)
	healthy := newFixture(t, client, longTimeout)
	assert.Equal(t, "usage before the rollback", healthy.readUsage("k"), 3)
	healthy.execute(rollbacks...)
	assert.Equal(t, "usage after the rollback", healthy.readUsage("k"), 0)
}

func TestExecute_BypassesRedisAfterRequestTimedOut(t *testing.T) {
	server, client := startMiniredis(t)
	f := newFixture(t, client, longTimeout)
	mark := new(timeoutmark.Mark)
	mark.Set()
	tasks := []operation.Task{newConsume("k", 1)}
	assert.NoError(t, f.Execute(context.WithValue(t.Context(), timeoutmark.Key{}, mark), tasks))
	assert.Equal(t, "Delivery", tasks[0].Delivery, operation.Unsent)
	assert.Equal(t, "command count", server.CommandCount(), 0)
}

func TestExecute_CanceledRequestIsRolledBack(t *testing.T) {
	_, client := startMiniredis(t)
	ctx, cancel := context.WithCancel(t.Context())
	unblock := make(chan struct{})
	client.AddHook(evalHook(func() error {
		cancel()
		<-unblock
		return nil
	}))
	f := newFixture(t, client, longTimeout)
	assert.ErrorIs(t, f.Execute(ctx, []operation.Task{newConsume("k", 3)}), context.Canceled)
	close(unblock)
	f.execute(receive(t, f.compensations)...)
	assert.Equal(t, "usage", f.readUsage("k"), 0)
}

func TestExecute_DetectsClosedClient(t *testing.T) {
	_, client := startMiniredis(t)
	f := newFixture(t, client, longTimeout)
	assert.NoError(t, client.Close())
	assert.Equal(t, "Delivery", f.execute(newConsume("k", 1))[0].Delivery, operation.Unsent)
	assert.Equal(t, "IsClientClosed", f.IsClientClosed(), true)
}

func TestExecute_ServersEvaluateSeparately(t *testing.T) {
	ring, keys := startRing(t)
	f := newFixture(t, ring, longTimeout)
	f.execute(newConsume(keys[0], 10))
	tasks := f.execute(newConsume(keys[0], 1), newConsume(keys[1], 1))
	assert.Equal(t, "Outcome on the first server", tasks[0].Outcome, operation.Rejected)
	assert.Equal(t, "Charged on the second server", tasks[1].Charged, true)
}

func TestExecute_ReservesSlotOnlyIfOtherServersAllow(t *testing.T) {
	ring, keys := startRing(t)
	f := newFixture(t, ring, longTimeout)
	buckets := operation.NewCounter("site", "tb", operation.FailLocal)
	reservation := buckets.NewTask(operation.OpConsume, keys[1], algorithm.TokenBucket.NewLimit(1, micros.Minute, 5), 1)
	reservation.MaxWait = micros.Second
	assert.Equal(t, "Charged for an admitted request", f.execute(newConsume(keys[0], 10), reservation)[1].Charged, true)

	executed := f.execute(newConsume(keys[0], 1), reservation)[1]
	assert.Equal(t, "Charged for a rejected request", executed.Charged, false)
	assert.Equal(t, "usage", executed.State.Used, 1)
	assert.Equal(t, "Kind", executed.Kind, operation.OpConsume)
}

func TestProbe_FindsWidestSupportedScope(t *testing.T) {
	type wrappedClient struct{ redis.UniversalClient }
	server, client := startMiniredis(t)
	newProxyClient := func(t *testing.T, ignoreTags bool) redis.UniversalClient {
		proxy := redistest.ShardingProxy{Shards: []*redistest.Server{redistest.Start(t), redistest.Start(t)}, IgnoreTags: ignoreTags}
		return redistest.NewClient(t, proxy.Start(t))
	}
	testCases := []struct {
		name      string
		newClient func(t *testing.T) redis.UniversalClient
		expected  scope
	}{
		{"single server", func(*testing.T) redis.UniversalClient { return client }, oneServer},
		{"unknown topology", func(*testing.T) redis.UniversalClient { return wrappedClient{client} }, oneTag},
		{"sharding proxy", func(t *testing.T) redis.UniversalClient { return newProxyClient(t, false) }, oneTag},
		{"proxy without hash tags", func(t *testing.T) redis.UniversalClient { return newProxyClient(t, true) }, oneKey},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			server.FlushAll()
			f := newFixture(t, testCase.newClient(t), longTimeout)
			actual, err := f.verifyScope(f.router.defaultServer)
			assert.NoError(t, err)
			assert.Equal(t, "scope", actual, testCase.expected)
			assert.Equal(t, "remaining probe keys", len(server.Keys()), 0)

			keys := []string{"a", "b", "c", "d"}
			var tasks []operation.Task
			for _, key := range keys {
				tasks = append(tasks, newConsume(key, 1))
			}
			f.execute(tasks...)
			for _, key := range keys {
				assert.Equal(t, "usage of "+key, f.readUsage(key), 1)
			}
		})
	}
}

func TestExecute_ConcurrentRequestsAreCountedExactly(t *testing.T) {
	_, client := startMiniredis(t)
	f := newFixture(t, client, longTimeout)
	tasks := make([]operation.Task, 3*tenPerMinute.Capacity)
	var callers sync.WaitGroup
	for i := range tasks {
		tasks[i] = newConsume("k", 1)
		callers.Go(func() { assert.ErrorIs(t, f.Execute(t.Context(), tasks[i:i+1]), nil) })
	}
	callers.Wait()
	assert.Equal(t, "charge count", len(operation.BuildRollbackTasks(tasks)), 10)
	assert.Equal(t, "usage", f.readUsage("k"), 10)
}

// An errorReply is an error that a server has sent.
type errorReply string

func (e errorReply) Error() string { return string(e) }

func (errorReply) RedisError() {}

func TestMayHaveRun(t *testing.T) {
	for err, expected := range map[error]bool{
		errorReply("READONLY You can't write against a read only replica."): false,
		errorReply("ERR Error running script: OOM command not allowed"):     false,
		&net.OpError{Op: "dial", Err: errors.New("connection refused")}:     false,
		redis.ErrPoolTimeout: false,
		redis.ErrClosed:      false,

		errorReply("ERR user_script:1: attempt to index a nil value"): true,
		&net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}:         true,
		io.EOF: true,
	} {
		assert.Equal(t, "mayHaveRun("+err.Error()+")", mayHaveRun(err), expected)
	}
}

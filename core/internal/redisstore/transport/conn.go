// Package transport executes tasks in Redis. It reports a failure in each task's Delivery, and
// leaves it to the caller to decide such tasks.
//
// On the caller's goroutine, [Conn.Execute] splits the tasks into one serverRequest for each
// server (split.go, router.go), submits each to that server's batcher, and waits for the results.
// On a batcher's goroutine, the requests of many callers are packed into script calls
// (script_batch.go), which are sent in one round trip (send.go).
//
// A script call is never sent twice after it may have run. If Redis executes tasks whose caller is
// no longer waiting, the [Listener] receives adjustments that reverse them (compensation.go).
package transport

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/internal/clock"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/batch"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/protocol"
	"github.com/ratelimit/ratelimit/internal/timeoutmark"
)

const (
	// MaxTasks bounds the tasks of one call of Execute.
	MaxTasks = min(protocol.MaxKeys, batch.MaxWeight)
	// maxRounds bounds the rounds of one call of Execute, in case a cluster keeps redirecting. The
	// expected maximum is five: one to load the topology, one for the tasks, one for deferred time
	// slots, and two retries in a narrower scope.
	maxRounds = 8
	// bypassTimeoutFactor times Config.Timeout is how long a request bypasses Redis after one of its
	// calls has timed out. That covers the request's inner middleware, but not the end of a long
	// handler.
	bypassTimeoutFactor = 4
	// typicalServerCount is the number of servers that a request can use without an allocation.
	typicalServerCount = 4
)

// Config describes a [Conn].
type Config struct {
	Client redis.UniversalClient
	// Prefix starts every key name.
	Prefix string
	// Timeout is the longest time that a server may be unresponsive.
	Timeout time.Duration
	// Clock is synchronized with the time in Redis's replies.
	Clock    *clock.Clock
	Listener Listener
}

// A Listener receives the events that no caller of Execute is waiting for. Its methods are called
// concurrently, from the goroutines that send batches, so they must not block.
type Listener interface {
	// RecordReports receives what a reply said about each key. It must not retain reports.
	RecordReports(reports []operation.KeyReport)
	// Compensate must execute the adjustments in the background. They reverse what Redis executed
	// for a caller that had stopped waiting, or repeat that caller's adjustments that Redis did not
	// execute. adjustments may be empty.
	Compensate(adjustments []operation.Task)
	// HandleHealthEvent receives a change in a server's health. address is "" unless the server is a
	// shard of a cluster or ring. cause may be nil.
	HandleHealthEvent(address string, event batch.HealthEvent, cause error)
	// ObserveBatch is called once for each batch, when it completes or times out.
	ObserveBatch(requestCount int, latency time.Duration, err error)
}

// A Conn executes tasks through one Redis client. It is safe for concurrent use.
type Conn struct {
	config         Config
	router         router
	multiKey       multiKeySupport
	isClientClosed atomic.Bool
	callPool       sync.Pool // not global, because a channel cannot cross testing/synctest bubbles
}

// New returns a Conn. It does not contact Redis.
func New(config Config) *Conn {
	c := &Conn{config: config}
	c.callPool.New = func() any { return batch.NewCall[serverRequest]() }
	c.initRouter()
	return c
}

// A batchCall is a serverRequest in the form that a batcher queues.
type batchCall = batch.Call[serverRequest]

// A serverRequest is those tasks of one call of Execute that go to one server together. With a
// single server, that is all of the pending tasks.
type serverRequest struct {
	// tasks is the transport's private copy, with the adjustments first. A batch can outlive the
	// caller, so it must not refer to the caller's tasks. To avoid a second copy, package transport
	// modifies these operations in place.
	tasks   []operation.Task
	indexes []int // of each task in the caller's slice
	server  *server
	scope   scope // the widest scope of a script call that may contain the tasks
	// retryScope is set by the batch. It is the widest scope for the tasks that are still pending.
	retryScope scope
}

// Execute executes the pending tasks, of which the adjustments must come first. Each of them gets
// either an Outcome, or the Delivery Unsent or Unconfirmed. Execute returns an error only if ctx
// ends, and then rolls back the request's charges in the background.
//
// A request that spans servers is evaluated by each server separately. If one rejects it, the
// caller must roll back what the others charged.
func (c *Conn) Execute(ctx context.Context, tasks []operation.Task) error {
	var buffer [typicalServerCount]*batchCall
	timeoutMark := timeoutmark.FromContext(ctx)
	maxScope := oneServer
	// Each round sends the tasks that are still pending, until there are none.
	for round := 0; round < maxRounds && !timeoutMark.IsSetWithin(bypassTimeoutFactor*c.config.Timeout); round++ {
		calls := c.splitPending(buffer[:0], tasks, maxScope)
		if len(calls) == 0 {
			return nil
		}
		for _, call := range calls {
			call.Value.server.batcher.Submit(call)
		}
		hasTimedOut := false
		for i, call := range calls {
			isCanceled, err := waitForResult(ctx, call)
			if isCanceled {
				c.compensateCanceled(slices.Clone(tasks), calls[i:])
				return ctx.Err()
			}
			hasTimedOut = hasTimedOut || errors.Is(err, batch.ErrReplyTimeout) || errors.Is(err, batch.ErrQueueTimeout)
			maxScope = narrowerScope(maxScope, c.collectResults(tasks, call, err))
		}
		if hasTimedOut {
			timeoutMark.Set()
			break
		}
	}
	MarkPendingUnsent(tasks)
	return nil
}

// MarkPendingUnsent sets the Delivery of each pending task to Unsent.
func MarkPendingUnsent(tasks []operation.Task) {
	for i := range tasks {
		if tasks[i].IsPending() {
			tasks[i].Delivery = operation.Unsent
		}
	}
}

// waitForResult returns the call's result, or isCanceled if ctx ends first.
func waitForResult(ctx context.Context, call *batchCall) (isCanceled bool, err error) {
	ctxDone := ctx.Done()
	if ctxDone == nil {
		return false, <-call.Done() // a receive is cheaper than a select
	}
	select {
	case err := <-call.Done():
		return false, err
	case <-ctxDone:
		return true, nil
	}
}

// collectResults copies the results of a call that ended with callErr into the caller's tasks. It
// returns the widest scope in which to send those that are still pending.
func (c *Conn) collectResults(tasks []operation.Task, call *batchCall, callErr error) (retryScope scope) {
	request := &call.Value
	if errors.Is(callErr, batch.ErrReplyTimeout) {
		// The batch may still write to request.tasks, but never to request.indexes.
		for _, index := range request.indexes {
			tasks[index].Delivery = operation.Unconfirmed
		}
		return oneServer
	}
	for i, index := range request.indexes {
		tasks[index].Result = request.tasks[i].Result
		if callErr != nil && tasks[index].IsPending() {
			tasks[index].Delivery = operation.Unsent
		}
	}
	retryScope = request.retryScope
	c.recycleCall(call)
	return retryScope
}

func (c *Conn) recycleCall(call *batchCall) {
	request := &call.Value
	clear(request.tasks)
	*request = serverRequest{tasks: request.tasks[:0], indexes: request.indexes[:0]}
	c.callPool.Put(call)
}

// AcceptsBackgroundWork reports whether tasks for escapedKey that no request is waiting for should
// be sent now; see [batch.Batcher.AcceptsBackgroundWork].
func (c *Conn) AcceptsBackgroundWork(escapedKey string) bool {
	return c.findServer(escapedKey).batcher.AcceptsBackgroundWork()
}

// IsClientClosed reports whether a call has failed because the application closed the client. No
// later call can succeed.
func (c *Conn) IsClientClosed() bool { return c.isClientClosed.Load() }

// CountOpenBreakers returns the number of servers whose circuit breaker is open or half-open.
func (c *Conn) CountOpenBreakers() int {
	count := 0
	if c.router.defaultServer.batcher.IsBreakerOpen() {
		count++
	}
	for _, shard := range *c.router.shardsByAddress.Load() {
		if shard.batcher.IsBreakerOpen() {
			count++
		}
	}
	return count
}

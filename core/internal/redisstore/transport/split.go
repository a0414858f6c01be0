package transport

import (
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/protocol"
)

// splitPending copies the pending tasks that are to be sent in this round into calls, which it
// appends to the empty slice calls. The tasks of one call have the same server, and fit maxScope.
func (c *Conn) splitPending(calls []*batchCall, tasks []operation.Task, maxScope scope) []*batchCall {
	maxScope = narrowerScope(maxScope, c.assumedScope())
	var escaper keyEscaper
	for i := range tasks {
		if !tasks[i].IsPending() {
			continue
		}
		t := tasks[i]
		escaper.escapeInPlace(&t.Operation)
		taskScope := maxScope
		if c.router.cluster != nil && (t.Kind == operation.OpSetIdempotencyKey || followsIdempotencyKey(tasks, i)) {
			// A cross-slot script skips single keys that have moved, but an idempotency key and its
			// charge must be executed together or not at all.
			taskScope = narrowerScope(taskScope, oneTag)
		}
		if t.Kind == operation.OpSetIdempotencyKey && taskScope == oneKey {
			tasks[i].Route = operation.RouteSkip // it cannot share a script call with its charge
			continue
		}
		server := c.findServer(t.Key)
		callIndex := slices.IndexFunc(calls, func(call *batchCall) bool {
			request := &call.Value
			return request.server == server && request.scope == taskScope && taskScope.allows(&request.tasks[0], &t)
		})
		if callIndex < 0 {
			callIndex = len(calls)
			calls = append(calls, c.newCall(server, taskScope))
		}
		request := &calls[callIndex].Value
		request.tasks = append(request.tasks, t)
		request.indexes = append(request.indexes, i)
		calls[callIndex].Weight = len(request.tasks)
	}
	calls = c.deferSlotReservations(calls)
	if len(tasks) > 1 && !operation.IsAdmitted(tasks) {
		convertToPeeks(calls) // the request has been rejected, but its decision reports every usage
	}
	return calls
}

func (c *Conn) newCall(server *server, maxScope scope) *batchCall {
	call := c.callPool.Get().(*batchCall)
	call.Value.server = server
	call.Value.scope = maxScope
	return call
}

// A keyEscaper caches the last key that it escaped, so that a huge key that several rules of a
// request share is hashed only once.
type keyEscaper struct{ key, escapedKey string }

// escapeInPlace escapes the key of o, which must be the transport's private copy.
func (e *keyEscaper) escapeInPlace(o *operation.Operation) {
	if o.IsKeyEscaped {
		return
	}
	if e.escapedKey == "" || o.Key != e.key {
		e.key = o.Key
		e.escapedKey = protocol.EscapeKey(o.Key)
	}
	o.Key = e.escapedKey
	o.IsKeyEscaped = true
}

// deferSlotReservations removes the calls that reserve a time slot, unless all calls do. Their
// tasks stay pending until the next round, when it is known whether the other servers allow the
// request. A time slot cannot be rolled back once a later slot has been reserved.
func (c *Conn) deferSlotReservations(calls []*batchCall) []*batchCall {
	if len(calls) <= 1 || !slices.ContainsFunc(calls, func(call *batchCall) bool { return !reservesSlot(call) }) {
		return calls
	}
	return slices.DeleteFunc(calls, func(call *batchCall) bool {
		isDeferred := reservesSlot(call)
		if isDeferred {
			c.recycleCall(call)
		}
		return isDeferred
	})
}

func reservesSlot(call *batchCall) bool {
	return slices.ContainsFunc(call.Value.tasks, func(t operation.Task) bool {
		return t.Kind == operation.OpConsume && (t.Limit.IsLeakyBucket || t.CanReserveSlot())
	})
}

// convertToPeeks changes each OpConsume in the calls' private copies to an OpPeek.
func convertToPeeks(calls []*batchCall) {
	for _, call := range calls {
		for i := range call.Value.tasks {
			if t := &call.Value.tasks[i]; t.Kind == operation.OpConsume {
				t.Operation = t.WithKind(operation.OpPeek)
			}
		}
	}
}

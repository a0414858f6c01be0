package fallback

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
	"weak"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/protocol"
)

const (
	// flushInterval is the time between flushes while entries are pending. It bounds how late an idle
	// instance probes a server, once its circuit breaker allows that.
	flushInterval = 100 * time.Millisecond
	// chunkSize is the number of entries that are sent at a time, so that a large write-back does not
	// delay requests.
	chunkSize = 100
	// maxTasksPerChunk allows for an idempotency key before each entry.
	maxTasksPerChunk = 2 * chunkSize
	// maxIdempotencyKeyTTL bounds the memory in Redis of the idempotency keys for long windows. A
	// charge that is repeated later than this counts twice.
	maxIdempotencyKeyTTL = 10 * micros.Minute
	// idempotencyKeyTag ends the name of an idempotency key; see docs/redis-format.md.
	idempotencyKeyTag = "wb"
)

// This declaration fails to compile unless a chunk fits one script call.
const _ = uint(protocol.MaxKeys - maxTasksPerChunk)

// A flushTimer starts flushes, at most one at a time.
type flushTimer struct {
	timer            *time.Timer
	isFlushScheduled bool // the timer is set, or its flush is running
	shouldFlushAgain bool // the running flush must be followed by another without delay
}

// StartFlush starts a flush without delay if entries are pending. Call it when a server seems to have
// recovered.
func (f *Fallback) StartFlush() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.queue.pendingCount > 0 {
		f.scheduleFlush(0)
	}
}

// scheduleFlush ensures that a flush starts within delay, which is 0 or flushInterval. If a flush is
// running, the delay is counted from its end.
func (f *Fallback) scheduleFlush(delay time.Duration) {
	q := &f.queue
	switch {
	case q.timer == nil:
		// With a weak pointer, a store that the application discards during an outage can be collected.
		// It would otherwise retry until its last entry expired, which can take a month.
		weakFallback := weak.Make(f)
		q.timer = time.AfterFunc(delay, func() {
			if f := weakFallback.Value(); f != nil {
				f.flush()
			}
		})
	case !q.isFlushScheduled || delay == 0 && q.timer.Stop():
		q.timer.Reset(delay)
	case delay == 0:
		q.shouldFlushAgain = true
	}
	q.isFlushScheduled = true
}

// flush makes one attempt to write each entry that is in the queue when it starts. It runs on the
// timer's goroutine, and locks f.mu.
func (f *Fallback) flush() {
	f.mu.Lock()
	defer f.mu.Unlock()
	q := &f.queue
	var unwritten []*entry
	for remainingCount := len(q.entries); remainingCount > 0; {
		size := min(remainingCount, chunkSize)
		chunk := q.entries[:size:size]
		q.entries = q.entries[size:]
		remainingCount -= size
		unwritten = append(unwritten, f.writeChunk(chunk)...)
	}
	q.entries = append(unwritten, q.entries...)
	q.isFlushScheduled = false
	switch {
	case q.pendingCount == 0:
		// Release the memory, which a map does not do when its entries are deleted.
		q.entries = nil
		q.chargesByKey = nil
		q.leasesByID = nil
		f.recoveryEndsAt.Store(int64(f.clock.Now().Add(peerWriteBackLag)))
	case q.shouldFlushAgain:
		f.scheduleFlush(0)
	default:
		f.scheduleFlush(flushInterval)
	}
	q.shouldFlushAgain = false
}

// writeChunk sends the entries that are due and whose servers are ready, and returns those that are
// still pending. It unlocks f.mu while it waits for Redis.
func (f *Fallback) writeChunk(chunk []*entry) (unwritten []*entry) {
	now := f.clock.Now()
	var tasks []operation.Task
	var sent []*entry
	for _, e := range chunk {
		switch {
		case !e.isValidAt(now) || e.isFullyRefunded():
			f.queue.removeEntry(e)
		case f.remote.IsClientClosed():
			f.queue.droppedCount++
			f.queue.removeEntry(e)
		case now < e.notBefore || !f.remote.AcceptsBackgroundWork(e.adjustment.Key):
			unwritten = append(unwritten, e)
		default:
			f.markSent(e, now)
			tasks = e.appendTasks(tasks)
			sent = append(sent, e)
		}
	}
	f.mu.Unlock()
	if tasks != nil {
		f.remote.WriteBack(tasks)
	}
	f.mu.Lock()

	// Without the idempotency keys, there is one task for each sent entry.
	tasks = slices.DeleteFunc(tasks, func(t operation.Task) bool { return t.Kind == operation.OpSetIdempotencyKey })
	for i, e := range sent {
		isIdempotent := e.isCharge() || e.adjustment.Limit.UsesLeases
		switch delivery := tasks[i].Delivery; {
		case delivery == operation.Unsent || delivery == operation.Unconfirmed && isIdempotent:
			unwritten = append(unwritten, e)
		case delivery == operation.Unconfirmed: // a refund, which must not run twice
			f.queue.droppedCount++
			f.queue.removeEntry(e)
		default:
			f.queue.writtenCount++
			f.subtractWrittenUnits(e)
			f.queue.removeEntry(e)
		}
	}
	return unwritten
}

// markSent prepares e for its first attempt. A charge gets its final cost and its idempotency key, so
// that Redis applies it once, however often it is sent.
func (f *Fallback) markSent(e *entry, now micros.Time) {
	if e.isSent {
		return
	}
	e.isSent = true
	if !e.isCharge() {
		return
	}
	e.idempotencyKey = strconv.FormatUint(rand.Uint64(), 36)
	// Every attempt must use the same TTL. A shorter one would change the key's window, and Redis
	// could then treat the key as expired and apply the charge again.
	e.idempotencyKeyTTL = min(e.expiresAt.Sub(now)+peerWriteBackLag, maxIdempotencyKeyTTL)
	if local := f.findLocalRecord(e.adjustment.ID); local != nil && e.adjustment.Limit.IsBucket {
		e.adjustment = withCost(e.adjustment, local.estimateUndrainedCost(e, now))
	}
}

// appendTasks appends the tasks for one attempt to write e, which markSent must have prepared.
func (e *entry) appendTasks(tasks []operation.Task) []operation.Task {
	if !e.isCharge() {
		return append(tasks, operation.Task{Operation: e.adjustment})
	}
	charge := withDeadline(e.adjustment, e.expiresAt)

	// The idempotency key is stored as a fixed window that allows one request.
	limit := algorithm.FixedWindow.NewLimit(1, e.idempotencyKeyTTL, 1)
	limit.ActiveFrom = charge.Limit.ActiveFrom
	limit.ActiveUntil = charge.Limit.ActiveUntil
	counter := operation.NewCounter(e.idempotencyKey, idempotencyKeyTag, operation.FailLocal)
	setKey := counter.NewTask(operation.OpSetIdempotencyKey, charge.Key, limit, 1)
	setKey.IsKeyEscaped = true
	return append(tasks, setKey, operation.Task{Operation: charge})
}

// withDeadline returns a copy of charge that is stale from deadline. A suspended server can execute a
// command long after it was sent, and must not apply a charge that has expired by then.
func withDeadline(charge operation.Operation, deadline micros.Time) operation.Operation {
	charge.Limit.ActiveUntil = min(charge.Limit.ActiveUntil, deadline)
	return charge
}

// subtractWrittenUnits updates the key's local record after e has been written. After the key's last
// charge, only the peers' units are still unwritten, and only for peerWriteBackLag.
func (f *Fallback) subtractWrittenUnits(e *entry) {
	local := f.findLocalRecord(e.adjustment.ID)
	if local == nil || !e.isCharge() {
		return
	}
	local.unwrittenUnits = max(local.unwrittenUnits-e.adjustment.Cost, 0)
	if f.queue.findNewestCharge(e.adjustment.ID) == &e.chargeNode {
		if local.share == 1 {
			local.unwrittenUnits = 0
		}
		local.unwrittenUntil = min(local.unwrittenUntil, f.clock.Now().Add(peerWriteBackLag))
	}
}

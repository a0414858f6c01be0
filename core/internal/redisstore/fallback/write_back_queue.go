package fallback

import (
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/protocol"
	"github.com/ratelimit/ratelimit/internal/list"
)

const (
	// maxEntries bounds the memory of the write-back queue. Further entries are dropped.
	maxEntries = 100_000
	// maxDialLag is how long the client may continue to dial for a call that has timed out. Such a call
	// can reach Redis after the calls that were sent later.
	maxDialLag = 500 * micros.Millisecond
)

// A writeBackQueue has the adjustments that must still be made in Redis. Fallback.mu guards it.
type writeBackQueue struct {
	// entries is in order of creation. A flush takes entries from it, and returns the unwritten ones.
	entries []*entry
	// pendingCount also counts the entries that a flush has taken, and the two maps also index them.
	pendingCount int
	chargesByKey map[keytable.ID]*list.List[*entry] // oldest first; no list is empty
	leasesByID   map[algorithm.LeaseID]*entry

	writtenCount, droppedCount int64
	flushTimer
}

// An entry is one adjustment in the write-back queue: a charge, a refund, a lease or a release.
type entry struct {
	// adjustment has an escaped key. A charge's adjustment is replaced when its cost changes, which is
	// possible only until it is first sent.
	adjustment operation.Operation
	notBefore  micros.Time // the earliest time to send the entry
	expiresAt  micros.Time // from this time the adjustment would have no effect
	isCanceled bool
	isSent     bool // the entry has been sent at least once, so Redis may have executed it

	// isNewLease marks a lease that was granted locally, as opposed to one whose renewal failed.
	isNewLease bool

	// These are set only for a charge, which combines consecutive requests for one key.
	firstChargedAt, lastChargedAt micros.Time
	idempotencyKey                string // is generated when the charge is first sent
	idempotencyKeyTTL             micros.Duration
	chargeNode                    list.Node[*entry] // in chargesByKey
}

func (e *entry) isValidAt(now micros.Time) bool { return !e.isCanceled && now < e.expiresAt }

func (e *entry) isCharge() bool { return e.adjustment.Kind == operation.OpForceCharge }

// isFullyRefunded reports whether e is a charge that has no units left to write.
func (e *entry) isFullyRefunded() bool { return e.isCharge() && e.adjustment.Cost == 0 }

// withCost returns a copy of o with another Cost.
func withCost(o operation.Operation, cost int64) operation.Operation {
	o.Cost = cost
	return o
}

// copyForQueue returns a copy of o that can be sent to Redis, and that shares no memory with the
// caller's key, which may be huge or part of a request's buffer.
func copyForQueue(o operation.Operation) operation.Operation {
	o = protocol.WithEscapedKey(o).WithMaxWait(0)
	o.Key = strings.Clone(o.Key)
	o.ChargedLocally = false
	return o
}

// enqueue appends an entry for adjustment, and schedules a flush. It returns nil if the queue is full.
func (f *Fallback) enqueue(adjustment operation.Operation, expiresAt micros.Time) *entry {
	q := &f.queue
	if q.pendingCount >= maxEntries {
		q.droppedCount++
		return nil
	}
	if q.chargesByKey == nil {
		q.chargesByKey = map[keytable.ID]*list.List[*entry]{}
		q.leasesByID = map[algorithm.LeaseID]*entry{}
	}
	e := &entry{adjustment: copyForQueue(adjustment), expiresAt: expiresAt}
	q.entries = append(q.entries, e)
	q.pendingCount++
	f.recoveryEndsAt.Store(recoveryEndUnknown)
	f.scheduleFlush(flushInterval)
	return e
}

// enqueueCharge queues the cost of o, which was charged locally at now and left the key's local
// record in state. It adds the cost to the key's newest charge if it can.
func (f *Fallback) enqueueCharge(o *operation.Operation, state algorithm.State, now micros.Time) {
	var charge *entry
	if newest := f.queue.findNewestCharge(o.ID); newest != nil && newest.Value.canMerge(&o.Limit, now) {
		charge = newest.Value
	} else {
		charge = f.enqueue(withCost(o.WithKind(operation.OpForceCharge), 0), state.Expires)
		if charge == nil {
			return
		}
		charge.firstChargedAt = now
		f.queue.indexCharge(charge)
	}
	charge.adjustment = mergeCharge(charge.adjustment, o.Cost, state)
	charge.lastChargedAt = now
	charge.expiresAt = state.Expires
}

// canMerge reports whether units that are used at now under limit can be added to the charge e. The
// units of a charge expire together, so under a sliding limit they must be in one slice of the window.
func (e *entry) canMerge(limit *algorithm.Limit, now micros.Time) bool {
	if e.isSent || !e.isValidAt(now) || e.adjustment.Limit.Rate != limit.Rate {
		return false
	}
	return !limit.IsSliding || e.firstChargedAt.Truncate(limit.SliceLength()) == now.Truncate(limit.SliceLength())
}

// mergeCharge returns a copy of charge with cost added. The copy applies as of state.At, so that a
// fixed window starts in Redis at the same time as it did locally.
func mergeCharge(charge operation.Operation, cost int64, state algorithm.State) operation.Operation {
	charge.Cost = min(charge.Cost+cost, algorithm.MaxUsage)
	charge.Receipt = algorithm.Receipt{At: state.At}
	return charge
}

func (q *writeBackQueue) indexCharge(charge *entry) {
	id := charge.adjustment.ID
	if q.chargesByKey[id] == nil {
		q.chargesByKey[id] = new(list.List[*entry])
	}
	charge.chargeNode.Value = charge
	q.chargesByKey[id].PushBack(&charge.chargeNode)
}

// findNewestCharge returns the last node in the key's list of charges, or nil.
func (q *writeBackQueue) findNewestCharge(id keytable.ID) *list.Node[*entry] {
	if charges := q.chargesByKey[id]; charges != nil {
		return charges.Back()
	}
	return nil
}

// subtractFromUnsentCharge subtracts refund from the queued charge that it refers to. It reports false
// if there is no such charge, or if that charge or a newer one has been sent.
func (q *writeBackQueue) subtractFromUnsentCharge(refund *operation.Operation) bool {
	for node := q.findNewestCharge(refund.ID); node != nil && !node.Value.isSent; node = node.Prev() {
		charge := node.Value
		includesRefundedUnits := refund.ChargedLocally && charge.firstChargedAt <= refund.Receipt.At && refund.Receipt.At <= charge.lastChargedAt
		isRefundedLockout := refund.IsLockout() && refund.Receipt.ContributedToLockout(charge.firstChargedAt)
		if includesRefundedUnits || isRefundedLockout {
			charge.adjustment = withCost(charge.adjustment, max(charge.adjustment.Cost-refund.Cost, 0))
			return true
		}
	}
	return false
}

// enqueueRefund queues a refund for as long as its charge can count.
func (f *Fallback) enqueueRefund(refund *operation.Operation, now micros.Time) {
	if !refund.IsLockout() {
		f.enqueue(*refund, refund.Receipt.At.Add(refund.Limit.Window))
		return
	}
	// Every refund under a rule with a lockout comes with a lockout refund. To keep those from filling
	// the queue, they are queued only if the key is known to have a lockout.
	hasQueuedLockout := refund.ChargedLocally && f.queue.findNewestCharge(refund.ID) != nil
	if hasQueuedLockout || f.loadSnapshot(refund.ID, now).state.Expires > now {
		f.enqueue(*refund, now.Add(refund.Limit.Window))
	}
}

// enqueueNewLease queues the creation of the lease that was granted locally to t.
func (f *Fallback) enqueueNewLease(t *operation.Task) {
	renewal := t.BuildRollback().WithKind(operation.OpRenewLease) // has the lease's receipt
	if lease := f.enqueueLease(renewal); lease != nil {
		lease.isNewLease = true
	}
}

// enqueueLease queues an OpRenewLease, which creates the lease if Redis does not have it. After that,
// the holder's own renewals keep the lease. It returns nil if the lease is already queued or the
// queue is full.
func (f *Fallback) enqueueLease(renewal operation.Operation) *entry {
	leaseID := renewal.Receipt.LeaseID()
	if f.queue.leasesByID[leaseID] != nil {
		return nil
	}
	lease := f.enqueue(renewal, micros.MaxTimestamp)
	if lease != nil {
		f.queue.leasesByID[leaseID] = lease
	}
	return lease
}

// enqueueRelease cancels any queued renewal of a lease, and queues its release unless Redis cannot
// have the lease. A release is idempotent, and is needed only until the lease expires by itself.
func (f *Fallback) enqueueRelease(release *operation.Operation) {
	now := f.clock.Now()
	leaseExpiresAt := now.Add(release.Limit.Period)
	if lease := f.queue.leasesByID[release.Receipt.LeaseID()]; lease != nil {
		lease.isCanceled = true
		if lease.isNewLease && !lease.isSent {
			return
		}
		// A timed-out renewal that the Redis client has not sent yet could create the lease again, so it
		// is released twice.
		if secondRelease := f.enqueue(*release, leaseExpiresAt); secondRelease != nil {
			secondRelease.notBefore = now.Add(maxDialLag)
		}
	}
	f.enqueue(*release, leaseExpiresAt)
	if release.ChargedLocally {
		f.scheduleFlush(0) // Redis may be healthy, and other requests may be waiting for the slot
	}
}

// removeEntry removes from the count and the indexes an entry that a flush has taken and finished with.
func (q *writeBackQueue) removeEntry(e *entry) {
	q.pendingCount--
	if e.chargeNode.IsLinked() {
		charges := q.chargesByKey[e.adjustment.ID]
		charges.Remove(&e.chargeNode)
		if charges.Len() == 0 {
			delete(q.chargesByKey, e.adjustment.ID)
		}
	}
	if leaseID := e.adjustment.Receipt.LeaseID(); q.leasesByID[leaseID] == e {
		delete(q.leasesByID, leaseID)
	}
}

package wait

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// A slotList has the time slots that this process has reserved in one bucket, earliest first.
//
// A store can cancel only the bucket's last slot. So a slot whose request no longer needs it stays
// here, unassigned, until a new request takes it over or all later slots have been canceled too.
type slotList struct {
	slots           []*timeSlot
	unassignedCount int
	isCanceling     bool        // a goroutine is canceling slots in the store, without holding the lock
	expiryTimer     *time.Timer // removes the unassigned slots once the last slot has passed
}

// A timeSlot is held by a waiter, is unassigned, or has been used, in which case it is neither.
type timeSlot struct {
	charge       operation.Task // the task that reserved the slot
	dueAt        time.Time
	holder       *waiter
	isUnassigned bool
}

const (
	// maxCancelBatch bounds the slots that are canceled in one execution, so that they fit in one
	// script call.
	maxCancelBatch = 200
	// expiryMargin is how long after the last slot is due the expiryTimer fires.
	expiryMargin = time.Second
)

// addSlot records the slot that the task charge reserved, with w as its holder. The caller must
// later call useSlot or cancelSlot. If the rule has too many waiters, addSlot cancels the slot
// and reports false.
func (reg *Registry) addSlot(ctx context.Context, w *waiter, charge *operation.Task) bool {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	q := reg.ensureQueue(charge)
	slot := &timeSlot{charge: *charge, dueAt: time.Now().Add(charge.RequiredWait.ToStd())}
	q.insertSlot(slot)
	isAdded := reg.tryAddWaiter(w, q, charge.Cost)
	if !isAdded {
		reg.releaseSlot(ctx, q, slot)
		return false
	}
	slot.holder = w
	w.slot = slot
	return true
}

// reassignSlot is addSlot for the earliest unassigned slot that has t's cost and is due within its
// MaxWait. If there is one, t receives the result of the task that reserved it.
func (reg *Registry) reassignSlot(w *waiter, t *operation.Task) bool {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	q := reg.findQueue(t)
	if q == nil {
		return false
	}
	now := time.Now()
	index := slices.IndexFunc(q.slots, func(slot *timeSlot) bool {
		return slot.isUnassigned && slot.charge.Cost == t.Cost && !slot.dueAt.Before(now) && micros.FromDuration(slot.dueAt.Sub(now)) <= t.MaxWait
	})
	if index < 0 {
		return false
	}
	isAdded := reg.tryAddWaiter(w, q, t.Cost)
	if !isAdded {
		return false
	}
	slot := q.slots[index]
	slot.isUnassigned = false
	q.unassignedCount--
	slot.holder = w
	w.slot = slot
	t.Result = slot.charge.Result
	return true
}

// useSlot marks the waiter's slot as used and removes the waiter. If the waiter was evicted, it
// does nothing, and the caller must call cancelSlot.
func (reg *Registry) useSlot(w *waiter) (wasEvicted bool) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if w.isEvicted {
		return true
	}
	q := w.queue
	q.removeHolder(w)
	q.dropPastSlots()
	reg.deleteIfEmpty(q)
	return false
}

// cancelSlot removes the waiter, and makes its slot available to other requests.
func (reg *Registry) cancelSlot(ctx context.Context, w *waiter) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	q := w.queue
	slot := w.slot
	q.removeHolder(w)
	reg.releaseSlot(ctx, q, slot)
}

func (q *keyQueue) removeHolder(w *waiter) {
	w.slot.holder = nil
	w.slot = nil
	q.removeWaiter(w)
}

// releaseSlot marks a slot as unassigned, and cancels the unassigned slots at the end of the list
// in the store. The caller holds reg.mu, which is released while the store executes.
func (reg *Registry) releaseSlot(ctx context.Context, q *keyQueue, slot *timeSlot) {
	slot.isUnassigned = true
	q.unassignedCount++
	if q.isCanceling {
		return // the loop below, in another goroutine, will find this slot
	}
	q.isCanceling = true
	for wasDeclined := false; !wasDeclined; {
		slots, cancellations := q.takeTrailingUnassigned()
		if len(slots) == 0 {
			break
		}
		reg.mu.Unlock()
		// A cancellation that is lost makes the bucket admit too little, never too much.
		_ = reg.ExecuteAdjustments(reg.executor.Detach(ctx), cancellations)
		reg.mu.Lock()
		for i, slot := range slices.Backward(slots) {
			if cancellations[i].Outcome == operation.Declined { // another request has reserved a later slot
				q.insertSlot(slot)
				q.unassignedCount++
				wasDeclined = true
			}
		}
	}
	q.isCanceling = false
	reg.expireSlots(q)
}

// expireSlots drops the slots that have passed. If unassigned slots remain, it schedules itself
// to run again. The caller holds reg.mu.
func (reg *Registry) expireSlots(q *keyQueue) {
	if q.expiryTimer != nil {
		q.expiryTimer.Stop()
	}
	q.dropPastSlots()
	if q.unassignedCount > 0 {
		untilLastSlot := max(time.Until(q.slots[len(q.slots)-1].dueAt), 0)
		q.expiryTimer = time.AfterFunc(untilLastSlot+expiryMargin, func() {
			reg.mu.Lock()
			defer reg.mu.Unlock()
			reg.expireSlots(q)
		})
	}
	reg.deleteIfEmpty(q)
}

// DropUnassignedSlots forgets the key's unassigned slots. Call it when the key is reset, which
// frees them in the store.
func (reg *Registry) DropUnassignedSlots(id keytable.ID) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	for _, q := range slices.Clone(reg.queues[id]) {
		q.slots = slices.DeleteFunc(q.slots, func(slot *timeSlot) bool { return slot.isUnassigned })
		q.unassignedCount = 0
		reg.deleteIfEmpty(q)
	}
}

func (l *slotList) insertSlot(slot *timeSlot) {
	index := len(l.slots)
	for index > 0 && l.slots[index-1].charge.SlotTime() > slot.charge.SlotTime() {
		index--
	}
	l.slots = slices.Insert(l.slots, index, slot)
}

// takeTrailingUnassigned removes up to maxCancelBatch unassigned slots from the end of the list,
// latest first, and returns them with the tasks that cancel them.
func (l *slotList) takeTrailingUnassigned() (taken []*timeSlot, cancellations []operation.Task) {
	for last := len(l.slots) - 1; last >= 0 && l.slots[last].isUnassigned && len(taken) < maxCancelBatch; last-- {
		taken = append(taken, l.slots[last])
		cancellations = append(cancellations, operation.Task{Operation: l.slots[last].charge.BuildRollback()})
		l.slots = slices.Delete(l.slots, last, last+1)
		l.unassignedCount--
	}
	return taken, cancellations
}

// dropPastSlots removes slots from the front of the list while they are used, or are unassigned
// and have passed.
func (l *slotList) dropPastSlots() {
	for len(l.slots) > 0 {
		first := l.slots[0]
		if first.holder != nil || first.isUnassigned && !first.dueAt.Before(time.Now()) {
			return
		}
		if first.isUnassigned {
			l.unassignedCount--
		}
		l.slots[0] = nil
		l.slots = l.slots[1:]
	}
}

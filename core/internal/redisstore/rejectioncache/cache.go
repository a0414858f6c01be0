// Package rejectioncache caches the requests that Redis has rejected, so that a flood of identical
// requests costs Redis almost nothing. It caches no admissions, so it can never admit too much.
package rejectioncache

import (
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

const (
	// maxEntries bounds the cache's memory when many distinct keys are rejected.
	maxEntries = 65_536
	// maxTTL bounds how long a key is still rejected after another instance has reset or refunded it.
	maxTTL = 100 * micros.Millisecond
)

// A Cache is safe for concurrent use. The times that its methods take are from a monotonic clock.
type Cache struct {
	rejections *keytable.Table[*rejection, struct{}]
	changes    changeTracker
}

// A rejection is an immutable copy of a rejected request. It is cached under the ID of each task
// that rejected the request.
type rejection struct {
	tasks              []operation.Task
	sentAt, receivedAt micros.Time
}

// New returns an empty cache.
func New() *Cache { return &Cache{rejections: keytable.New[*rejection, struct{}](maxEntries)} }

func (c *Cache) isEmpty() bool { return c.rejections.Len() == 0 }

// Lookup reports whether an equivalent request has a cached rejection, and if so sets the tasks'
// results from it. A rule that has changed has new counters, so its requests are not equivalent.
func (c *Cache) Lookup(tasks []operation.Task, now micros.Time) bool {
	if c.isEmpty() {
		return false
	}
	c.rejections.SweepNextShard(now)
	for i := range tasks {
		if cached := c.find(tasks[i].ID, now); cached != nil && cached.sentAt <= now && cached.matches(tasks) {
			age := max(now.Sub(cached.receivedAt), 0)
			for j := range tasks {
				setAgedResult(&tasks[j], &cached.tasks[j].Result, age)
			}
			return true
		}
	}
	return false
}

func (c *Cache) find(id keytable.ID, now micros.Time) *rejection {
	shard := c.rejections.LockShard(id)
	defer shard.Unlock()
	if slot := shard.Get(id); slot != nil && slot.Expires() > now {
		return slot.Value
	}
	return nil
}

// matches reports whether tasks have the same operations as the rejected request. A task that can
// wait longer for a time slot does not match, because it might be allowed.
func (r *rejection) matches(tasks []operation.Task) bool {
	if len(tasks) != len(r.tasks) {
		return false
	}
	for i := range tasks {
		t := &tasks[i]
		cached := &r.tasks[i]
		if t.ID != cached.ID || t.Counter != cached.Counter || t.Limit != cached.Limit || t.Kind != cached.Kind || t.Cost != cached.Cost ||
			t.CanReserveSlot() && t.MaxWait > cached.MaxWait {
			return false
		}
	}
	return true
}

// setAgedResult sets the result of t to cached, advanced in time by age.
func setAgedResult(t *operation.Task, cached *operation.Result, age micros.Duration) {
	t.Result = *cached
	t.Now = cached.Now.Add(age)
	t.RequiredWait = max(cached.RequiredWait-age, 0)
	if t.Limit.IsBucket && !t.HasOverflow && cached.Now != 0 {
		record := algorithm.Record{State: t.State}
		record.Open(&t.Limit, t.Now)
		t.State = record.State
	}
}

// Epoch returns the number of adjustments so far. Call it before sending a request, and pass the
// result to Store.
func (c *Cache) Epoch() uint64 { return c.changes.epoch.Load() }

// InvalidateChanged removes the rejections of the keys that the executed tasks adjusted or charged.
func (c *Cache) InvalidateChanged(tasks []operation.Task) {
	for i := range tasks {
		t := &tasks[i]
		if t.Kind.IsAdjustment() {
			c.changes.recordChange(t.ID)
		}
		if (t.Kind.IsAdjustment() || t.Charged) && !c.isEmpty() {
			c.remove(t.ID)
		}
	}
}

func (c *Cache) remove(id keytable.ID) {
	shard := c.rejections.LockShard(id)
	defer shard.Unlock()
	shard.Remove(id)
}

// Store caches a request that Redis has rejected, if it is certain to be rejected again. It skips
// the keys that have been adjusted since epoch, because their results may be out of date.
func (c *Cache) Store(tasks []operation.Task, sentAt, receivedAt micros.Time, epoch uint64) {
	ttl := computeTTL(tasks)
	if ttl <= 0 {
		return
	}
	cached := &rejection{tasks: copyWithoutKeys(tasks), sentAt: sentAt, receivedAt: receivedAt}
	for i := range tasks {
		// Only the rejecting keys matter. The others have often been adjusted, by the rollback of
		// this same request.
		if t := &tasks[i]; t.RejectsRequest() {
			// Inserting first ensures that a concurrent InvalidateChanged either removes the entry
			// or is detected here.
			c.insert(t.ID, cached, sentAt.Add(ttl))
			if c.changes.hasChangedSince(epoch, t.ID) {
				c.remove(t.ID)
			}
		}
	}
}

// copyWithoutKeys returns a copy of tasks that does not retain their keys, which may be huge.
func copyWithoutKeys(tasks []operation.Task) []operation.Task {
	copies := slices.Clone(tasks)
	for i := range copies {
		copies[i].Key = ""
	}
	return copies
}

func (c *Cache) insert(id keytable.ID, cached *rejection, expiresAt micros.Time) {
	shard := c.rejections.LockShard(id)
	defer shard.Unlock()
	slot := shard.Get(id)
	if slot == nil {
		slot = shard.Add(id, cached.receivedAt)
	}
	slot.Value = cached
	shard.Update(slot, expiresAt, keytable.PriorityRejected)
}

// computeTTL returns how long a rejected request may be cached, or at most 0 if it must not be.
// A request without an OpConsume is not cached.
func computeTTL(tasks []operation.Task) micros.Duration {
	ttl := maxTTL
	hasConsume := false
	for i := range tasks {
		t := &tasks[i]
		hasConsume = hasConsume || t.Kind == operation.OpConsume
		switch {
		case t.Kind.IsAdjustment() || t.Outcome == operation.Stale:
			return 0
		case !t.RejectsRequest():
			continue
		case t.Outcome == operation.Rejected && t.Limit.UsesLeases:
			return 0 // a concurrency slot can be released at any time
		case operation.TriggersLockout(tasks, t):
			return 0 // the next request must find the new lockout, or that a reset has ended it
		case t.Outcome == operation.Rejected && t.CanReserveSlot() && t.RequiredWait > t.MaxWait:
			ttl = min(ttl, t.RequiredWait-t.MaxWait) // after that, the next time slot is within MaxWait
		}
		ttl = min(ttl, t.RetryAfter(), t.Limit.ActiveUntil.Sub(t.Now))
	}
	if !hasConsume {
		return 0
	}
	return ttl
}

// Package blockmarker lets a request under an Unlimited limit skip its round trip to Redis.
//
// Such a request reads Redis only to find out whether its key is blocked. So every block also
// blocks a marker key of the rule, for the same duration. While the marker is known to be
// absent, no key of the rule is blocked, and none has to be read.
package blockmarker

import (
	"context"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

const (
	// keyTag ends the name of the marker's Redis key.
	keyTag = "bl"
	// cacheLifetime is how long the marker's absence is cached, and therefore how late this
	// instance may notice another instance's first block.
	cacheLifetime = 100 * micros.Millisecond
	// refreshThreshold is the number of cache misses within one cacheLifetime at which the marker is
	// read. With less traffic, reading each request's key is cheap enough.
	refreshThreshold = 16
)

// A Store executes the task that reads the marker.
type Store interface {
	Execute(ctx context.Context, tasks []operation.Task) error
}

// A Cache remembers the absence of one rule's marker. It is safe for concurrent use.
type Cache struct {
	counter       *operation.Counter
	absentUntil   atomic.Int64 // a micros.Time, by the monotonic clock
	invalidations atomic.Int64
	// Time is divided into intervals of cacheLifetime. missCount is the number of requests
	// that missed the cache in the interval that starts at intervalStart.
	intervalStart, missCount atomic.Int64
}

// NewCache returns an empty cache for the rule's marker.
func NewCache(rule string, onFailure operation.FailurePolicy) *Cache {
	return &Cache{counter: operation.NewCounter(rule, keyTag, onFailure)}
}

// NewTask returns a task of the given kind for the marker.
func (c *Cache) NewTask(kind operation.Kind) operation.Task {
	return c.counter.NewTask(kind, "", algorithm.Unlimited.PlaceholderLimit(), 0)
}

// MayHaveBlocks reports whether a key of the rule may be blocked. It does not wait for the
// store: when misses are frequent, it reads the marker in the background.
func (c *Cache) MayHaveBlocks(store Store, monotonicNow micros.Time) bool {
	if monotonicNow < micros.Time(c.absentUntil.Load()) {
		return false
	}
	intervalStart := int64(monotonicNow.Truncate(cacheLifetime))
	previousStart := c.intervalStart.Swap(intervalStart)
	if previousStart != intervalStart {
		c.missCount.Store(0)
	}
	missCount := c.missCount.Add(1)
	if missCount == refreshThreshold {
		go c.refresh(store, monotonicNow)
	}
	return true
}

func (c *Cache) refresh(store Store, monotonicNow micros.Time) {
	invalidations := c.invalidations.Load()
	tasks := []operation.Task{c.NewTask(operation.OpRead)}
	_ = store.Execute(context.Background(), tasks) // fails only if the context ends
	if tasks[0].Outcome != operation.Allowed || tasks[0].Degraded {
		return
	}
	c.absentUntil.Store(int64(monotonicNow.Add(cacheLifetime)))
	if c.invalidations.Load() != invalidations { // a key was blocked during the read
		c.absentUntil.Store(0)
	}
}

// Invalidate empties the cache. Call it after this instance has blocked a key.
func (c *Cache) Invalidate() {
	c.invalidations.Add(1)
	c.absentUntil.Store(0)
}

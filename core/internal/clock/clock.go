// Package clock provides a store's time: this process's monotonic clock plus a skew
// that keeps it synchronized with the wall clock or with Redis.
package clock

import (
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/micros"
)

const (
	// maxJitter is the largest difference from a reference time that is attributed to
	// network or scheduling delay. A larger difference changes the skew.
	maxJitter = 20 * micros.Millisecond
	// wallOffsetLifetime is how long ToWallTime reuses one reading of the wall clock.
	wallOffsetLifetime = micros.Second
)

// A Clock is safe for concurrent use once its exported fields are set.
type Clock struct {
	// IsRemote means that the reference time comes from SyncTo, not from the wall clock.
	IsRemote bool
	// CustomNow, if set, replaces the monotonic clock, and the skew stays 0.
	CustomNow func() time.Time

	start          time.Time
	startTimestamp micros.Time
	skew           atomic.Int64 // a micros.Duration

	wallOffset       atomic.Int64 // a micros.Duration: the wall clock minus Now
	wallOffsetReadAt atomic.Int64 // a micros.Time
}

// New returns a clock that agrees with the wall clock.
func New() *Clock {
	start := time.Now()
	return &Clock{start: start, startTimestamp: micros.FromTime(start)}
}

// MonotonicNow returns the time without the skew. Use it to measure durations: neither
// setting the system clock nor SyncTo moves it, unless CustomNow is set.
func (c *Clock) MonotonicNow() micros.Time {
	if c.CustomNow != nil {
		return micros.FromTime(c.CustomNow())
	}
	return c.startTimestamp.Add(micros.FromDuration(time.Since(c.start)))
}

// Now returns the store's time.
func (c *Clock) Now() micros.Time { return c.MonotonicNow().Add(micros.Duration(c.skew.Load())) }

// CalendarNow is Now for schedules and quotas, which must follow the date even after the
// system clock has been set. A local clock first updates its skew from the wall clock.
func (c *Clock) CalendarNow() micros.Time {
	if c.IsRemote || c.CustomNow != nil {
		return c.Now()
	}
	wallNow := time.Now()
	monotonicNow := c.startTimestamp.Add(micros.FromDuration(wallNow.Sub(c.start)))
	return c.updateSkew(micros.FromTime(wallNow), monotonicNow)
}

// ToWallTime converts a recent result of Now to wall-clock time. It is cheaper than
// time.Now, because it reads the wall clock only once per wallOffsetLifetime.
func (c *Clock) ToWallTime(now micros.Time) time.Time {
	age := now.Sub(micros.Time(c.wallOffsetReadAt.Load()))
	if age > wallOffsetLifetime || age < -wallOffsetLifetime {
		c.wallOffset.Store(int64(micros.FromTime(time.Now()).Sub(c.Now())))
		c.wallOffsetReadAt.Store(int64(now))
	}
	return now.Add(micros.Duration(c.wallOffset.Load())).ToStd()
}

// SyncTo moves the clock to the reference time if the two differ by more than maxJitter.
func (c *Clock) SyncTo(reference micros.Time) {
	if c.CustomNow == nil {
		c.updateSkew(reference, c.MonotonicNow())
	}
}

// updateSkew implements SyncTo for a given monotonic time, and returns the store's time.
func (c *Clock) updateSkew(reference, monotonicNow micros.Time) micros.Time {
	now := monotonicNow.Add(micros.Duration(c.skew.Load()))
	if drift := reference.Sub(now); -maxJitter <= drift && drift <= maxJitter {
		return now
	}
	c.skew.Store(int64(reference.Sub(monotonicNow)))
	return reference
}

package limitertest

import (
	"sync/atomic"
	"time"
)

// clockStart is 2030-01-01 00:00:00 UTC, in Unix seconds.
const clockStart = 1893456000

// A Clock is a manual clock for core.AppClock. The zero value reads 2030-01-01 00:00:00 UTC.
type Clock struct{ elapsed atomic.Int64 }

// Now returns the clock's time, which only Advance changes.
func (c *Clock) Now() time.Time { return time.Unix(clockStart, c.elapsed.Load()) }

// Advance moves the clock forward by duration.
func (c *Clock) Advance(duration time.Duration) { c.elapsed.Add(int64(duration)) }

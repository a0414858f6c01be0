// Package micros defines the engine's timestamps and durations. Both count whole
// microseconds, which is the resolution of the Redis TIME command and of stored state.
package micros

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/scriptconst"
)

// A Time is a timestamp in microseconds since the Unix epoch.
type Time int64

// A Duration is a length of time in microseconds.
type Duration int64

// Common durations.
const (
	Millisecond Duration = 1000
	Second               = 1000 * Millisecond
	Minute               = 60 * Second
)

const (
	// MaxTimestamp is later than every real timestamp. It stands for "never".
	MaxTimestamp Time = scriptconst.MaxTimestamp
	// MaxDuration is 50 years. Longer computed durations are capped to it.
	MaxDuration Duration = scriptconst.MaxDuration
)

// FromTime converts t, dropping any fraction of a microsecond.
func FromTime(t time.Time) Time { return Time(t.UnixMicro()) }

// FromDuration converts d, dropping any fraction of a microsecond.
func FromDuration(d time.Duration) Duration { return Duration(d.Microseconds()) }

// Add returns the time t+d.
func (t Time) Add(d Duration) Time { return t + Time(d) }

// Sub returns the duration t-u.
func (t Time) Sub(u Time) Duration { return Duration(t - u) }

// Truncate rounds t down to a multiple of d since the Unix epoch.
func (t Time) Truncate(d Duration) Time { return t - t%Time(d) }

// ToStd converts t to the standard library's type.
func (t Time) ToStd() time.Time { return time.UnixMicro(int64(t)) }

// ToStd converts d to the standard library's type.
func (d Duration) ToStd() time.Duration { return time.Duration(d) * time.Microsecond }

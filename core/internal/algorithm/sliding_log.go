package algorithm

import (
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/internal/scriptconst"
)

// SlidingLog stops counting each unit exactly one period after it was used.
var SlidingLog = &Algorithm{arithmetic: slidingLog{}, Name: "SlidingLog", ScriptName: "sliding_log", KeyTag: "sl", IsSliding: true}

// slidingLog has one History entry for each microsecond with requests. State.At is the
// time of the newest entry.
type slidingLog struct{}

// microsecondTimeSlice is the length of a time slice at which a History merges only simultaneous
// charges.
const microsecondTimeSlice micros.Duration = 1

func (slidingLog) advance(s State, h *History, r Rate, now micros.Time) (State, bool) {
	if s.Used == 0 {
		return State{At: now, Expires: now.Add(r.Period)}, true
	}
	if s.Expires.Sub(s.At) != r.Period {
		return s, false
	}
	return h.dropThrough(s, now.Add(-r.Period)), true
}

// migrateState keeps the entries that are inside both the old window and the new one.
func (slidingLog) migrateState(s State, h *History, l Limit, now micros.Time) State {
	cutoff := now.Add(-min(l.Period, s.Expires.Sub(s.At)))
	if s.At <= cutoff {
		return State{At: now, Expires: now.Add(l.Period)}
	}
	return withWindowExpiry(h.dropThrough(s, cutoff), l.Rate)
}

// withWindowExpiry makes s expire when its newest entry leaves the window.
func withWindowExpiry(s State, r Rate) State {
	s.Expires = s.At.Add(r.Period)
	return s
}

func (slidingLog) timeUntilUsage(s State, h *History, r Rate, now micros.Time, targetUsage int64) micros.Duration {
	return h.findUnitTime(s, s.Used-targetUsage).Add(r.Period).Sub(now)
}

func (slidingLog) charge(s State, h *History, r Rate, at micros.Time, units int64) State {
	return withWindowExpiry(h.add(s, at, units, microsecondTimeSlice), r)
}

func (slidingLog) refund(s State, h *History, r Rate, charge Receipt, units int64) State {
	return withWindowExpiry(h.remove(s, charge.At, units, microsecondTimeSlice), r)
}

// copyForSnapshot copies the entries of a sliding state that are still inside its window. A
// long log is reduced to a sliding window's time slices, which bounds the work in Redis.
func (a *Algorithm) copyForSnapshot(s State, h *History, now micros.Time) (State, *History) {
	rate := Rate{Period: s.Expires.Sub(s.At)}
	s = h.dropThrough(s, now.Add(-rate.Period))
	if a == SlidingLog && h != nil && len(h.liveEntries(s)) > scriptconst.MaxExactSnapshotEntries {
		return h.clone(s, rate.SliceLength())
	}
	return h.clone(s, microsecondTimeSlice)
}

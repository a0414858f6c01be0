package ruleset

import (
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// A scheduleInterval is a time during which the same range of a rule's schedule is active.
// Consecutive intervals can have the same range, because an interval also ends at local midnight if
// the schedule has a daily range.
type scheduleInterval struct {
	activeRange *limitTable // nil if no range is active
	from, until micros.Time
	// activeSince is when activeRange became active, which may be in an earlier interval.
	activeSince micros.Time
	cachedNext  atomic.Pointer[scheduleInterval]
}

// unscheduledInterval is the only interval of a rule without a schedule.
var unscheduledInterval = &scheduleInterval{until: micros.MaxTimestamp}

// maxIntervalsScanned bounds how far ahead or back a schedule is read. One daily range has
// three intervals a day, so this covers four days.
const maxIntervalsScanned = 12

// clampTo narrows the interval, which contains now, so that it does not cross boundary.
func (i *scheduleInterval) clampTo(boundary, now micros.Time) {
	if boundary <= now {
		i.from = max(i.from, boundary)
	} else {
		i.until = min(i.until, boundary)
	}
}

// findInterval returns the interval that contains now.
func (r *Rule) findInterval(now micros.Time) *scheduleInterval {
	interval := r.cachedInterval.Load()
	if interval == nil || now < interval.from || now >= interval.until {
		interval = r.computeInterval(now)
		r.cachedInterval.Store(interval)
	}
	return interval
}

// findNextInterval returns the interval that starts when the given one ends.
func (r *Rule) findNextInterval(interval *scheduleInterval) *scheduleInterval {
	next := interval.cachedNext.Load()
	if next == nil {
		next = r.computeInterval(interval.until)
		interval.cachedNext.Store(next)
	}
	return next
}

func (r *Rule) computeInterval(now micros.Time) *scheduleInterval {
	interval := r.matchSchedule(now)
	interval.activeSince = interval.from
	for n := 0; n < maxIntervalsScanned && interval.activeSince > 0; n++ {
		previous := r.matchSchedule(interval.activeSince.Add(-1))
		if previous.activeRange != interval.activeRange {
			break
		}
		interval.activeSince = previous.from
	}
	return interval
}

// matchSchedule is computeInterval without activeSince. The first range that contains now is active.
func (r *Rule) matchSchedule(now micros.Time) *scheduleInterval {
	interval := &scheduleInterval{until: micros.MaxTimestamp}
	for i := range r.schedule {
		if r.schedule[i].when.matchAndClamp(now, interval) {
			interval.activeRange = &r.schedule[i].limitTable
			break
		}
	}
	return interval
}

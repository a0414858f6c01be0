package ruleset

import "time"

const day = 24 * time.Hour

// getTimeOfDay returns the time that a wall clock shows at t, as a duration since 00:00.
func getTimeOfDay(t time.Time) time.Duration {
	hour, minute, second := t.Clock()
	return time.Duration(hour*3600+minute*60+second)*time.Second + time.Duration(t.Nanosecond())
}

// resolveLocalTime returns the first instant at which the zone's clocks show localTime or a
// later time. localTime holds the date and the time of day as if the zone were UTC.
//
// time.Date is not suitable: where daylight saving skips or repeats midnight, it may return an
// instant on the previous day.
func resolveLocalTime(localTime time.Time, zone *time.Location) time.Time {
	// Visit each range in which the UTC offset is constant, starting before any possible result.
	rangeStart := localTime.Add(-2 * day).In(zone)
	for {
		_, offsetSeconds := rangeStart.Zone()
		candidate := localTime.Add(-time.Duration(offsetSeconds) * time.Second)
		if !candidate.After(rangeStart) {
			return rangeStart
		}
		rangeEnd := findOffsetEnd(rangeStart)
		if rangeEnd.IsZero() || candidate.Before(rangeEnd) {
			return candidate
		}
		rangeStart = rangeEnd
	}
}

// findOffsetEnd returns a time after t until which t's UTC offset does not change, or the zero
// time if it never changes.
func findOffsetEnd(t time.Time) time.Time {
	_, end := t.ZoneBounds()
	if !end.IsZero() && !end.After(t) {
		// In years that a zone describes by a recurring rule, ZoneBounds ends a leap year one day early.
		return t.Add(time.Hour)
	}
	return end
}

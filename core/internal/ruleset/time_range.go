package ruleset

import (
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// A TimeRange is one interval of time, or an interval that recurs daily. It includes its start
// and excludes its end.
type TimeRange struct {
	from, until time.Time // unless isDaily

	isDaily                      bool
	startTimeOfDay, endTimeOfDay time.Duration
	zone                         *time.Location

	err error // in the constructor's arguments; Validate reports it
}

// NewTimeRange returns the range between two instants.
func NewTimeRange(from, until time.Time) TimeRange {
	r := TimeRange{from: from, until: until}
	if !from.Before(until) {
		r.err = fmt.Errorf("the range ends at %v, which is not after its start at %v", until, from)
	}
	return r
}

// NewDailyRange returns the daily range between two local times, such as "09:00" and "17:30".
func NewDailyRange(from, until string, zone *time.Location) TimeRange {
	start, startErr := parseTimeOfDay(from)
	end, endErr := parseTimeOfDay(until)
	r := TimeRange{isDaily: true, startTimeOfDay: start, endTimeOfDay: end, zone: zone, err: errors.Join(startErr, endErr)}
	switch {
	case zone == nil:
		r.err = errors.Join(r.err, errors.New("the time zone is nil"))
	case r.err == nil && start == end:
		r.err = fmt.Errorf("the range starts and ends at %s", from)
	}
	return r
}

func parseTimeOfDay(text string) (time.Duration, error) {
	if text == "24:00" || text == "24:00:00" {
		return day, nil
	}
	for _, layout := range []string{"15:04", time.TimeOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return getTimeOfDay(t), nil
		}
	}
	return 0, fmt.Errorf("%q is not a time of day such as 09:00 or 17:30:15", text)
}

func formatTimeOfDay(d time.Duration) string {
	return fmt.Sprintf("%02d:%02d:%02d", d/time.Hour, d/time.Minute%60, d/time.Second%60)
}

// String returns the range as text, such as "every day 09:00:00 to 17:30:00 UTC".
func (r TimeRange) String() string {
	if !r.isDaily {
		return r.from.Format(time.RFC3339) + " to " + r.until.Format(time.RFC3339)
	}
	return fmt.Sprintf("every day %s to %s %v", formatTimeOfDay(r.startTimeOfDay), formatTimeOfDay(r.endTimeOfDay), r.zone)
}

func (r TimeRange) validate() error {
	if r.err == nil && !r.isDaily && r.until.IsZero() {
		return errors.New("not set: use core.Between or core.EveryDay")
	}
	return r.err
}

func (r TimeRange) equal(other TimeRange) bool {
	return r.from.Equal(other.from) && r.until.Equal(other.until) && r.String() == other.String()
}

// matchAndClamp reports whether the range contains now. It also narrows interval to a time around
// now in which that result does not change.
func (r TimeRange) matchAndClamp(now micros.Time, interval *scheduleInterval) bool {
	if !r.isDaily {
		from := clampToTimestamp(r.from)
		until := clampToTimestamp(r.until)
		interval.clampTo(from, now)
		interval.clampTo(until, now)
		return from <= now && now < until
	}
	localNow := now.ToStd().In(r.zone)
	timeOfDay := getTimeOfDay(localNow)
	for _, boundary := range []time.Duration{0, r.startTimeOfDay, r.endTimeOfDay, day} {
		interval.clampTo(now.Add(micros.FromDuration(boundary-timeOfDay)), now)
	}
	// Those boundaries are correct only while the zone keeps its UTC offset.
	offsetStart, _ := localNow.ZoneBounds()
	for _, boundary := range []time.Time{offsetStart, findOffsetEnd(localNow)} {
		if !boundary.IsZero() {
			interval.clampTo(clampToTimestamp(boundary), now)
		}
	}
	if r.startTimeOfDay < r.endTimeOfDay {
		return r.startTimeOfDay <= timeOfDay && timeOfDay < r.endTimeOfDay
	}
	return r.startTimeOfDay <= timeOfDay || timeOfDay < r.endTimeOfDay
}

// clampToTimestamp is micros.FromTime for a time that may be far outside the supported range.
func clampToTimestamp(t time.Time) micros.Time {
	sinceEpoch := micros.FromDuration(t.Sub(time.Unix(0, 0))) // Sub saturates instead of overflowing
	return min(max(micros.Time(sinceEpoch), 0), micros.MaxTimestamp)
}

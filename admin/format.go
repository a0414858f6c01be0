package admin

import (
	"fmt"
	"math"
	"strconv"
	"time"
)

// seconds is a duration. JSON encodes it as a number, and the page shows it rounded,
// with units.
type seconds float64

func toSeconds(d time.Duration) seconds { return seconds(d.Seconds()) }

func (s seconds) String() string {
	const (
		minute = 60
		hour   = 60 * minute
		day    = 24 * hour
	)
	rounded := int64(math.Round(float64(s)))
	switch {
	case s < 0.01:
		return fmt.Sprintf("%.2g ms", float64(s)*1000)
	case s < 1:
		return fmt.Sprintf("%.0f ms", float64(s)*1000)
	case rounded < minute:
		return fmt.Sprintf("%d s", rounded)
	case rounded < hour:
		return formatTwoUnits(rounded/minute, "min", rounded%minute, "s")
	case rounded < day:
		return formatTwoUnits(rounded/hour, "h", rounded%hour/minute, "min")
	}
	return formatTwoUnits(rounded/day, "d", rounded%day/hour, "h")
}

func formatTwoUnits(major int64, majorUnit string, minor int64, minorUnit string) string {
	if minor == 0 {
		return fmt.Sprintf("%d %s", major, majorUnit)
	}
	return fmt.Sprintf("%d %s %d %s", major, majorUnit, minor, minorUnit)
}

// maxAgeShownAsNow allows for the tracker's timestamps, which are up to a second early.
const maxAgeShownAsNow = 2 * time.Second

// formatAge returns the time since t, such as "5 min ago".
func formatAge(t time.Time) string {
	age := time.Since(t)
	if age < maxAgeShownAsNow {
		return "now"
	}
	return toSeconds(age).String() + " ago"
}

// formatCount returns count with commas as thousands separators.
func formatCount(count int64) string {
	digits := strconv.FormatInt(count, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// formatPercent returns count as a percentage of count+otherCount. It never rounds to
// 0% or 100%: it returns "<0.1%" or ">99%" instead.
func formatPercent(count, otherCount int64) string {
	percent := 100 * float64(count) / float64(max(count+otherCount, 1))
	switch {
	case count > 0 && percent < 0.1:
		return "<0.1%"
	case count > 0 && percent < 9.95: // 9.95 would round to 10.0
		return fmt.Sprintf("%.1f%%", percent)
	case otherCount > 0 && percent > 99:
		return ">99%"
	}
	return fmt.Sprintf("%.0f%%", percent)
}

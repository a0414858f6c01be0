package ruleset

import (
	"time"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// A quotaPeriod is one day or month of a quota. It includes start and excludes end.
type quotaPeriod struct{ start, end micros.Time }

func (p quotaPeriod) applyTo(limit *algorithm.Limit) { limit.SetQuotaPeriod(p.start, p.end) }

// hasSameRenewal reports whether two quotas renew at the same times.
func (s *LimitSpec) hasSameRenewal(other *LimitSpec) bool {
	return s.Algorithm == other.Algorithm && s.Zone == other.Zone && s.RenewalOffset == other.RenewalOffset
}

// computePeriod returns the quota's period that contains now.
func (s *LimitSpec) computePeriod(now micros.Time) quotaPeriod {
	year, month, dayOfMonth := now.ToStd().In(s.Zone).Date()
	// computeRenewal returns the renewal on the nth day or in the nth month after that of now.
	computeRenewal := func(n int) micros.Time {
		localTime := time.Date(year, month, dayOfMonth+n, 0, 0, 0, 0, time.UTC)
		if s.Algorithm == algorithm.MonthlyQuota {
			monthStart := time.Date(year, month+time.Month(n), 1, 0, 0, 0, 0, time.UTC)
			lastDayOffset := monthStart.AddDate(0, 1, -1).Sub(monthStart)
			localTime = monthStart.Add(min(s.RenewalOffset.Truncate(day), lastDayOffset) + s.RenewalOffset%day)
		}
		return micros.FromTime(resolveLocalTime(localTime, s.Zone))
	}
	start := computeRenewal(0)
	if now < start {
		return quotaPeriod{start: computeRenewal(-1), end: start}
	}
	// This takes more than one iteration only where clocks are set back across midnight, so
	// that the local date of now is that of a period that has already ended.
	for n := 1; ; n++ {
		end := computeRenewal(n)
		if now < end {
			return quotaPeriod{start: start, end: end}
		}
		start = end
	}
}

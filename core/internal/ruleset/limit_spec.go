package ruleset

import (
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// A LimitSpec is a limit as the user defined it. The zero value is unset.
type LimitSpec struct {
	Algorithm *algorithm.Algorithm
	Count     int64
	Period    time.Duration // unused by quotas
	// BucketSize is a token bucket's burst, or the length of a leaky bucket's queue.
	BucketSize int64
	// RenewalOffset is how long after the start of the month a monthly quota renews.
	RenewalOffset time.Duration
	Zone          *time.Location // of a quota
}

// NewBillingMonthQuota returns a monthly quota that renews on start's day of the month, at its
// time of day and in its time zone.
func NewBillingMonthQuota(count int64, start time.Time) LimitSpec {
	offset := time.Duration(start.Day()-1)*day + getTimeOfDay(start).Truncate(time.Microsecond)
	return LimitSpec{Algorithm: algorithm.MonthlyQuota, Count: count, RenewalOffset: offset, Zone: start.Location()}
}

// IsSet reports whether the spec has an algorithm.
func (s *LimitSpec) IsSet() bool { return s.Algorithm != nil }

// IsLimited reports whether the spec is set and is not Unlimited.
func (s *LimitSpec) IsLimited() bool { return s.IsSet() && s.Algorithm != algorithm.Unlimited }

// String returns the call of package core that creates the limit.
func (s LimitSpec) String() string {
	switch a := s.Algorithm; {
	case !s.IsSet():
		return "Limit{}"
	case !s.IsLimited():
		return "Unlimited()"
	case a.UsesLeases:
		return fmt.Sprintf("InFlight(%d)", s.Count)
	case a.IsQuota && s.RenewalOffset > 0:
		renewal := time.Unix(0, 0).UTC().Add(s.RenewalOffset).Format("day 2 at 15:04:05")
		return fmt.Sprintf("MonthlyQuotaFrom(%d, %s %v)", s.Count, renewal, s.Zone)
	case a.IsQuota:
		return fmt.Sprintf("%s(%d, %v)", a.Name, s.Count, s.Zone)
	case a.IsBucket:
		return fmt.Sprintf("%s(%d, %v, %d)", a.Name, s.Count, s.Period, s.BucketSize)
	default:
		return fmt.Sprintf("%s(%d, %v)", a.Name, s.Count, s.Period)
	}
}

// capacity returns the most units that a key can have in use.
func (s *LimitSpec) capacity() int64 {
	switch {
	case s.Count == 0 || !s.Algorithm.IsBucket:
		return s.Count
	case s.Algorithm.IsLeakyBucket:
		return s.BucketSize + 1 // the queue, and the request whose slot is now
	}
	return s.BucketSize
}

// compile returns a valid spec in the form that the stores use. A quota still needs
// SetQuotaPeriod.
func (s *LimitSpec) compile() algorithm.Limit {
	if !s.IsLimited() {
		return s.Algorithm.PlaceholderLimit()
	}
	return s.Algorithm.NewLimit(s.Count, micros.FromDuration(s.Period), s.capacity())
}

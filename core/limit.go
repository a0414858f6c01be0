package core

import (
	"time"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/ruleset"
)

// A Limit is an algorithm with its parameters. A count can be from 0 to 10^12; a count of 0
// rejects every request as [Closed]. A period can be from 1 ms to 366 days, in whole microseconds.
// [New] and [Limiter.SetRules] return an error for a Limit outside those bounds.
type Limit struct{ spec ruleset.LimitSpec }

// String returns the call that creates the limit, such as "FixedWindow(10, 1s)".
func (l Limit) String() string { return l.spec.String() }

// FixedWindow admits at most n units per window. A key's window starts with its first request.
// It is the cheapest algorithm, but it can admit 2n units in a short time, when one window ends
// and the next starts.
func FixedWindow(n int64, window time.Duration) Limit {
	return Limit{ruleset.LimitSpec{Algorithm: algorithm.FixedWindow, Count: n, Period: window}}
}

// SlidingWindow admits at most n units in any interval of the window's length. It counts in 60
// time slices, so the size of its state does not depend on n. A unit becomes available again at
// most window/60 later than under [SlidingLog].
func SlidingWindow(n int64, window time.Duration) Limit {
	return Limit{ruleset.LimitSpec{Algorithm: algorithm.SlidingWindow, Count: n, Period: window}}
}

// SlidingLog admits at most n units in any interval of the window's length, and makes each unit
// available again exactly one window after it was used. Its state grows with the number of
// requests in the window, so it suits small limits, such as those on logins.
func SlidingLog(n int64, window time.Duration) Limit {
	return Limit{ruleset.LimitSpec{Algorithm: algorithm.SlidingLog, Count: n, Period: window}}
}

// TokenBucket admits rate units per period on average, and up to burst units at once. A key's
// bucket starts full and refills continuously, so it can admit up to burst+rate in one period.
func TokenBucket(rate int64, per time.Duration, burst int64) Limit {
	return Limit{ruleset.LimitSpec{Algorithm: algorithm.TokenBucket, Count: rate, Period: per, BucketSize: burst}}
}

// LeakyBucket admits requests in evenly spaced time slots, rate slots per period, across all
// instances. Up to queue requests wait for their slots, and further requests are rejected. A
// request of cost n uses n slots.
//
// The middleware and [Limiter.Wait] delay a request until its slot. [Limiter.Allow] never waits,
// so it admits a request only if a slot is available now.
func LeakyBucket(rate int64, per time.Duration, queue int64) Limit {
	return Limit{ruleset.LimitSpec{Algorithm: algorithm.LeakyBucket, Count: rate, Period: per, BucketSize: queue}}
}

// DailyQuota admits n units per calendar day in the time zone, including days that daylight
// saving makes longer or shorter.
func DailyQuota(n int64, zone *time.Location) Limit {
	return Limit{ruleset.LimitSpec{Algorithm: algorithm.DailyQuota, Count: n, Zone: zone}}
}

// MonthlyQuota admits n units per calendar month in the time zone.
func MonthlyQuota(n int64, zone *time.Location) Limit {
	return Limit{ruleset.LimitSpec{Algorithm: algorithm.MonthlyQuota, Count: n, Zone: zone}}
}

// MonthlyQuotaFrom admits n units per billing month. The quota renews on start's day of the month,
// at its time of day and in its time zone. In a month that is too short, it renews on the last
// day: a quota from 31 January renews on 28 February and then on 31 March.
//
// It has the same algorithm as [MonthlyQuota], so it can be the Check.Limit for a monthly rule.
func MonthlyQuotaFrom(n int64, start time.Time) Limit {
	return Limit{ruleset.NewBillingMonthQuota(n, start)}
}

// InFlight admits at most n concurrent requests. A request occupies one concurrency slot,
// regardless of its cost, until it is released. The middleware releases slots itself. Other
// callers must use [Limiter.Reserve] and [Reservation.Release].
//
// In Redis a slot is a lease of 10 s, which is renewed until the slot is released. The slots of
// a process that crashes therefore expire.
func InFlight(n int64) Limit {
	return Limit{ruleset.LimitSpec{Algorithm: algorithm.InFlight, Count: n, Period: algorithm.LeaseDuration.ToStd()}}
}

// Unlimited admits every request whose key is not blocked, and counts nothing. Use it for a plan,
// or for a rule that applies only during its schedule.
func Unlimited() Limit { return Limit{ruleset.LimitSpec{Algorithm: algorithm.Unlimited}} }

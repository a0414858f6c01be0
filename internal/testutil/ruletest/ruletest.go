// Package ruletest builds limits and rules for tests that cover several algorithms.
package ruletest

import (
	"slices"
	"time"
	_ "time/tzdata" // tests must not depend on the system's time zone database

	"github.com/ratelimit/ratelimit/core"
)

// The largest period and count that core accepts in a limit.
const (
	MaxPeriod = 366 * 24 * time.Hour
	MaxCount  = 1_000_000_000_000
)

// A LimitFactory returns a limit of one algorithm with a capacity of count units. If all
// units are consumed at once, they are all available again one period later. Factories of
// quotas and of in-flight limits ignore period.
type LimitFactory func(count int64, period time.Duration) core.Limit

// An Algorithm is a LimitFactory with a name for subtests.
type Algorithm struct {
	Name     string
	NewLimit LimitFactory
}

var (
	// SlidingAlgorithms are SlidingWindow and SlidingLog.
	SlidingAlgorithms = []Algorithm{{"SlidingWindow", core.SlidingWindow}, {"SlidingLog", core.SlidingLog}}
	// WindowAlgorithms are FixedWindow and the SlidingAlgorithms.
	WindowAlgorithms = slices.Concat([]Algorithm{{"FixedWindow", core.FixedWindow}}, SlidingAlgorithms)
	// BucketAlgorithms are TokenBucket and LeakyBucket.
	BucketAlgorithms = []Algorithm{tokenBucket, leakyBucket}
	// QuotaAlgorithms are DailyQuota and MonthlyQuota, in UTC.
	QuotaAlgorithms = []Algorithm{
		{"DailyQuota", func(count int64, _ time.Duration) core.Limit { return core.DailyQuota(count, time.UTC) }},
		{"MonthlyQuota", func(count int64, _ time.Duration) core.Limit { return core.MonthlyQuota(count, time.UTC) }},
	}
	// InFlightAlgorithms has InFlight as its only element.
	InFlightAlgorithms = []Algorithm{
		{"InFlight", func(count int64, _ time.Duration) core.Limit { return core.InFlight(count) }},
	}

	// BurstAlgorithms are the windows and TokenBucket. Unlike LeakyBucket, they admit count
	// separate requests at the same instant.
	BurstAlgorithms = slices.Concat(WindowAlgorithms, []Algorithm{tokenBucket})
	// BurstAndQuotaAlgorithms are the BurstAlgorithms and the quotas, which admit bursts too.
	BurstAndQuotaAlgorithms = slices.Concat(BurstAlgorithms, QuotaAlgorithms)
	// PeriodAlgorithms are the windows and buckets: the algorithms that take a period.
	PeriodAlgorithms = slices.Concat(WindowAlgorithms, BucketAlgorithms)
	// RateAlgorithms are the algorithms that count units over time: all except InFlight.
	RateAlgorithms = slices.Concat(PeriodAlgorithms, QuotaAlgorithms)
	// AllAlgorithms are the RateAlgorithms and InFlight.
	AllAlgorithms = slices.Concat(RateAlgorithms, InFlightAlgorithms)

	tokenBucket = Algorithm{"TokenBucket", func(count int64, period time.Duration) core.Limit {
		return core.TokenBucket(count, period, count)
	}}
	leakyBucket = Algorithm{"LeakyBucket", func(count int64, period time.Duration) core.Limit {
		return core.LeakyBucket(count, period, max(count-1, 0))
	}}
)

// NewBurstRules returns the rules "fixed", "window", "log" and "token". Each admits count
// requests at once, and then none for an hour.
func NewBurstRules(count int64) []core.Rule {
	return []core.Rule{
		{Name: "fixed", Limit: core.FixedWindow(count, time.Hour)},
		{Name: "window", Limit: core.SlidingWindow(count, time.Hour)},
		{Name: "log", Limit: core.SlidingLog(count, time.Hour)},
		{Name: "token", Limit: core.TokenBucket(1, time.Hour, count)},
	}
}

// NewStatefulRules returns one rule of each kind that stores state: those of NewBurstRules,
// and "leaky", "daily", "monthly", "flight" (InFlight) and "locking" (with a lockout).
func NewStatefulRules(count int64) []core.Rule {
	return append(NewBurstRules(count),
		core.Rule{Name: "leaky", Limit: core.LeakyBucket(1, time.Hour, count)},
		core.Rule{Name: "daily", Limit: core.DailyQuota(count, time.UTC)},
		core.Rule{Name: "monthly", Limit: core.MonthlyQuota(count, time.UTC)},
		core.Rule{Name: "flight", Limit: core.InFlight(count)},
		core.Rule{Name: "locking", Limit: core.FixedWindow(count, time.Hour), Lockout: time.Hour},
	)
}

// NewHourlyRule returns a rule with a fixed window of count units per hour.
func NewHourlyRule(name string, count int64) core.Rule {
	return core.Rule{Name: name, Limit: core.FixedWindow(count, time.Hour)}
}

// MustLoadLocation is like [time.LoadLocation], but panics on an error.
func MustLoadLocation(name string) *time.Location {
	location, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return location
}

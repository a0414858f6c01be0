package property_test

import (
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

// scenarioFeatures selects what a random scenario may contain.
type scenarioFeatures struct {
	hasLimitChanges bool // plans, custom limits, schedules and SetRules
	hasLockouts     bool
	hasBlocks       bool
	hasWaits        bool
	// If set, these replace scenarioAlgorithms, scenarioPeriods and scenarioCounts.
	algorithms []algorithmKind
	periods    []time.Duration
	counts     []int64
}

var (
	allFeatures = scenarioFeatures{hasLimitChanges: true, hasLockouts: true, hasBlocks: true, hasWaits: true}

	scenarioAlgorithms = []algorithmKind{tokenBucket, leakyBucket, slidingWindow, slidingLog, fixedWindow, dailyQuota, monthlyQuota, inFlight}
	scenarioPeriods    = []time.Duration{
		time.Second, time.Second, time.Minute, time.Millisecond, 7001 * time.Microsecond, time.Hour,
		ruletest.MaxPeriod,
	}
	scenarioCounts = []int64{3, 5, 2, 1, 7, 10, 17, 0, 1000, 100_000_000, 999_999_999_989, ruletest.MaxCount}
	scenarioZones  = []*time.Location{time.UTC, ruletest.MustLoadLocation("America/New_York"),
		ruletest.MustLoadLocation("America/Sao_Paulo"), ruletest.MustLoadLocation("Asia/Kolkata")}
)

// drawOne draws one of choices. Repeating a choice makes it more likely, and rapid shrinks
// toward the first.
func drawOne[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

// drawRarely draws true about one time in four.
func drawRarely(t *rapid.T, label string) bool { return drawOne(t, label, false, false, false, true) }

// drawFrom draws one of overrides, or one of defaults if overrides is nil.
func drawFrom[T any](t *rapid.T, label string, overrides, defaults []T) T {
	if overrides == nil {
		return drawOne(t, label, defaults...)
	}
	return drawOne(t, label, overrides...)
}

func (f scenarioFeatures) drawAlgorithm(t *rapid.T) algorithmKind {
	return drawFrom(t, "algorithm", f.algorithms, scenarioAlgorithms)
}

func (f scenarioFeatures) drawLimit(t *rapid.T, algorithm algorithmKind) limitSpec {
	limit := limitSpec{
		algorithm: algorithm, count: drawFrom(t, "count", f.counts, scenarioCounts),
		period: drawFrom(t, "period", f.periods, scenarioPeriods),
	}
	if limit.isQuota() {
		limit.zone = drawOne(t, "zone", scenarioZones...)
	}
	if algorithm == monthlyQuota && drawOne(t, "has billing day", false, true) {
		// The choices include 02:30 on 2 April 2000, which daylight saving time skips in New York.
		limit.billingStart = time.Date(1999, time.December, drawOne(t, "day", 31, 1, 2, 30), drawOne(t, "hour", 2, 0, 19), 30, 0, 0, limit.zone)
	}
	if limit.isBucket() {
		limit.bucketSize = drawFrom(t, "size", f.counts, scenarioCounts)
		if limit.windowLength() == maxDuration {
			limit.bucketSize = limit.count
		}
	}
	return limit
}

// drawOverride draws a limit for a plan, a range or a check, which may be Unlimited.
func (f scenarioFeatures) drawOverride(t *rapid.T, algorithm algorithmKind) limitSpec {
	if drawRarely(t, "unlimited") {
		return limitSpec{algorithm: unlimited}
	}
	return f.drawLimit(t, algorithm)
}

func (f scenarioFeatures) drawRange(t *rapid.T, algorithm algorithmKind, now time.Time) rangeSpec {
	scheduleRange := rangeSpec{limits: planLimits{drawOne(t, "plan", "", "", "pro", "gold"): f.drawOverride(t, algorithm)}}
	scheduleRange.from = now.UTC().Truncate(time.Second).Add(drawOne(t, "start", 0, time.Second, time.Minute, 3*time.Hour))
	scheduleRange.until = scheduleRange.from.Add(drawOne(t, "length", time.Second, time.Minute, 22*time.Hour))
	if drawRarely(t, "daily") {
		scheduleRange.zone = drawOne(t, "zone", scenarioZones...)
	}
	return scheduleRange
}

func (f scenarioFeatures) drawRule(t *rapid.T, name string, algorithm algorithmKind, now time.Time) ruleSpec {
	rule := ruleSpec{name: name, algorithm: algorithm, limits: planLimits{"": f.drawLimit(t, algorithm)}}
	rule.shadow = drawRarely(t, "shadow") && drawOne(t, "confirm shadow", false, true)
	if f.hasLockouts && drawRarely(t, "has lockout") {
		rule.lockout = drawOne(t, "lockout duration", scenarioPeriods...)
	}
	if f.hasLimitChanges {
		if drawRarely(t, "may be unlimited") {
			rule.limits[""] = f.drawOverride(t, algorithm)
		}
		rule.limits["pro"] = f.drawOverride(t, algorithm)
		for range drawOne(t, "ranges", 0, 0, 1, 2) {
			rule.ranges = append(rule.ranges, f.drawRange(t, algorithm, now))
		}
	}
	return rule
}

package property_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// The fields of core.Limit are unexported, so the model has its own types for rules and
// requests. Each has a toCore method.

type algorithmKind string

const (
	fixedWindow   algorithmKind = "fixed"
	slidingWindow algorithmKind = "sliding"
	slidingLog    algorithmKind = "log"
	tokenBucket   algorithmKind = "token"
	leakyBucket   algorithmKind = "leaky"
	dailyQuota    algorithmKind = "daily"
	monthlyQuota  algorithmKind = "monthly"
	inFlight      algorithmKind = "in-flight"
	unlimited     algorithmKind = "unlimited"
)

// A limitSpec is the model's equivalent of core.Limit. The zero value means that no limit is
// set.
type limitSpec struct {
	algorithm         algorithmKind
	count, bucketSize int64
	period            time.Duration
	zone              *time.Location
	billingStart      time.Time // the start for MonthlyQuotaFrom, or zero for calendar months

	// limitFor sets the fields below, which depend on the time of the request.
	periodStart, periodEnd time.Time // a quota's current day or month
	activeSince            time.Time // when SetRules or the schedule activated the limit
}

func (l limitSpec) isLimited() bool { return l.algorithm != "" && l.algorithm != unlimited }

func (l limitSpec) isBucket() bool { return l.algorithm == tokenBucket || l.algorithm == leakyBucket }

func (l limitSpec) isSliding() bool { return l.algorithm == slidingWindow || l.algorithm == slidingLog }

func (l limitSpec) isWindow() bool { return l.isSliding() || l.algorithm == fixedWindow }

func (l limitSpec) isQuota() bool { return l.algorithm == dailyQuota || l.algorithm == monthlyQuota }

// capacity returns the expected Decision.Limit: the most units that a key can use at once.
func (l limitSpec) capacity() int64 {
	switch {
	case l.count > 0 && l.algorithm == tokenBucket:
		return l.bucketSize
	case l.count > 0 && l.algorithm == leakyBucket:
		return l.bucketSize + 1
	}
	return l.count
}

// windowLength returns the expected Decision.Window. For a bucket, that is the time in which a
// full bucket drains.
func (l limitSpec) windowLength() time.Duration {
	switch {
	case l.isQuota():
		return l.periodEnd.Sub(l.periodStart)
	case l.isBucket() && l.count > 0:
		return l.timeToDrain(newRat(l.capacity()))
	case l.isBucket() || l.isWindow():
		return l.period
	}
	return 0
}

// periodNumber returns a number for the quota's day or month that contains t. Later periods
// have higher numbers.
func (l limitSpec) periodNumber(t time.Time) int {
	t = t.In(l.zone)
	if l.algorithm == dailyQuota {
		return t.Year()*366 + t.YearDay()
	}
	month := t.Year()*12 + int(t.Month())
	renewalDay := min(l.billingStart.Day(), time.Date(t.Year(), t.Month()+1, 0, 0, 0, 0, 0, time.UTC).Day())
	if t.Day() < renewalDay || t.Day() == renewalDay && timeOfDay(t) < timeOfDay(l.billingStart) {
		return month - 1
	}
	return month
}

// withPeriodAt sets a quota's periodStart and periodEnd to the period that contains now. It
// finds them by binary search over the seconds within 32 days of now, so it shares no calendar
// arithmetic with core.
func (l limitSpec) withPeriodAt(now time.Time) limitSpec {
	if l.isQuota() {
		const secondsPerDay = 24 * 3600
		secondAt := func(offset int) time.Time { return time.Unix(now.Unix()-32*secondsPerDay+int64(offset), 0) }
		startOfPeriod := func(number int) time.Time {
			return secondAt(sort.Search(64*secondsPerDay, func(offset int) bool { return l.periodNumber(secondAt(offset)) >= number }))
		}
		l.periodStart = startOfPeriod(l.periodNumber(now))
		l.periodEnd = startOfPeriod(l.periodNumber(now) + 1)
	}
	return l
}

// timeOfDay returns the wall-clock time of t in its location, as an offset from 00:00.
func timeOfDay(t time.Time) time.Duration {
	return t.Sub(t.Truncate(time.Second)) + time.Duration(t.Hour()*3600+t.Minute()*60+t.Second())*time.Second
}

func (l limitSpec) String() string { return l.toCore().String() }

func (l limitSpec) toCore() core.Limit {
	if !l.billingStart.IsZero() {
		return core.MonthlyQuotaFrom(l.count, l.billingStart)
	}
	return map[algorithmKind]core.Limit{
		fixedWindow:   core.FixedWindow(l.count, l.period),
		slidingWindow: core.SlidingWindow(l.count, l.period),
		slidingLog:    core.SlidingLog(l.count, l.period),
		tokenBucket:   core.TokenBucket(l.count, l.period, l.bucketSize),
		leakyBucket:   core.LeakyBucket(l.count, l.period, l.bucketSize),
		dailyQuota:    core.DailyQuota(l.count, l.zone),
		monthlyQuota:  core.MonthlyQuota(l.count, l.zone),
		inFlight:      core.InFlight(l.count),
		unlimited:     core.Unlimited(),
	}[l.algorithm]
}

// planLimits maps plan names to limits. The plan "" is the default limit.
type planLimits map[string]limitSpec

func (limits planLimits) toCore() (defaultLimit core.Limit, plans map[string]core.Limit) {
	plans = map[string]core.Limit{}
	for plan, limit := range limits {
		plans[plan] = limit.toCore()
	}
	defaultLimit = plans[""]
	delete(plans, "")
	return defaultLimit, plans
}

// A rangeSpec is the model's equivalent of core.Range. If zone is set, the range repeats every
// day in that zone, and only the times of day of from and until are used.
type rangeSpec struct {
	from, until time.Time
	zone        *time.Location
	limits      planLimits
}

func (r rangeSpec) String() string { return fmt.Sprint(r.from, " to ", r.until, " ", r.zone, r.limits) }

func (r rangeSpec) covers(now time.Time) bool {
	if r.zone == nil {
		return !now.Before(r.from) && now.Before(r.until)
	}
	from := timeOfDay(r.from)
	until := timeOfDay(r.until)
	current := timeOfDay(now.In(r.zone))
	if from < until {
		return from <= current && current < until
	}
	return from <= current || current < until
}

// boundaries returns the times around now at which the range may start or end.
func (r rangeSpec) boundaries(now time.Time) []time.Time {
	if r.zone == nil {
		return []time.Time{r.from, r.until}
	}
	midnight := now.Add(-timeOfDay(now.In(r.zone)))
	zoneStart, zoneEnd := now.In(r.zone).ZoneBounds()
	return []time.Time{
		midnight, midnight.Add(timeOfDay(r.from)), midnight.Add(timeOfDay(r.until)), midnight.Add(24 * time.Hour),
		zoneStart, zoneEnd,
	}
}

// A ruleSpec is the model's equivalent of core.Rule.
type ruleSpec struct {
	name        string
	algorithm   algorithmKind
	limits      planLimits
	ranges      []rangeSpec
	lockout     time.Duration
	shadow      bool
	activeSince time.Time // when SetRules last changed the limits
}

func (r ruleSpec) String() string {
	return fmt.Sprintf("{%s %v ranges %v lockout %v shadow %v}", r.name, r.limits, r.ranges, r.lockout, r.shadow)
}

// hasLimits reports whether any plan or range of the rule has a limit other than Unlimited.
func (r ruleSpec) hasLimits() bool {
	limits := slices.Collect(maps.Values(r.limits))
	for _, scheduleRange := range r.ranges {
		limits = slices.AppendSeq(limits, maps.Values(scheduleRange.limits))
	}
	return slices.ContainsFunc(limits, limitSpec.isLimited)
}

// intervalAt returns the index of the range that is active at now, or -1 if none is, and the
// nearest range boundaries before and after now.
func (r ruleSpec) intervalAt(now time.Time) (rangeIndex int, from, until time.Time) {
	until = maxTimestamp
	for i, scheduleRange := range r.ranges {
		for _, boundary := range scheduleRange.boundaries(now) {
			if boundary.After(now) {
				until = minTime(until, boundary)
			} else {
				from = maxTime(from, boundary)
			}
		}
		if scheduleRange.covers(now) {
			return i, from, until
		}
	}
	return -1, from, until
}

// limitFor returns the limit that applies to check at now.
func (r ruleSpec) limitFor(check checkSpec, now time.Time) limitSpec {
	if check.customLimit.algorithm != "" {
		return check.customLimit.withPeriodAt(now)
	}
	rangeIndex, activeSince, _ := r.intervalAt(now)
	// Go back over the boundaries at which the active range did not change.
	for activeSince.After(r.activeSince) {
		previousIndex, from, _ := r.intervalAt(activeSince.Add(-time.Microsecond))
		if previousIndex != rangeIndex {
			break
		}
		activeSince = from
	}
	var scheduled planLimits
	if rangeIndex >= 0 {
		scheduled = r.ranges[rangeIndex].limits
	}
	// The first limit that is set applies.
	candidates := []limitSpec{scheduled[check.plan], r.limits[check.plan], scheduled[""], r.limits[""]}
	limit := candidates[slices.IndexFunc(candidates, func(limit limitSpec) bool { return limit.algorithm != "" })]
	limit.activeSince = maxTime(activeSince, r.activeSince)
	return limit.withPeriodAt(now)
}

func (r ruleSpec) toCore() core.Rule {
	rule := core.Rule{Name: r.name, Lockout: r.lockout, Shadow: r.shadow}
	rule.Limit, rule.Plans = r.limits.toCore()
	for _, scheduleRange := range r.ranges {
		coreRange := core.Range{When: core.Between(scheduleRange.from, scheduleRange.until)}
		if scheduleRange.zone != nil {
			coreRange.When = core.EveryDay(scheduleRange.from.Format(time.TimeOnly), scheduleRange.until.Format(time.TimeOnly), scheduleRange.zone)
		}
		coreRange.Limit, coreRange.Plans = scheduleRange.limits.toCore()
		rule.Schedule = append(rule.Schedule, coreRange)
	}
	return rule
}

// A checkSpec is the model's equivalent of core.Check. A cost of 0 means Free.
type checkSpec struct {
	ruleName, key, plan string
	cost                int64
	customLimit         limitSpec
}

func (c checkSpec) String() string {
	return fmt.Sprintf("{%s %s cost %d plan %q %v}", c.ruleName, c.key, c.cost, c.plan, c.customLimit)
}

// A requestSpec is the model's equivalent of core.Request.
type requestSpec struct {
	checks  []checkSpec
	plan    string
	maxWait time.Duration
	pace    bool
}

func (r requestSpec) String() string {
	return fmt.Sprintf("%v plan %q wait %v pace %v", r.checks, r.plan, r.maxWait, r.pace)
}

// mergedChecks returns one check for each rule and key. Its cost is the sum of the duplicates'
// costs, and its plan defaults to the request's plan.
func (r requestSpec) mergedChecks() (checks []checkSpec) {
	for _, check := range r.checks {
		if i := slices.IndexFunc(checks, check.hasSameKey); i >= 0 {
			checks[i].cost += check.cost
			continue
		}
		check.plan = cmp.Or(check.plan, r.plan)
		checks = append(checks, check)
	}
	return checks
}

func (c checkSpec) hasSameKey(other checkSpec) bool {
	return c.ruleName == other.ruleName && c.key == other.key
}

func (c checkSpec) toCore() core.Check {
	return core.Check{Rule: c.ruleName, Key: c.key, Cost: c.cost, Free: c.cost == 0, Plan: c.plan, Limit: c.customLimit.toCore()}
}

func (r requestSpec) toCore() core.Request {
	request := core.Request{Plan: r.plan, MaxWait: r.maxWait, Pace: r.pace}
	for _, check := range r.checks {
		request.Checks = append(request.Checks, check.toCore())
	}
	return request
}

// lockoutLimit returns the limit under which the rule's lockouts are stored. A lockout is a
// fixed window, and is active while that window has any usage.
func (r ruleSpec) lockoutLimit() limitSpec {
	return limitSpec{algorithm: fixedWindow, count: 1, period: r.lockout}
}

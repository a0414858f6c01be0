package ruleset

import (
	"maps"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// A limitTable is a compiled LimitTableSpec.
type limitTable struct {
	defaultLimit *compiledLimit // nil if the spec's is unset
	plans        map[string]*compiledLimit
}

type compiledLimit struct {
	spec  LimitSpec
	limit algorithm.Limit
	// cachedPeriod is the period of a quota that was most recently resolved.
	cachedPeriod atomic.Pointer[quotaPeriod]
}

func compileLimitTable(spec LimitTableSpec) limitTable {
	table := limitTable{plans: make(map[string]*compiledLimit, len(spec.Plans))}
	if spec.Default.IsSet() {
		table.defaultLimit = &compiledLimit{spec: spec.Default, limit: spec.Default.compile()}
	}
	for name, plan := range spec.Plans {
		table.plans[name] = &compiledLimit{spec: plan, limit: plan.compile()}
	}
	return table
}

func (t limitTable) equal(other limitTable) bool {
	hasSameSpec := func(a, b *compiledLimit) bool { return a == b || a != nil && b != nil && a.spec == b.spec }
	return hasSameSpec(t.defaultLimit, other.defaultLimit) && maps.EqualFunc(t.plans, other.plans, hasSameSpec)
}

// ResolveLimit sets dst to the limit that applies at now: custom if that is set, and otherwise
// the rule's limit for the plan. now may be 0 unless the rule DependsOnDate or custom is a quota.
//
// The result is written through a pointer because copying a Limit is a measurable part of a
// decision in memory.
func (r *Rule) ResolveLimit(dst *algorithm.Limit, custom *LimitSpec, plan string, now micros.Time) {
	switch {
	case custom.IsSet():
		r.resolveCustomLimit(dst, custom, now)
	case r.HasSchedule():
		r.resolvePlanLimit(dst, r.findInterval(now), plan, now)
	default:
		r.resolvePlanLimit(dst, unscheduledInterval, plan, now)
	}
}

// ResolveDefaultLimit is ResolveLimit without a custom limit or a plan, for a rule that
// IsFastPathEligible. It can be inlined.
func (r *Rule) ResolveDefaultLimit(dst *algorithm.Limit) {
	*dst = r.baseLimits.defaultLimit.limit
	dst.ActiveSince = r.limitsChangedAt
}

// resolvePlanLimit sets dst to the plan's limit at now, which must be inside interval.
func (r *Rule) resolvePlanLimit(dst *algorithm.Limit, interval *scheduleInterval, plan string, now micros.Time) {
	selected := r.selectLimit(interval.activeRange, plan)
	*dst = selected.limit
	dst.ActiveFrom = interval.from
	dst.ActiveUntil = interval.until
	switch {
	case dst.IsBucket:
		dst.ActiveSince = max(r.limitsChangedAt, interval.activeSince)
	case dst.IsQuota:
		selected.findPeriod(now).applyTo(dst)
	}
}

// selectLimit returns the first limit that exists among: the plan's in activeRange, the plan's
// in the rule, the default in activeRange, and the rule's default. activeRange may be nil.
func (r *Rule) selectLimit(activeRange *limitTable, plan string) *compiledLimit {
	if plan != "" {
		if activeRange != nil && activeRange.plans[plan] != nil {
			return activeRange.plans[plan]
		}
		if limit := r.baseLimits.plans[plan]; limit != nil {
			return limit
		}
	}
	if activeRange != nil && activeRange.defaultLimit != nil {
		return activeRange.defaultLimit
	}
	return r.baseLimits.defaultLimit
}

func (r *Rule) resolveCustomLimit(dst *algorithm.Limit, custom *LimitSpec, now micros.Time) {
	*dst = custom.compile()
	if !dst.IsQuota {
		return
	}
	// A quota that renews together with the rule's default can use the cached period.
	if base := r.baseLimits.defaultLimit; custom.hasSameRenewal(&base.spec) {
		base.findPeriod(now).applyTo(dst)
	} else {
		custom.computePeriod(now).applyTo(dst)
	}
}

// findPeriod returns the quota's period that contains now.
func (c *compiledLimit) findPeriod(now micros.Time) quotaPeriod {
	period := c.cachedPeriod.Load()
	if period == nil || now < period.start || now >= period.end {
		period = new(c.spec.computePeriod(now))
		c.cachedPeriod.Store(period)
	}
	return *period
}

package ruleset

import (
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/blockmarker"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/internal/logthrottle"
)

// A Rule is a compiled rule. It is safe for concurrent use.
type Rule struct {
	Name   string
	Shadow bool
	// Algorithm is that of all the rule's limits that are not Unlimited, or nil if there are none.
	Algorithm *algorithm.Algorithm
	// DependsOnDate means that the rule has a schedule or a quota, so ResolveLimit needs the time.
	DependsOnDate bool
	// IsFastPathEligible means that a request needs only one charge: the rule does not depend
	// on the date, has no lockout, is not a shadow, and is neither Unlimited nor InFlight.
	IsFastPathEligible bool

	// Lockouts counts the lockouts of the rule's keys. It exists even if the rule has no
	// lockout, so that a reset can clear one from an earlier version of the rule.
	Lockouts    *operation.Counter
	BlockMarker *blockmarker.Cache
	// ShadowLog throttles the log message about a shadow rule's rejections.
	ShadowLog logthrottle.Throttle

	baseLimits      limitTable
	schedule        []scheduledLimits
	limitsChangedAt micros.Time
	cachedInterval  atomic.Pointer[scheduleInterval]
	// counters has a usage counter for every algorithm, because a key's records can date from
	// a version of the rule with another algorithm. ownCounter is counters[Algorithm].
	counters   map[*algorithm.Algorithm]*operation.Counter
	ownCounter *operation.Counter
}

// scheduledLimits is a compiled RangeSpec.
type scheduledLimits struct {
	when TimeRange
	limitTable
}

// compileRule compiles a spec that replaces the rule previous, which may be nil, at now.
func compileRule(spec *Spec, previous *Rule, now micros.Time) *Rule {
	r := &Rule{
		Name: spec.Name, Shadow: spec.Shadow, Algorithm: spec.findAlgorithm(),
		BlockMarker: blockmarker.NewCache(spec.Name, spec.OnFailure),
		baseLimits:  compileLimitTable(spec.Limits), limitsChangedAt: now,
	}
	for _, scheduled := range spec.Schedule {
		r.schedule = append(r.schedule, scheduledLimits{when: scheduled.When, limitTable: compileLimitTable(scheduled.Limits)})
	}
	if previous != nil && r.hasSameLimits(previous) {
		r.limitsChangedAt = previous.limitsChangedAt
	}
	r.createCounters(spec)
	r.DependsOnDate = r.HasSchedule() || r.Algorithm != nil && r.Algorithm.IsQuota
	r.IsFastPathEligible = !r.DependsOnDate && spec.Lockout == 0 && !spec.Shadow && spec.Limits.Default.IsLimited() && !r.Algorithm.UsesLeases
	return r
}

func (r *Rule) hasSameLimits(other *Rule) bool {
	return r.baseLimits.equal(other.baseLimits) && slices.EqualFunc(r.schedule, other.schedule, func(a, b scheduledLimits) bool {
		return a.when.equal(b.when) && a.equal(b.limitTable)
	})
}

// provisionalKeyTagSuffix turns the key tag of a usage counter into that of its Provisional counter.
const provisionalKeyTagSuffix = "a"

func (r *Rule) createCounters(spec *Spec) {
	r.Lockouts = operation.NewCounter(r.Name, algorithm.Lockout.KeyTag, spec.OnFailure)
	r.Lockouts.LockoutLimit = algorithm.Lockout.NewLimit(1, micros.FromDuration(spec.Lockout), algorithm.MaxUsage)
	r.counters = make(map[*algorithm.Algorithm]*operation.Counter, len(algorithm.All))
	for _, a := range algorithm.All {
		counter := operation.NewCounter(r.Name, a.KeyTag, spec.OnFailure)
		counter.Provisional = operation.NewCounter(r.Name, a.KeyTag+provisionalKeyTagSuffix, spec.OnFailure)
		if spec.Lockout > 0 && a != algorithm.Unlimited {
			counter.Lockouts = r.Lockouts
		}
		r.counters[a] = counter
	}
	r.ownCounter = r.counters[r.Algorithm]
}

// Counter returns the rule's usage counter for algorithm a.
func (r *Rule) Counter(a *algorithm.Algorithm) *operation.Counter {
	if a == r.Algorithm {
		return r.ownCounter
	}
	return r.counters[a]
}

// HasSchedule reports whether the rule has a schedule.
func (r *Rule) HasSchedule() bool { return len(r.schedule) > 0 }

// ValidateCustomLimit returns the errors that keep a request from using custom under this rule.
// An unset or Unlimited spec is valid.
func (r *Rule) ValidateCustomLimit(custom *LimitSpec) error {
	if !custom.IsLimited() {
		return nil
	}
	return custom.validate(r.Algorithm).Err()
}

package core

import (
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/ruleset"
)

// A Rule is a named limit that counts each key separately. Only Name and Limit are required.
//
// Usage is stored under the rule's name and algorithm. It carries over when the parameters change,
// whether by plan, by schedule or by [Limiter.SetRules]. All of a rule's limits must therefore use
// the same algorithm or be [Unlimited]. Switching between limits does not reset usage: the requests
// that one limit admits never exceed it, even if the key is evaluated under others in between.
type Rule struct {
	// Name is up to 64 bytes of printable text. It must be unique, ignoring case.
	Name  string
	Limit Limit
	// Plans replace Limit for requests that name them. A request with an unknown plan gets Limit.
	Plans map[string]Limit
	// Schedule replaces limits at certain times. If ranges overlap, the first one applies.
	Schedule []Range
	// Lockout rejects all of a key's requests for this long once the key has exceeded the limit.
	// Further requests do not extend a lockout. [Limiter.Reset] ends it, and so does refunding
	// the charges that caused it.
	Lockout time.Duration
	// Shadow makes the rule count requests without rejecting or delaying any. It reports those
	// that it would reject to the [Observer] and the log.
	Shadow bool
	// OnFailure says how requests are decided while Redis is failing.
	OnFailure FailurePolicy
}

// A FailurePolicy says how a rule decides requests while Redis is failing.
type FailurePolicy uint8

const (
	// FailLocal continues from each key's last known usage in Redis. This process admits its
	// share of the remaining capacity, and writes those charges to Redis after the outage.
	FailLocal = FailurePolicy(operation.FailLocal)
	// FailAllow admits every request.
	FailAllow = FailurePolicy(operation.FailAllow)
	// FailDeny rejects every request as [Unavailable], for which the middleware responds with 503.
	FailDeny = FailurePolicy(operation.FailDeny)
)

// A Range gives a rule other limits for a time, measured by the store's clock. Limit, if set,
// replaces the rule's Limit, and each entry of Plans replaces the plan of that name. The rule's
// other plans keep their limits.
type Range struct {
	When  When
	Limit Limit
	Plans map[string]Limit
}

// A When is a time range, created by [Between] or [EveryDay]. It includes its start and excludes
// its end.
type When struct{ timeRange ruleset.TimeRange }

// Between returns a single time range, such as the duration of a sale.
func Between(from, until time.Time) When { return When{ruleset.NewTimeRange(from, until)} }

// EveryDay returns the daily range between two local times in the zone, such as "09:00" and
// "17:30". If until is earlier than from, the range crosses midnight.
func EveryDay(from, until string, zone *time.Location) When {
	return When{ruleset.NewDailyRange(from, until, zone)}
}

// String returns the range as text, such as "every day 09:00:00 to 17:30:00 UTC".
func (w When) String() string { return w.timeRange.String() }

// clone returns a copy of r that shares no map or slice with it.
func (r Rule) clone() Rule {
	r.Plans = maps.Clone(r.Plans)
	r.Schedule = slices.Clone(r.Schedule)
	for i := range r.Schedule {
		r.Schedule[i].Plans = maps.Clone(r.Schedule[i].Plans)
	}
	return r
}

func (r Rule) toSpec() ruleset.Spec {
	spec := ruleset.Spec{
		Name: r.Name, Limits: toLimitTableSpec(r.Limit, r.Plans),
		Lockout: r.Lockout, Shadow: r.Shadow, OnFailure: operation.FailurePolicy(r.OnFailure),
	}
	for _, scheduled := range r.Schedule {
		limits := toLimitTableSpec(scheduled.Limit, scheduled.Plans)
		spec.Schedule = append(spec.Schedule, ruleset.RangeSpec{When: scheduled.When.timeRange, Limits: limits})
	}
	return spec
}

func toLimitTableSpec(defaultLimit Limit, plans map[string]Limit) ruleset.LimitTableSpec {
	table := ruleset.LimitTableSpec{Default: defaultLimit.spec, Plans: make(map[string]ruleset.LimitSpec, len(plans))}
	for name, limit := range plans {
		table.Plans[name] = limit.spec
	}
	return table
}

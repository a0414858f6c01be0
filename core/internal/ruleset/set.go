// Package ruleset validates and compiles rules, and resolves the limit that applies to a
// request from its custom limit, its plan, the rule's schedule and the calendar.
//
// A [Spec] is a rule as the user defined it. [Compile] turns valid specs into a [Set] of
// [Rule] values, which requests read without a lock.
package ruleset

import (
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// A Spec is the definition of a rule. Package core documents the fields.
type Spec struct {
	Name      string
	Limits    LimitTableSpec
	Schedule  []RangeSpec
	Lockout   time.Duration
	Shadow    bool
	OnFailure operation.FailurePolicy
}

// A LimitTableSpec has the limits of a rule, or of one range of its schedule.
type LimitTableSpec struct {
	Default LimitSpec // may be unset in a range
	Plans   map[string]LimitSpec
}

// A RangeSpec replaces some of a rule's limits during a time range.
type RangeSpec struct {
	When   TimeRange
	Limits LimitTableSpec
}

// A Set is an immutable set of compiled rules. The zero value is empty.
type Set struct {
	byName map[string]*Rule
	// list has the same rules if there are at most maxLinearSearch, and is otherwise nil.
	list []*Rule
}

// maxLinearSearch is the number of rules up to which comparing names is faster than hashing one.
const maxLinearSearch = 8

// Compile compiles specs, which Validate must have accepted, to replace the set previous at now.
func Compile(specs []Spec, previous *Set, now micros.Time) Set {
	set := Set{byName: make(map[string]*Rule, len(specs))}
	for i := range specs {
		rule := compileRule(&specs[i], previous.Find(specs[i].Name), now)
		set.byName[rule.Name] = rule
		if len(specs) <= maxLinearSearch {
			set.list = append(set.list, rule)
		}
	}
	return set
}

// Find returns the rule with the given name, or nil.
func (s *Set) Find(name string) *Rule {
	for _, rule := range s.list {
		if rule.Name == name {
			return rule
		}
	}
	return s.byName[name]
}

// Names returns the rules' names in sorted order.
func (s *Set) Names() []string { return slices.Sorted(maps.Keys(s.byName)) }

package core

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/ruleset"
	"github.com/ratelimit/ratelimit/internal/validation"
)

// A ruleSet is one immutable version of a limiter's rules.
type ruleSet struct {
	ruleset.Set
	definitions []Rule // sorted by name
}

// findRule returns the current rule with the given name, or nil.
func (l *Limiter) findRule(name string) *ruleset.Rule { return l.rules.Load().Find(name) }

// SetRules replaces all the rules atomically. Usage is kept; see [Rule]. If the new rules are
// invalid, or lack a rule that has been passed to [Limiter.Require], SetRules returns every error
// and changes nothing.
func (l *Limiter) SetRules(rules []Rule) error {
	return l.LoadRules(func() ([]Rule, error) { return rules, nil })
}

// LoadRules is SetRules for a source that can fail, such as a file. An error from load is
// reported to Observer.Reload like a validation error.
func (l *Limiter) LoadRules(load func() ([]Rule, error)) error {
	rules, err := load()
	if err == nil {
		err = l.replaceRules(rules)
	}
	l.notifyReload(err)
	return err
}

func (l *Limiter) replaceRules(rules []Rule) error {
	specs := make([]ruleset.Spec, len(rules))
	definitions := make([]Rule, len(rules))
	for i, rule := range rules {
		specs[i] = rule.toSpec()
		definitions[i] = rule.clone()
	}
	slices.SortFunc(definitions, func(a, b Rule) int { return cmp.Compare(a.Name, b.Name) })

	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.validateRules(specs); err != nil {
		return err
	}
	compiled := ruleset.Compile(specs, &l.rules.Load().Set, l.clock.Now())
	l.rules.Store(&ruleSet{Set: compiled, definitions: definitions})
	l.waiters.WakeAll()
	return nil
}

// validateRules returns all the errors in specs, joined. The caller holds l.mu.
func (l *Limiter) validateRules(specs []ruleset.Spec) error {
	var errs validation.Errors
	errs.AddIf(len(specs) == 0, "ratelimit: there are no rules")
	for _, fieldError := range ruleset.Validate(specs) {
		errs.Add(new(RuleError(fieldError)))
	}
	missing := maps.Clone(l.requiredRules)
	for i := range specs {
		delete(missing, specs[i].Name)
	}
	for _, name := range slices.Sorted(maps.Keys(missing)) {
		errs.Add(&RuleError{Index: -1, Rule: name, Field: "Name", Err: errors.New("the rule is missing, but middleware or a call of Require uses it")})
	}
	return errs.Err()
}

// Require returns an error unless the rule exists. From then on, SetRules rejects a set of rules
// that lacks it. The middleware calls Require for each of its rules.
func (l *Limiter) Require(rule string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.findRule(rule) == nil {
		return fmt.Errorf("%w; the limiter has %q", newUnknownRuleError(rule), l.rules.Load().Names())
	}
	l.requiredRules[rule] = true
	return nil
}

// IsShadow reports whether the named rule exists and has Shadow set.
func (l *Limiter) IsShadow(rule string) bool {
	r := l.findRule(rule)
	return r != nil && r.Shadow
}

// Rules returns the current rules, sorted by name. The caller must not modify their maps and slices.
func (l *Limiter) Rules() []Rule { return slices.Clone(l.rules.Load().definitions) }

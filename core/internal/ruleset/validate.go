package ruleset

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/internal/validation"
)

const (
	maxNameLength = 64 // bytes
	// A bucket that drains within safeDrainPeriods periods does so within MaxDuration, however
	// long the period is. Validation then skips computing its drain time.
	safeDrainPeriods = 32
)

// A FieldError is a validation error in one field of a spec. The fields are those of
// core.RuleError.
type FieldError struct {
	Index int
	Rule  string
	Field string
	Err   error
}

// Validate returns every validation error in the specs.
func Validate(specs []Spec) []FieldError {
	var fieldErrors []FieldError
	lowercaseNames := map[string]bool{}
	for i := range specs {
		spec := &specs[i]
		addError := func(field string, err error) {
			if err != nil {
				fieldErrors = append(fieldErrors, FieldError{Index: i, Rule: spec.Name, Field: field, Err: err})
			}
		}
		addError("Name", validateName(spec.Name, lowercaseNames))
		lowercaseNames[strings.ToLower(spec.Name)] = true
		spec.validateLimits(addError)
		for j, scheduled := range spec.Schedule {
			addError(fmt.Sprintf("Schedule[%d].When", j), scheduled.When.validate())
			if !scheduled.Limits.Default.IsSet() && len(scheduled.Limits.Plans) == 0 {
				addError(fmt.Sprintf("Schedule[%d]", j), errors.New("the range sets neither a limit nor plans"))
			}
		}
		if spec.Lockout != 0 && !IsValidPeriod(spec.Lockout) {
			addError("Lockout", fmt.Errorf("%v is not from 1ms to 366 days", spec.Lockout))
		}
		if spec.OnFailure > operation.FailDeny {
			addError("OnFailure", fmt.Errorf("%d is not FailLocal, FailAllow or FailDeny", spec.OnFailure))
		}
	}
	return fieldErrors
}

// IsValidPeriod reports whether d is within the bounds of a period, a lockout or a block.
func IsValidPeriod(d time.Duration) bool {
	return algorithm.MinPeriod.ToStd() <= d && d <= algorithm.MaxPeriod.ToStd()
}

func validateName(name string, earlierLowercaseNames map[string]bool) error {
	switch {
	case name == "":
		return errors.New("the name is empty")
	case len(name) > maxNameLength:
		return fmt.Errorf("the name is longer than %d bytes", maxNameLength)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return errors.New("the name has characters that cannot be printed")
	case earlierLowercaseNames[strings.ToLower(name)]:
		return errors.New("duplicate: an earlier rule has this name, ignoring case")
	}
	return nil
}

func (s *Spec) validateLimits(addError func(field string, err error)) {
	ruleAlgorithm := s.findAlgorithm()
	for field, limit := range s.allLimits {
		for _, err := range limit.validate(ruleAlgorithm) {
			addError(field, err)
		}
	}
	if _, hasUnnamedPlan := s.Limits.Plans[""]; hasUnnamedPlan {
		addError(`Plans[""]`, errors.New("a plan needs a name"))
	}
}

// validate returns the errors in a limit of a rule that uses ruleAlgorithm, which is nil if all
// of the rule's limits are Unlimited. It does not allocate if there are none, because it also
// runs for each request that has a custom limit.
func (s *LimitSpec) validate(ruleAlgorithm *algorithm.Algorithm) validation.Errors {
	if !s.IsSet() {
		return validation.Errors{errors.New("not set: use a constructor such as core.TokenBucket")}
	}
	var errs validation.Errors
	isSizeInvalid := s.BucketSize < 0 || s.BucketSize > algorithm.MaxCount
	errs.AddIf(s.Count < 0 || s.Count > algorithm.MaxCount, "the count must be from 0 to 10^12")
	errs.AddIf(isSizeInvalid && !s.Algorithm.IsLeakyBucket, "the burst must be from 0 to 10^12")
	errs.AddIf(isSizeInvalid && s.Algorithm.IsLeakyBucket, "the queue length must be from 0 to 10^12")
	if s.Algorithm.IsQuota {
		errs.AddIf(s.Zone == nil, "the time zone is nil")
	} else if s.IsLimited() {
		errs.AddIf(!IsValidPeriod(s.Period), "the period must be from 1ms to 366 days")
		errs.AddIf(s.Period >= algorithm.MinPeriod.ToStd() && s.Period%time.Microsecond != 0, "the period must be whole microseconds")
	}
	if errs == nil && s.Algorithm.IsBucket && s.Count > 0 && s.capacity()/safeDrainPeriods >= s.Count {
		errs.AddIf(s.compile().Window >= micros.MaxDuration, "the bucket would take 50 years or more to refill or drain")
	}
	if s.IsLimited() && ruleAlgorithm != nil && s.Algorithm != ruleAlgorithm {
		errs.Add(fmt.Errorf("the rule uses %s, and usage cannot carry over to another algorithm", ruleAlgorithm.Name))
	}
	for i, err := range errs {
		errs[i] = fmt.Errorf("%v: %w", *s, err)
	}
	return errs
}

// findAlgorithm returns the algorithm of the rule's first limit that is not Unlimited, or nil.
func (s *Spec) findAlgorithm() *algorithm.Algorithm {
	for _, limit := range s.allLimits {
		if limit.IsLimited() {
			return limit.Algorithm
		}
	}
	return nil
}

// allLimits yields the field name and the value of every limit in the spec.
func (s *Spec) allLimits(yield func(field string, limit LimitSpec) bool) {
	yieldPlans := func(fieldPrefix string, plans map[string]LimitSpec) bool {
		for _, name := range slices.Sorted(maps.Keys(plans)) {
			if !yield(fmt.Sprintf("%sPlans[%q]", fieldPrefix, name), plans[name]) {
				return false
			}
		}
		return true
	}
	if !yield("Limit", s.Limits.Default) || !yieldPlans("", s.Limits.Plans) {
		return
	}
	for i, scheduled := range s.Schedule {
		fieldPrefix := fmt.Sprintf("Schedule[%d].", i)
		if scheduled.Limits.Default.IsSet() && !yield(fieldPrefix+"Limit", scheduled.Limits.Default) {
			return
		}
		if !yieldPlans(fieldPrefix, scheduled.Limits.Plans) {
			return
		}
	}
}

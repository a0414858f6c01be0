package core

import (
	"errors"
	"fmt"
)

var (
	// ErrRefused is returned by [Limiter.Wait] and [Limiter.WaitN] when they reject a request.
	// Their Decision has the reason. All other methods reject with a nil error.
	ErrRefused = errors.New("ratelimit: refused")
	// ErrUnknownRule means that the limiter has no rule with the given name.
	ErrUnknownRule = errors.New("ratelimit: unknown rule")
	// ErrInvalidRequest means that an argument is invalid, such as a negative cost, a request with no
	// checks, or a Check.Limit that does not suit its rule.
	ErrInvalidRequest = errors.New("ratelimit: invalid request")
	// ErrNeedsReserve means that an [InFlight] rule was used with Allow, Wait or Take, so
	// that its concurrency slot could never be released.
	ErrNeedsReserve = errors.New("ratelimit: an in-flight rule needs Reserve")
	// ErrUnavailable means that Redis did not confirm a change, or did not reply to Usage. The
	// caller must repeat a Reset or Block. A settlement or release is written back automatically
	// when Redis returns. Decisions never return this error: they are marked Degraded instead.
	ErrUnavailable = errors.New("ratelimit: the store is unavailable")
)

func newUnknownRuleError(name string) error { return fmt.Errorf("%w %q", ErrUnknownRule, name) }

// newUnavailableError returns the error for an operation under the rule that Redis did not confirm.
func (l *Limiter) newUnavailableError(rule string) error {
	return fmt.Errorf("%w: rule %q: %w", ErrUnavailable, rule, l.store.lastFailure())
}

// A RuleError is one validation error in a rule. [New] and [Limiter.SetRules] return all that they
// find, joined with [errors.Join].
type RuleError struct {
	Index int    // the rule's index in the list, or -1 for a required rule that is missing from it
	Rule  string // the rule's name
	Field string // such as "Limit", `Plans["pro"]` or "Schedule[0].When"
	Err   error
}

func (e *RuleError) Error() string {
	if e.Rule == "" {
		return fmt.Sprintf("ratelimit: Rules[%d]: %s: %v", e.Index, e.Field, e.Err)
	}
	return fmt.Sprintf("ratelimit: rule %q: %s: %v", e.Rule, e.Field, e.Err)
}

func (e *RuleError) Unwrap() error { return e.Err }

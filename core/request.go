package core

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/redisstore"
	"github.com/ratelimit/ratelimit/core/internal/ruleset"
)

// MaxChecks is the most checks that one [Request] may have.
const MaxChecks = 32

// Each check needs up to four tasks in one execution: its usage, its lockout, and a refund of each.
const _ = uint(redisstore.MaxTasks - 4*MaxChecks)

// A Request is evaluated under several rules atomically: if one rule rejects it, none is charged.
type Request struct {
	Checks []Check
	// Plan selects among the rules' Plans.
	Plan string
	// MaxWait is how long the request may be delayed instead of being rejected. The context's deadline
	// also bounds the delay. Within one process, requests that wait for the same key under the same
	// limit are served in order of arrival.
	MaxWait time.Duration
	// Pace delays the request until its time slot in a [LeakyBucket], even if MaxWait is 0. Other
	// rules still reject it without waiting.
	Pace bool
	// OnWait, if not nil, is called once, just before the request starts to wait.
	OnWait func()
	// Results, if not nil, must have the same length as Checks. It receives the decision of each check.
	Results []Decision
	// DecidedAt, if not nil, receives the time from which the decision's durations are measured.
	// It is cheaper than reading the clock again to turn ResetAfter into a date.
	DecidedAt *time.Time
}

// A Check is one rule and key. The costs of checks with the same rule and key are added together.
type Check struct {
	Rule string
	Key  string
	// Cost is the number of units to charge. 0 means 1; see Free.
	Cost int64
	// Free makes the cost 0. The check is then allowed unless the key's usage is above the limit,
	// the key is locked out or blocked, or the limit is 0.
	Free bool
	// Plan, if not empty, replaces the request's Plan for this check.
	Plan string
	// Limit, if set, is a custom limit for this check. It takes precedence over plans and
	// schedules, and the key keeps its usage. It must use the rule's algorithm or be [Unlimited].
	Limit Limit
}

func (req *Request) validate() error {
	switch n := len(req.Checks); {
	case n == 0 || n > MaxChecks:
		return fmt.Errorf("%w: len(Checks) is %d, expected 1 to %d", ErrInvalidRequest, n, MaxChecks)
	case req.Results != nil && len(req.Results) != n:
		return fmt.Errorf("%w: len(Results) is %d, expected len(Checks) = %d", ErrInvalidRequest, len(req.Results), n)
	case req.MaxWait < 0:
		return fmt.Errorf("%w: MaxWait %v is negative", ErrInvalidRequest, req.MaxWait.String())
	}
	return nil
}

// getPlan returns the plan that applies to one of the request's checks.
func (req *Request) getPlan(check *Check) string { return cmp.Or(check.Plan, req.Plan) }

// sumCosts returns the total cost of req.Checks[index] and the later checks for its rule and key.
func (req *Request) sumCosts(index int) int64 {
	first := &req.Checks[index]
	total := first.getCost()
	for i := index + 1; i < len(req.Checks); i++ {
		if check := &req.Checks[i]; check.Rule == first.Rule && check.Key == first.Key {
			total = min(total+check.getCost(), algorithm.MaxUsage)
		}
	}
	return total
}

func (c *Check) validate(rule *ruleset.Rule) error {
	if c.Cost < 0 {
		return fmt.Errorf("%w: the cost %d for rule %q is negative", ErrInvalidRequest, c.Cost, rule.Name)
	}
	if err := rule.ValidateCustomLimit(&c.Limit.spec); err != nil {
		return fmt.Errorf("%w: the custom limit for rule %q: %w", ErrInvalidRequest, rule.Name, err)
	}
	return nil
}

// getCost returns the units that the check charges.
func (c *Check) getCost() int64 {
	if c.Free {
		return 0
	}
	return min(max(c.Cost, 1), algorithm.MaxUsage)
}

package rulefile

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// The values of the algorithm field.
const (
	algorithmFixedWindow   = "fixed-window"
	algorithmSlidingWindow = "sliding-window"
	algorithmSlidingLog    = "sliding-log"
	algorithmTokenBucket   = "token-bucket"
	algorithmLeakyBucket   = "leaky-bucket"
	algorithmQuota         = "quota"
	algorithmInFlight      = "in-flight"
)

var algorithms = []string{
	algorithmFixedWindow, algorithmSlidingWindow, algorithmSlidingLog,
	algorithmTokenBucket, algorithmLeakyBucket, algorithmQuota, algorithmInFlight,
}

// capacityFields are the fields that set a bucket's capacity, each with the only
// algorithm that accepts it.
var capacityFields = []struct{ name, algorithm string }{{"burst", algorithmTokenBucket}, {"queue", algorithmLeakyBucket}}

// noCapacity is the capacity of a limit that has no burst or queue field.
const noCapacity = -1

// readLimit reads the limit, burst and queue fields of parent, which is a rule, plan or
// schedule range. coreField is the limit's name in a core.RuleError. The placeholder
// for an invalid limit is core.Unlimited.
func (r *ruleReader) readLimit(coreField string, parent *node, fields map[string]*node) core.Limit {
	n := fields["limit"]
	if n == nil {
		r.addErrorf(parent.line, "%sa limit is missing, such as \"limit: 100/s\"", r.errorPrefix)
		return core.Unlimited()
	}
	r.recordLine(coreField, n)
	limitRate, ok := r.readValue(n, parseRate)
	capacity := r.readCapacity(limitRate, fields)
	if !ok || limitRate.isUnlimited {
		return core.Unlimited()
	}
	r.needsAlgorithm = true
	limit, err := r.buildLimit(limitRate, capacity)
	if err != nil {
		r.addNodeError(n, fmt.Errorf("%q: %w", n.text, err))
		return core.Unlimited()
	}
	return limit
}

// readCapacity returns the value of the burst or queue field, or noCapacity.
func (r *ruleReader) readCapacity(limitRate rate, fields map[string]*node) int64 {
	capacity := int64(noCapacity)
	for _, field := range capacityFields {
		n := fields[field.name]
		switch {
		case n == nil:
		case limitRate.isUnlimited:
			r.addNodeError(n, errors.New("the field is not allowed when the limit is unlimited"))
		case r.algorithm != "" && r.algorithm != field.algorithm:
			r.addNodeError(n, fmt.Errorf("the field applies only to %s, and the rule's algorithm is %s", field.algorithm, r.algorithm))
		default:
			capacity, _ = r.readValue(n, parseCount)
		}
	}
	return capacity
}

// buildLimit combines limitRate and capacity with the rule's algorithm.
func (r *ruleReader) buildLimit(limitRate rate, capacity int64) (core.Limit, error) {
	count := limitRate.count
	period := limitRate.period
	zone := cmp.Or(r.zone, time.UTC) // readRule reports a missing zone once for the rule
	switch {
	case r.algorithm == "":
		return core.Unlimited(), nil // readRule reports the missing or invalid algorithm
	case r.algorithm == algorithmInFlight && limitRate.lacksPeriod():
		return core.InFlight(count), nil
	case r.algorithm == algorithmInFlight:
		return core.Limit{}, errors.New("the in-flight algorithm counts concurrent requests, so the limit must be a count with no period")
	case r.algorithm == algorithmQuota && limitRate.isMonthly:
		return core.MonthlyQuota(count, zone), nil
	case r.algorithm == algorithmQuota && period == day:
		return core.DailyQuota(count, zone), nil
	case r.algorithm == algorithmQuota:
		return core.Limit{}, errors.New("a quota must be per day or per month")
	case limitRate.isMonthly:
		return core.Limit{}, errors.New(`months differ in length: write 30 days, or use "algorithm: quota" for calendar months`)
	case limitRate.lacksPeriod():
		return core.Limit{}, fmt.Errorf("the limit needs a period, such as %d/s or %[1]d/min", count)
	case r.algorithm == algorithmFixedWindow:
		return core.FixedWindow(count, period), nil
	case r.algorithm == algorithmSlidingWindow:
		return core.SlidingWindow(count, period), nil
	case r.algorithm == algorithmSlidingLog:
		return core.SlidingLog(count, period), nil
	case r.algorithm == algorithmLeakyBucket && capacity == noCapacity:
		return core.Limit{}, errors.New("the limit needs a queue field at the same level, with the number of requests that may wait")
	case r.algorithm == algorithmLeakyBucket:
		return core.LeakyBucket(count, period, capacity), nil
	// Only the token bucket remains.
	case capacity != noCapacity:
		return core.TokenBucket(count, period, capacity), nil
	case r.hasBurst:
		// A default would be ambiguous: it could be the rule's burst or this limit's count.
		return core.Limit{}, errors.New("the limit needs a burst field at the same level, because its rule sets burst")
	}
	return core.TokenBucket(count, period, count), nil
}

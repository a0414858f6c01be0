package conformance_test

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

var (
	// newLeakyPacer returns a leaky bucket with a queue of 1,000.
	newLeakyPacer = func(rate int64, period time.Duration) core.Limit { return core.LeakyBucket(rate, period, 1000) }
	// pacingAlgorithms admit requests at even intervals, and let at least 1,000 requests wait.
	pacingAlgorithms = []ruletest.Algorithm{
		{Name: "LeakyBucket", NewLimit: newLeakyPacer},
		{Name: "TokenBucket", NewLimit: func(rate int64, period time.Duration) core.Limit { return core.TokenBucket(rate, period, 1) }},
	}
	// waitAlgorithms are the algorithms under which a request for one unit can wait.
	waitAlgorithms = slices.Concat(ruletest.WindowAlgorithms, pacingAlgorithms)
)

// onePerSecondLimits each admit one request per second, and let further requests wait.
var onePerSecondLimits = map[string]core.Limit{
	"FixedWindow":   core.FixedWindow(1, time.Second),
	"SlidingWindow": core.SlidingWindow(1, time.Second),
	"SlidingLog":    core.SlidingLog(1, time.Second),
	"TokenBucket":   core.TokenBucket(1, time.Second, 1),
	"LeakyBucket":   core.LeakyBucket(1, time.Second, 10),
}

var onePerSecondBuckets = map[string]core.Limit{
	"TokenBucket": onePerSecondLimits["TokenBucket"], "LeakyBucket": onePerSecondLimits["LeakyBucket"],
}

// An algorithmVariant is a test case from crossWithVariants.
type algorithmVariant[V any] struct {
	newLimit ruletest.LimitFactory
	variant  V
}

// crossWithVariants returns a test case for each combination of an algorithm and a named
// variant.
func crossWithVariants[V any](algorithms []ruletest.Algorithm, variants map[string]V) map[string]algorithmVariant[V] {
	cases := map[string]algorithmVariant[V]{}
	for _, algorithm := range algorithms {
		for name, variant := range variants {
			cases[algorithm.Name+", "+name] = algorithmVariant[V]{algorithm.NewLimit, variant}
		}
	}
	return cases
}

// newCustomLimitRequest returns a request for the rule "r" and the key "k" that overrides the
// rule's limit.
func newCustomLimitRequest(limit core.Limit, cost int64) core.Request {
	return core.Request{Checks: []core.Check{{Rule: "r", Key: "k", Cost: cost, Limit: limit}}}
}

// newKeyRequest returns a request for one unit.
func newKeyRequest(rule, key string) core.Request {
	return core.Request{Checks: []core.Check{{Rule: rule, Key: key}}}
}

func withOneHourWait(request core.Request) core.Request {
	request.MaxWait = time.Hour
	return request
}

// newMiddayZone returns a time zone in which it is now about noon, so that no daily or monthly
// quota renews during a test.
func newMiddayZone() *time.Location {
	return time.FixedZone("midday", (12-time.Now().UTC().Hour())*3600)
}

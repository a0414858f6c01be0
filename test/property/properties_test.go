package property_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/internal/testutil/proptest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

// scenarioCountByStore is the number of scenarios per test. Slower stores run fewer.
var scenarioCountByStore = map[string]int{"memory": 600, "miniredis": 24, "redis": 160}

// checkOnEachStore checks property on each kind of store, with scenarioCountByStore divided by
// divisor scenarios.
func checkOnEachStore(t *testing.T, divisor int, property func(*rapid.T, storeProvider)) {
	storetest.RunOnEachEnvironment(t, func(t *testing.T, environment storetest.Environment) {
		proptest.Check(t, max(scenarioCountByStore[environment.Name]/divisor, 1), func(t *rapid.T) { property(t, newStoreProvider(environment)) })
	})
}

func TestStores_MatchModel(t *testing.T) {
	checkOnEachStore(t, 1, func(t *rapid.T, provider storeProvider) { drawScenario(t, allFeatures).replay(t, provider, false) })
}

// One rule has many custom limits with small counts and similar periods, so a key collects
// snapshots faster than they expire.
func TestStores_MatchModelUnderManyLimits(t *testing.T) {
	features := scenarioFeatures{hasLimitChanges: true, hasBlocks: true, counts: []int64{10, 3, 5, 17}, algorithms: scenarioAlgorithms[:7]}
	for seconds := range 12 {
		features.periods = append(features.periods, time.Duration(1+seconds*seconds)*time.Second)
	}
	checkOnEachStore(t, 2, func(t *rapid.T, provider storeProvider) {
		s := newScenario(t, features, 1)
		s.drawSteps(t, 60, func(t *rapid.T) {
			check := checkSpec{ruleName: "a", key: "x", cost: drawOne[int64](t, "cost", 1, 2), customLimit: s.drawLimit(t, s.model.rules["a"].algorithm)}
			s.addCall(s.newCall(methodReserve, requestSpec{checks: []checkSpec{check}}))
			s.addSleep(drawOne(t, "interval", 0, time.Millisecond, 300*time.Millisecond))
		})
		s.replay(t, provider, false)
	})
}

// Leaky buckets are more likely and requests are repeated, so time slots are reserved,
// canceled and reassigned.
func TestStores_MatchModelForTimeSlots(t *testing.T) {
	features := allFeatures
	features.algorithms = append([]algorithmKind{leakyBucket, leakyBucket}, scenarioAlgorithms...)
	features.counts = []int64{10, 17, 5, 3}
	features.periods = []time.Duration{time.Second, 7 * time.Second, time.Minute}
	checkOnEachStore(t, 2, func(t *rapid.T, provider storeProvider) {
		s := newScenario(t, features, drawOne(t, "rules", 2, 1, 3))
		s.drawSteps(t, 30, s.drawCancelStep, func(t *rapid.T) {
			request := requestSpec{pace: true, maxWait: drawOne(t, "wait", 0, 2*time.Second, 30*time.Second)}
			for _, name := range s.ruleNames[:rapid.IntRange(1, len(s.ruleNames)).Draw(t, "rule count")] {
				request.checks = append(request.checks, checkSpec{ruleName: name, key: "x", cost: 1})
			}
			for range drawOne(t, "repeats", 3, 1, 6) {
				s.addCall(s.newCall(methodReserve, request))
			}
		})
		s.replay(t, provider, false)
	})
}

// Sliding logs grow beyond maxSnapshotEntries, so their snapshots are approximated, and
// refunds reach entries far from the newest.
func TestStores_MatchModelForLongLogs(t *testing.T) {
	features := scenarioFeatures{
		hasLimitChanges: true, hasBlocks: true, algorithms: []algorithmKind{slidingLog, slidingLog, slidingWindow},
		counts: []int64{1000, 200, 40}, periods: []time.Duration{time.Second, 700 * time.Millisecond, 3 * time.Second},
	}
	checkOnEachStore(t, 16, func(t *rapid.T, provider storeProvider) {
		s := newScenario(t, features, 1)
		sendRequests := func(t *rapid.T, requestCount int) {
			request := requestSpec{
				checks: []checkSpec{{ruleName: "a", key: "x", cost: drawOne[int64](t, "cost", 1, 2)}},
				plan:   drawOne(t, "plan", "", "pro"),
			}
			interval := drawOne(t, "interval", 3*time.Millisecond, time.Microsecond, 11*time.Millisecond)
			for range requestCount {
				s.addCall(s.newCall(methodReserveInto, request))
				s.addSleep(interval)
			}
		}
		sendRequests(t, drawOne(t, "initial requests", maxSnapshotEntries+12, maxSnapshotEntries, 30))
		s.drawSteps(t, 50, s.drawSettleStep, func(t *rapid.T) {
			if call := s.calls[rapid.IntRange(0, len(s.calls)-1).Draw(t, "call")]; call.hasOpenCharges() {
				s.addSettlement(settlement{call: call, cost: drawOne[int64](t, "final cost", 0, 1)})
			}
			sendRequests(t, drawOne(t, "additional requests", 0, 1, 0, 20))
		})
		s.replay(t, provider, false)
	})
}

func TestRejectionCache_ChangesNoOutcome(t *testing.T) {
	checkOnEachStore(t, 2, func(t *rapid.T, provider storeProvider) {
		drawScenario(t, scenarioFeatures{hasBlocks: true}).replay(t, provider, true)
	})
}

func drawBatchScenario(t *rapid.T) *scenario {
	s := newScenario(t, scenarioFeatures{hasLimitChanges: true, hasBlocks: true}, drawOne(t, "rules", 1, 2, 3))
	s.drawSteps(t, 25, s.drawBatchStep, s.drawSleepStep, s.drawBatchStep)
	return s
}

func TestBatch_MatchesSequentialExecution(t *testing.T) {
	checkOnEachStore(t, 2, func(t *rapid.T, provider storeProvider) { drawBatchScenario(t).replay(t, provider, false) })
}

package core_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

// runAlgorithmsInMemory runs test in a synctest bubble for each algorithm that takes a period.
// test must call Configure with a memory store.
func runAlgorithmsInMemory(t *testing.T, test func(f *limitertest.Fixture, newLimit ruletest.LimitFactory)) {
	for _, algorithm := range ruletest.PeriodAlgorithms {
		t.Run(algorithm.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(&limitertest.Fixture{T: t}, algorithm.NewLimit) })
		})
	}
}

func TestMemoryStore_EnforcesMaxKeysAndKeepsExhaustedKey(t *testing.T) {
	runAlgorithmsInMemory(t, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.Configure(core.Config{Store: core.NewMemoryStore(core.MaxKeys(1000)), Rules: []core.Rule{{Name: "r", Limit: newLimit(1, time.Hour)}}})
		f.AssertAllowedCount(2, 1)
		for i := range 100_000 {
			if decision, err := f.Allow(f.Context(), "r", strconv.Itoa(i)); err != nil || !decision.Allowed || f.Stats().MemoryKeys > 1000 {
				f.Fatalf("key %d: %+v, %v, %+v", i, decision, err, f.Stats())
			}
			if i%5000 == 0 {
				f.TakeCost(1).AssertExceeded()
			}
		}
		assert.Equal(f.T, "stats", f.Stats(), core.Stats{MemoryKeys: 1000, Evictions: 99_001})
	})
}

func TestMemoryStore_RemovesExpiredKeysDuringRequests(t *testing.T) {
	runAlgorithmsInMemory(t, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.Configure(core.Config{Store: core.NewMemoryStore(), Rules: []core.Rule{{Name: "r", Limit: newLimit(1, time.Second)}}})
		for i := range 2000 {
			f.TakeRequest(core.Request{Checks: []core.Check{{Rule: "r", Key: strconv.Itoa(i)}}}).AssertAllowed()
		}
		f.AdvanceTo(time.Minute)
		f.AssertAllowedCount(300, 1)
		assert.Equal(f.T, "stats", f.Stats(), core.Stats{MemoryKeys: 1})
	})
}

func TestMemoryStore_AllocatesNothingForKnownKeys(t *testing.T) {
	runAlgorithmsInMemory(t, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.Configure(core.Config{Store: core.NewMemoryStore(), Rules: []core.Rule{
			{Name: "r", Limit: newLimit(50, time.Second)},
			{Name: "wide", Limit: newLimit(ruletest.MaxCount, time.Second)},
			{Name: "locking", Limit: newLimit(1, time.Second), Lockout: time.Hour},
		}})
		ctx := f.Context()
		multiRuleRequest := limitertest.NewRequestFor("wide", "r")
		lockedOutRequest := limitertest.NewRequestFor("locking", "r")
		// Other tests check the decisions.
		assert.Equal(f.T, "allocations", testing.AllocsPerRun(200, func() {
			_, _ = f.Allow(ctx, "r", "k")
			_, _ = f.Peek(ctx, "r", "k")
			_, _ = f.Take(ctx, multiRuleRequest)
			_, _ = f.Take(ctx, lockedOutRequest)
			_, _ = f.WaitN(ctx, "wide", "k", 0)
		}), 0)
	})
}

func TestMemoryStore_CountsKeyEvictedBySameRequest(t *testing.T) {
	runAlgorithmsInMemory(t, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.Configure(core.Config{Store: core.NewMemoryStore(core.MaxKeys(1)), Rules: []core.Rule{{Name: "r", Limit: newLimit(5, time.Hour)}}})
		known := core.Check{Rule: "r", Key: "known"}
		f.TakeRequest(core.Request{Checks: []core.Check{known}}).AssertAllowed()
		decision, err := f.Take(f.Context(), core.Request{Checks: []core.Check{{Rule: "r", Key: "new"}, known}})
		if err != nil || decision.Key != "known" || decision.Allowed && decision.Remaining != 3 || f.Stats().MemoryKeys != 1 {
			f.Errorf("actual %+v, error %v and %+v, expected the known key's second request to be counted", decision, err, f.Stats())
		}
	})
}

package conformance_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

const maxKeys = 1000

// runWithKeyLimit runs test for each algorithm on a memory store that holds at most maxKeys
// keys. flood sends requestsPerKey requests for each of keyCount new keys under the rule
// "flood".
func runWithKeyLimit(t *testing.T, algorithms []ruletest.Algorithm, newRules func(ruletest.LimitFactory) []core.Rule, test func(f *limitertest.Fixture, flood func(keyCount, requestsPerKey int))) {
	for _, algorithm := range algorithms {
		t.Run(algorithm.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := &limitertest.Fixture{T: t}
				lastKeyIndex := 0
				f.Configure(core.Config{Store: core.NewMemoryStore(core.MaxKeys(maxKeys)), Rules: newRules(algorithm.NewLimit)})
				test(f, func(keyCount, requestsPerKey int) {
					for range keyCount {
						lastKeyIndex++
						for range requestsPerKey {
							f.TakeRequest(newKeyRequest("flood", fmt.Sprint("fresh ", lastKeyIndex)))
						}
					}
					assert.Between(t, "keys", f.Stats().MemoryKeys, 1, maxKeys)
				})
			})
		})
	}
}

func TestEviction_SparesOtherRulesKeys(t *testing.T) {
	runWithKeyLimit(t, ruletest.RateAlgorithms, func(newLimit ruletest.LimitFactory) []core.Rule {
		return []core.Rule{
			{Name: "flood", Limit: newLimit(1, time.Hour)},
			{Name: "quota", Limit: core.MonthlyQuota(1000, time.UTC)},
			{Name: "login", Limit: core.FixedWindow(1, time.Second), Lockout: time.Hour},
			{Name: "concurrent", Limit: core.InFlight(10)},
			{Name: "r", Limit: core.SlidingWindow(100, time.Hour)},
		}
	}, func(f *limitertest.Fixture, flood func(keyCount, requestsPerKey int)) {
		const protectedKeyCount = 50
		for i := range protectedKeyCount {
			key := fmt.Sprint(i)
			f.TakeRequest(newKeyRequest("quota", key)).AssertAllowed()
			f.TakeRequest(newKeyRequest("login", key)).AssertAllowed()
			f.TakeRequest(newKeyRequest("login", key))
			f.ReserveAllowed(newKeyRequest("concurrent", key))
		}
		f.AdvanceTo(time.Minute)
		flood(20*maxKeys, 2)

		allowedCount := 0
		for range 1000 {
			flood(5, 2)
			if f.TakeCost(1).Allowed {
				allowedCount++
			}
		}
		assert.Equal(f.T, "allowed requests of a new key", allowedCount, 100)
		for i := 0; i < protectedKeyCount && !f.Failed(); i++ {
			key := fmt.Sprint(i)
			f.TakeRequest(newKeyRequest("quota", key)).AssertUsed(2)
			f.TakeRequest(newKeyRequest("login", key)).AssertRejected(core.LockedOut)
			f.NewResult(f.ReserveAllowed(newKeyRequest("concurrent", key)).Decision).AssertRemaining(8)
		}
	})
}

func TestEviction_SparesLockouts(t *testing.T) {
	runWithKeyLimit(t, ruletest.BurstAndQuotaAlgorithms, func(newLimit ruletest.LimitFactory) []core.Rule {
		return []core.Rule{{Name: "flood", Limit: newLimit(1, time.Hour), Lockout: time.Hour}}
	}, func(f *limitertest.Fixture, flood func(keyCount, requestsPerKey int)) {
		const protectedKeyCount = 50
		for i := range 2 * protectedKeyCount {
			f.TakeRequest(newKeyRequest("flood", fmt.Sprint(i/2)))
		}
		f.AdvanceTo(time.Minute)
		flood(20*maxKeys, 1)
		for i := 0; i < protectedKeyCount && !f.Failed(); i++ {
			f.TakeRequest(newKeyRequest("flood", fmt.Sprint(i))).AssertRejected(core.LockedOut)
		}
	})
}

func TestEviction_CountsNewKeyAmongExhaustedKeys(t *testing.T) {
	runWithKeyLimit(t, ruletest.BurstAndQuotaAlgorithms, func(newLimit ruletest.LimitFactory) []core.Rule {
		return []core.Rule{{Name: "flood", Limit: newLimit(100, time.Hour)}}
	}, func(f *limitertest.Fixture, _ func(keyCount, requestsPerKey int)) {
		for i := range 2 * 3 * maxKeys {
			f.TakeRequest(core.Request{Checks: []core.Check{{Rule: "flood", Key: fmt.Sprint(i / 2), Cost: 100}}})
		}
		allowedCount := 0
		for range 1000 {
			if f.TakeRequest(newKeyRequest("flood", "new")).Allowed {
				allowedCount++
			}
		}
		assert.Equal(f.T, "allowed requests", allowedCount, 100)
	})
}

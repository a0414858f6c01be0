package conformance_test

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

func TestLockout_LastsItsDurationWithoutExtension(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(1, time.Second), Lockout: time.Hour})
		f.TakeCost(1).AssertAllowed()
		f.TakeCost(1).AssertRejected(core.LockedOut).AssertRetryAfter(time.Hour)
		f.AdvanceTo(time.Minute)
		for _, result := range []limitertest.Result{
			f.TakeCost(1), f.TakeCost(0), f.PeekRule("r"), f.StartWaiter(2 * time.Hour).AssertEndsAt(time.Minute),
		} {
			result.AssertRejected(core.LockedOut).AssertRetryAfter(59 * time.Minute).AssertResetAfter(59 * time.Minute).AssertRemaining(0)
		}
		f.AdvanceTo(time.Hour - storetest.Tick)
		f.TakeCost(1).AssertRejected(core.LockedOut)
		f.AdvanceTo(time.Hour)
		f.TakeCost(1).AssertAllowed()
	})
}

func TestLockout_EndsOnReset(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.PeriodAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(1, time.Minute), Lockout: time.Hour})
		f.AssertAllowedCount(3, 1)
		f.AssertNoError(f.Reset(f.Context(), "r", "k"))
		f.TakeCost(1).AssertAllowed()
		f.TakeCost(1).AssertRejected(core.LockedOut)
	})
}

func TestLockout_StartsOnlyWhenRuleIsExceeded(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "r", Limit: core.SlidingLog(1, time.Second), Lockout: time.Hour},
			core.Rule{Name: "other", Limit: core.FixedWindow(1, time.Hour)})
		f.TakeRequest(limitertest.NewRequestFor("other")).AssertAllowed()
		f.TakeRequest(limitertest.NewRequestFor("r", "other")).AssertExceeded().AssertRule("other")
		f.TakeCost(2).AssertRejected(core.NeverFits)
		f.TakeCost(1).AssertAllowed()
		f.PeekRule("r").AssertExceeded()
		f.StartWaiter(time.Second).AssertEndsAt(time.Second).AssertAllowed()
	})
}

func TestLockout_ChargesNoOtherRule(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "r", Limit: core.SlidingLog(1, time.Second), Lockout: time.Hour},
			core.Rule{Name: "site", Limit: core.FixedWindow(5, time.Hour)})
		f.AssertAllowedCount(2, 1)
		f.AdvanceTo(time.Minute)
		f.TakeRequest(limitertest.NewRequestFor("site", "r")).AssertRejected(core.LockedOut).AssertRule("r")
		f.PeekRule("site").AssertRemaining(5)
	})
}

func TestLockout_EndsOnRefundOfContributingCharge(t *testing.T) {
	type refundFunc func(f *limitertest.Fixture, reservation *core.Reservation) error
	limitertest.RunCases(t, crossWithVariants(ruletest.BurstAndQuotaAlgorithms, map[string]refundFunc{
		"Refund": func(f *limitertest.Fixture, reservation *core.Reservation) error {
			return reservation.Refund(f.Context())
		},
		"Settle": func(f *limitertest.Fixture, reservation *core.Reservation) error {
			return reservation.Settle(f.Context(), 0)
		},
		"Cancel": func(f *limitertest.Fixture, reservation *core.Reservation) error {
			return reservation.Cancel(f.Context())
		},
	}), func(f *limitertest.Fixture, testCase algorithmVariant[refundFunc]) {
		rule := core.Rule{Name: "r", Limit: testCase.newLimit(5, time.Hour), Lockout: 15 * time.Minute}
		f.UseRules(rule)
		peer := &limitertest.Fixture{T: f.T, Backend: f.Backend}
		peer.UseRules(rule)
		var logins []*core.Reservation
		for range 5 {
			logins = append(logins, f.ReserveAllowed(f.NewRequest(1)))
		}
		assert.Equal(f.T, "Allowed of the sixth request", peer.TakeCost(1).Allowed, false)
		for _, login := range logins {
			f.AssertNoError(testCase.variant(f, login))
		}
		f.AdvanceTo(time.Second)
		peer.TakeCost(1).AssertAllowed()

		// A settlement that refunds nothing does not shorten a lockout.
		kept := f.ReserveAllowed(f.NewRequest(1))
		f.AssertAllowedCount(4, 3)
		f.AssertNoError(kept.Settle(f.Context(), 1))
		f.AdvanceTo(14 * time.Minute)
		peer.TakeCost(1).AssertRejected(core.LockedOut)
	})
}

func TestLockout_SurvivesRefundOfExpiredCharge(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(5, time.Minute), Lockout: time.Hour})
		old := f.ReserveAllowed(f.NewRequest(1))
		f.AdvanceTo(2 * time.Minute)
		f.AssertAllowedCount(6, 5)
		f.AssertNoError(old.Refund(f.Context()))
		f.AdvanceTo(4 * time.Minute)
		f.TakeCost(1).AssertRejected(core.LockedOut)
	})
}

package conformance_test

import (
	"context"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

func TestWaitError_AloneEnforcesRate(t *testing.T) {
	limitertest.RunAlgorithms(t, waitAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(1, time.Second))
		ctx, cancel := context.WithTimeout(f.Context(), 2500*time.Millisecond)
		defer cancel()
		for range 3 {
			decision, err := f.Wait(ctx, "r", "k")
			f.AssertNoError(err)
			f.NewResult(decision).AssertAllowed()
		}
		f.AssertWaitRejected(f.Wait(ctx, "r", "k")).AssertExceeded().AssertRetryAfter(time.Second)
		assert.Equal(f.T, "time of the rejection", time.Since(storetest.Epoch), 2*time.Second)
	})
}

func TestWaitError_CoversEveryRejectionReason(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.RateAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		ctx := f.Context()
		f.UseLimit(newLimit(2, time.Hour))
		f.AssertWaitRejected(f.WaitN(ctx, "r", "k", 3)).AssertRejected(core.NeverFits)
		f.TakeCost(3).AssertRejected(core.NeverFits)

		f.UseLimit(newLimit(0, time.Hour))
		f.AssertWaitRejected(f.Wait(ctx, "r", "k")).AssertRejected(core.Closed)
		f.UseRules(core.Rule{Name: "r", Limit: newLimit(3, time.Hour), Lockout: time.Hour})
		f.TakeCost(3).AssertAllowed()
		assert.Equal(f.T, "Allowed", f.TakeCost(3).Allowed, false)
		f.AssertWaitRejected(f.Wait(ctx, "r", "k")).AssertRejected(core.LockedOut)
	})
}

func TestWaitError_IsReturnedForFullQueue(t *testing.T) {
	limitertest.RunAlgorithms(t, waitAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.Configure(core.Config{MaxWaiters: 1, Rules: []core.Rule{{Name: "r", Limit: newLimit(1, time.Minute)}}})
		f.TakeCost(1).AssertAllowed()
		defer f.StartWaiter(time.Hour).CancelRequest()
		f.AssertWaitRejected(f.Wait(f.Context(), "r", "k")).AssertExceeded()
	})
}

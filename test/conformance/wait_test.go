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

func TestWait_BlocksUntilCapacityIsAvailable(t *testing.T) {
	limitertest.RunCases(t, onePerSecondLimits, func(f *limitertest.Fixture, limit core.Limit) {
		f.UseLimit(limit)
		f.TakeCost(1).AssertAllowed()
		f.AdvanceTo(400 * time.Millisecond)
		decision, err := f.Wait(f.Context(), "r", "k")
		f.AssertNoError(err)
		result := f.NewResult(decision).AssertAllowed().AssertResetAfter(time.Second)
		assert.Equal(f.T, "Waited", result.Waited, 600*time.Millisecond)
		assert.Equal(f.T, "time", time.Since(storetest.Epoch), time.Second)
		f.TakeCost(1).AssertExceeded().AssertRetryAfter(time.Second)
	})
}

func TestWait_BucketsAreFIFOAcrossInstances(t *testing.T) {
	limitertest.RunCases(t, onePerSecondBuckets, func(f *limitertest.Fixture, limit core.Limit) {
		instances := []*limitertest.Fixture{f.NewPeer(limit), f.NewPeer(limit), f.NewPeer(limit)}
		var waiters []*limitertest.PendingRequest
		for i := range 6 {
			waiters = append(waiters, instances[i%3].StartWaiter(time.Minute))
			time.Sleep(time.Millisecond)
		}
		f.AdvanceTo(time.Second)
		instances[0].TakeCost(1).AssertExceeded() // a new request cannot bypass the waiters
		for i, waiter := range waiters {
			waiter.AssertEndsAt(time.Duration(i) * time.Second).AssertAllowed()
		}
	})
}

func TestWait_RejectsImmediatelyBeyondMaxWait(t *testing.T) {
	limitertest.RunCases(t, onePerSecondLimits, func(f *limitertest.Fixture, limit core.Limit) {
		f.UseLimit(limit)
		f.TakeCost(1).AssertAllowed()
		f.StartWaiter(time.Second - storetest.Tick).AssertEndsAt(0).AssertExceeded().AssertRetryAfter(time.Second)

		ctx, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		decision, err := f.Wait(ctx, "r", "k")
		assert.ErrorIs(f.T, err, core.ErrRefused)
		result := f.NewResult(decision).AssertExceeded()
		assert.Equal(f.T, "Waited", result.Waited, 0)

		first := f.StartWaiter(time.Second)
		second := f.StartWaiter(2 * time.Second)
		third := f.StartWaiter(2 * time.Second)
		third.AssertEndsAt(0).AssertExceeded()
		first.AssertEndsAt(time.Second).AssertAllowed()
		second.AssertEndsAt(2 * time.Second).AssertAllowed()
	})
}

func TestWait_MaxWaitersBoundsQueue(t *testing.T) {
	limitertest.RunCases(t, onePerSecondLimits, func(f *limitertest.Fixture, limit core.Limit) {
		f.Configure(core.Config{Rules: []core.Rule{{Name: "r", Limit: limit}}, MaxWaiters: 1})
		f.TakeCost(1).AssertAllowed()
		waiter := f.StartWaiter(time.Minute)
		f.StartWaiter(time.Minute).AssertEndsAt(0).AssertExceeded()
		f.TakeRequest(core.Request{Checks: []core.Check{{Rule: "r", Key: "idle"}}, MaxWait: time.Minute}).AssertAllowed()
		waiter.AssertEndsAt(time.Second).AssertAllowed()
		f.StartWaiter(time.Minute).AssertEndsAt(2 * time.Second).AssertAllowed()
	})
}

func TestWait_CancelRefundsSlot(t *testing.T) {
	limitertest.RunCases(t, onePerSecondLimits, func(f *limitertest.Fixture, limit core.Limit) {
		f.UseLimit(limit)
		f.TakeCost(1).AssertAllowed()
		canceledWaiter := f.StartWaiter(time.Minute)
		f.AdvanceTo(200 * time.Millisecond)
		canceledWaiter.CancelRequest()
		f.AdvanceTo(300 * time.Millisecond)
		f.StartWaiter(time.Minute).AssertEndsAt(time.Second).AssertAllowed()
	})
}

func TestWait_CanceledSlotIsReassignedWithinInstance(t *testing.T) {
	limitertest.RunCases(t, onePerSecondBuckets, func(f *limitertest.Fixture, limit core.Limit) {
		f.UseLimit(limit)
		f.TakeCost(1).AssertAllowed()
		canceledWaiter := f.StartWaiter(time.Minute)
		secondWaiter := f.StartWaiter(time.Minute)
		canceledWaiter.CancelRequest()
		peerWaiter := f.NewPeer(limit).StartWaiter(time.Minute)
		reassignedWaiter := f.StartWaiter(time.Minute)
		lastWaiter := f.StartWaiter(time.Minute)
		for i, waiter := range []*limitertest.PendingRequest{reassignedWaiter, secondWaiter, peerWaiter, lastWaiter} {
			waiter.AssertEndsAt(time.Duration(i+1) * time.Second).AssertAllowed()
		}
	})
}

func TestWait_CancelAfterSetRulesKeepsOtherUsage(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		paced := core.Rule{Name: "paced", Limit: core.LeakyBucket(1, time.Minute, 1)}
		f.UseRules(paced, core.Rule{Name: "r", Limit: core.FixedWindow(5, time.Second)})
		f.TakeRequest(limitertest.NewRequestFor("paced", "r")).AssertAllowed()
		canceledWaiter := f.StartRequest(core.Request{Checks: limitertest.NewRequestFor("paced", "r").Checks, Pace: true})
		f.UseRules(paced, core.Rule{Name: "r", Limit: core.FixedWindow(5, time.Hour)})
		f.TakeCost(3).AssertAllowed()
		f.AdvanceTo(2 * time.Second)
		canceledWaiter.CancelRequest()
		f.PeekRule("r").AssertRemaining(1)
	})
}

func TestCanceledContext_ChargesNothing(t *testing.T) {
	limitertest.RunCases(t, onePerSecondLimits, func(f *limitertest.Fixture, limit core.Limit) {
		f.UseLimit(limit)
		ctx, cancel := context.WithCancel(f.Context())
		cancel()
		_, err := f.Wait(ctx, "r", "k")
		assert.ErrorIs(f.T, err, context.Canceled)
		_, err = f.Allow(ctx, "r", "k")
		assert.ErrorIs(f.T, err, context.Canceled)
		f.TakeCost(1).AssertAllowed()
	})
}

func TestPace_WaitsOnlyForLeakyBuckets(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "paced", Limit: core.LeakyBucket(1, time.Second, 5)},
			core.Rule{Name: "r", Limit: core.TokenBucket(1, time.Minute, 2)})
		request := core.Request{Checks: limitertest.NewRequestFor("paced", "r").Checks, Pace: true}
		f.StartRequest(request).AssertEndsAt(0).AssertAllowed()
		f.StartRequest(request).AssertEndsAt(time.Second).AssertAllowed()
		f.StartRequest(request).AssertEndsAt(time.Second).AssertExceeded().AssertRule("r")
		f.PeekRule("paced").AssertRetryAfter(time.Second)
	})
}

func TestWait_ResetWakesAllAdmissibleWaiters(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.WindowAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(3, time.Hour))
		f.TakeCost(3).AssertAllowed()
		waiters := []*limitertest.PendingRequest{f.StartWaiter(time.Hour), f.StartWaiter(time.Hour), f.StartWaiter(time.Hour)}
		f.AdvanceTo(time.Second)
		f.AssertNoError(f.Reset(f.Context(), "r", "k"))
		for _, waiter := range waiters {
			waiter.AssertEndsAt(time.Second).AssertAllowed()
		}
	})
}

func TestWait_PacedRequestDoesNotBlockWindowQueue(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "paced", Limit: core.LeakyBucket(1, time.Minute, 1)}, core.Rule{Name: "r", Limit: core.FixedWindow(1, time.Second)})
		f.TakeRequest(limitertest.NewRequestFor("paced", "r")).AssertAllowed()
		slow := f.StartRequest(core.Request{Checks: limitertest.NewRequestFor("paced", "r").Checks, MaxWait: time.Hour})
		f.AdvanceTo(time.Second) // the window admits it, and it waits for its time slot
		f.StartWaiter(time.Second).AssertEndsAt(time.Second).AssertAllowed()
		slow.AssertEndsAt(time.Minute).AssertAllowed()
	})
}

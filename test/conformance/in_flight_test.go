package conformance_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

func TestInFlight_HoldsOneSlotUntilRelease(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.InFlight(2))
		peer := f.NewPeer(core.InFlight(2))
		_, err := f.Allow(f.Context(), "r", "k")
		assert.ErrorIs(f.T, err, core.ErrNeedsReserve)

		first := f.ReserveAllowed(f.NewRequest(100))
		second := peer.ReserveAllowed(f.NewRequest(1))
		f.AssertNoError(first.Refund(f.Context()))
		f.AdvanceTo(time.Minute) // several lease durations
		f.PeekRule("r").AssertExceeded().AssertLimit(2).AssertRemaining(0)
		f.AssertNoError(first.Release(f.Context()))
		f.AssertNoError(first.Release(f.Context()))
		peer.PeekRule("r").AssertAllowed().AssertRemaining(1)
		f.AssertNoError(second.Release(f.Context()))
		f.AdvanceTo(2 * time.Minute) // no renewal restores the released leases
		f.PeekRule("r").AssertRemaining(2)
	})
}

func TestInFlight_WaiterAcquiresReleasedSlot(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.InFlight(1))
		request := core.Request{Checks: limitertest.NewRequestFor("r").Checks, MaxWait: 120 * time.Millisecond}
		holder := f.ReserveAllowed(request)
		rejected, err := f.Reserve(f.Context(), request)
		f.AssertNoError(err)
		assert.Equal(f.T, "Waited of the rejected request", f.NewResult(rejected.Decision).AssertExceeded().Waited, request.MaxWait)

		time.AfterFunc(70*time.Millisecond, func() { assert.ErrorIs(f.T, holder.Release(f.Context()), nil) })
		next := f.ReserveAllowed(request)
		assert.Equal(f.T, "Waited of the admitted request", next.Waited, 70*time.Millisecond)
		f.AssertNoError(next.Release(f.Context()))
	})
}

func TestInFlight_AcquiresSlotAfterPacingDelay(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "r", Limit: core.InFlight(1)}, core.Rule{Name: "paced", Limit: core.LeakyBucket(1, 30*time.Second, 1)})
		f.TakeRequest(limitertest.NewRequestFor("paced")).AssertAllowed()
		time.AfterFunc(29*time.Second, func() { f.PeekRule("r").AssertAllowed() })
		paced := f.ReserveAllowed(core.Request{Checks: limitertest.NewRequestFor("r", "paced").Checks, Pace: true})
		assert.Equal(f.T, "Waited", paced.Waited, 30*time.Second)
		f.PeekRule("r").AssertExceeded()
		f.AssertNoError(paced.Release(f.Context()))
		f.PeekRule("r").AssertAllowed()
	})
}

func TestInFlight_ReleaseAfterResetKeepsOtherSlots(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseLimit(core.InFlight(1))
		resetReservation := f.ReserveAllowed(f.NewRequest(1))
		f.AssertNoError(f.Reset(f.Context(), "r", "k"))
		holder := f.ReserveAllowed(f.NewRequest(1))
		f.AssertNoError(resetReservation.Release(f.Context()))
		f.PeekRule("r").AssertExceeded()
		f.AssertNoError(holder.Release(f.Context()))
	})
}

func TestInFlight_LeaseOfCrashedInstanceExpires(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		if f.Backend.Client == nil {
			f.Skip("the memory store has no leases that outlive the process")
		}
		f.UseLimit(core.InFlight(2))
		client := redis.NewClient(&redis.Options{Addr: f.Backend.Client.Options().Addr})
		crashingInstance := &limitertest.Fixture{T: f.T, Backend: f.Backend}
		crashingInstance.Backend.Client = client
		crashingInstance.UseLimit(core.InFlight(2))
		orphaned := crashingInstance.ReserveAllowed(f.NewRequest(1))
		renewed := f.ReserveAllowed(f.NewRequest(1))
		f.AssertNoError(client.Close())

		f.AdvanceTo(10*time.Second - storetest.Tick)
		f.PeekRule("r").AssertExceeded()
		f.AdvanceTo(10 * time.Second)
		f.PeekRule("r").AssertAllowed().AssertRemaining(1)
		f.AssertNoError(renewed.Release(f.Context()))
		assert.ErrorIs(f.T, orphaned.Release(f.Context()), core.ErrUnavailable)
	})
}

func TestInFlight_ScheduledLimitNeedsReserve(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		always := core.Between(time.Unix(0, 0), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))
		f.UseRules(core.Rule{Name: "r", Limit: core.Unlimited(), Schedule: []core.Range{{When: always, Limit: core.InFlight(1)}}})
		_, err := f.Allow(f.Context(), "r", "k")
		assert.ErrorIs(f.T, err, core.ErrNeedsReserve)
	})
}

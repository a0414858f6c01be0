package fallback

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
)

func TestDecide_AppliesFailurePolicy(t *testing.T) {
	for policy, expected := range map[operation.FailurePolicy]operation.Outcome{
		operation.FailLocal: operation.Allowed,
		operation.FailAllow: operation.Exempt,
		operation.FailDeny:  operation.Unavailable,
	} {
		runWithFixture(t, 0, func(t *testing.T, f *fixture) {
			tasks := []operation.Task{operation.NewCounter("api", "fw", policy).NewTask(operation.OpConsume, "k", thousandPerMinute, 1)}
			tasks[0].Delivery = operation.Unconfirmed
			f.Decide(tasks)
			assert.Equal(t, "Outcome", tasks[0].Outcome, expected)
			assert.Equal(t, "Delivery", tasks[0].Delivery, operation.NoFailure)
			assert.Equal(t, "Degraded", tasks[0].Degraded, true)
			assert.Equal(t, "Charged", tasks[0].Charged, policy == operation.FailLocal)
			assert.Equal(t, "has a write-back", f.Stats().Pending == 1, policy == operation.FailLocal)
		})
	}
}

func TestDecide_AdmitsShareOfRemainingCapacity(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		f.reportTraffic("k", 150, 3) // this instance has charged a quarter of 600 units
		admittedCount, rejection := f.admitUntilRejected("k", thousandPerMinute)
		assert.Between(t, "admitted requests", admittedCount, 98, 101)
		assert.Equal(t, "Estimated", rejection.Estimated, true)
	})
}

func TestDecide_OnlyInstanceKeepsRemainingCapacity(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		f.reportTraffic("k", 600, 0)
		admittedCount, rejection := f.admitUntilRejected("k", thousandPerMinute)
		assert.Equal(t, "admitted requests", admittedCount, 400)
		assert.Equal(t, "Estimated", rejection.Estimated, false)
	})
}

func TestDecide_UnknownKeyUsesMeanShare(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		f.reportTraffic("known", 150, 3)
		admittedCount, _ := f.admitUntilRejected("unknown", thousandPerMinute)
		assert.Between(t, "admitted requests", admittedCount, 245, 251)
	})
}

func TestDecide_FixedShares(t *testing.T) {
	runWithFixture(t, 4, func(t *testing.T, f *fixture) {
		assert.Equal(t, "Outcome of a cost above the share", f.decide("k", thousandPerMinute, 251).Outcome, operation.Unavailable)
		first := f.decide("k", thousandPerMinute, 1)
		assert.Equal(t, "State.Used", first.State.Used, 4)
		assert.Equal(t, "ReservedForPeers", first.ReservedForOtherInstances, 747)
		admittedCount, _ := f.admitUntilRejected("k", thousandPerMinute)
		assert.Equal(t, "further admitted requests", admittedCount, 249)
	})
}

func TestDecide_RejectedRequestChargesNothing(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		tasks := append(newRequest("a", thousandPerMinute, 1), newRequest("b", thousandPerMinute, 1)...)
		tasks[0].Outcome = operation.Rejected // by a server that is healthy
		tasks[1].Delivery = operation.Unsent
		f.Decide(tasks)
		assert.Equal(t, "Degraded of the decided task", tasks[0].Degraded, false)
		assert.Equal(t, "Charged of the failed task", tasks[1].Charged, false)
		assert.Equal(t, "Pending", f.Stats().Pending, 0)
	})
}

func TestDecide_LimitsLeasesToShare(t *testing.T) {
	runWithFixture(t, 2, func(t *testing.T, f *fixture) {
		first := f.decide("k", fourInFlight, 1)
		admittedCount, _ := f.admitUntilRejected("k", fourInFlight)
		assert.Equal(t, "further leases", admittedCount, 1)
		f.rollBack(first)
		assert.Equal(t, "Charged after a release", f.decide("k", fourInFlight, 1).Charged, true)
	})
}

func TestAdjust_UnconfirmedBlockAndResetApplyLocally(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		block := counter.NewTask(operation.OpBlock, "k", thousandPerMinute, 0)
		block.BlockDuration = micros.Minute
		block.Delivery = operation.Unsent
		f.Adjust([]operation.Task{block})
		synctest.Sleep(time.Second)
		blocked := f.decide("k", thousandPerMinute, 1)
		assert.Equal(t, "Outcome after the block", blocked.Outcome, operation.Blocked)
		assert.Equal(t, "Wait", blocked.RequiredWait, 59*micros.Second)

		reset := counter.NewTask(operation.OpReset, "k", thousandPerMinute, 0)
		reset.Delivery = operation.Unsent
		f.Adjust([]operation.Task{reset})
		assert.Equal(t, "Pending", f.Stats().Pending, 0)
		assert.Equal(t, "Outcome after the reset", f.decide("k", thousandPerMinute, 1).Outcome, operation.Allowed)
	})
}

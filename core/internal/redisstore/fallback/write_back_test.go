package fallback

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
)

func TestFlush_MergesRealCostsOfOneKey(t *testing.T) {
	runWithFixture(t, 4, func(t *testing.T, f *fixture) {
		first := f.decide("{k}", thousandPerMinute, 2)
		synctest.Sleep(time.Second)
		refunded := f.decide("{k}", thousandPerMinute, 10)
		f.decide("{k}", thousandPerMinute, 3)
		f.rollBack(refunded)

		sent := f.flushWith(operation.NoFailure)
		assertKinds(t, sent, operation.OpSetIdempotencyKey, operation.OpForceCharge)
		assert.Equal(t, "Key", sent[1].Key, "%7Bk%7D")
		assert.Equal(t, "Cost", sent[1].Cost, 5)
		assert.Equal(t, "start of the window", sent[1].Receipt.At, first.Now)
		assert.Equal(t, "Stats", f.Stats(), Stats{LocalRecords: 1, Written: 1})
	})
}

func TestFlush_RepeatsChargeWithSameIdempotencyKey(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		f.decide("k", thousandPerMinute, 2)
		firstAttempt := f.flushWith(operation.Unconfirmed)
		f.decide("k", thousandPerMinute, 3) // must not be merged into the charge that has been sent

		sent := f.flushWith(operation.NoFailure)
		assertKinds(t, sent, operation.OpSetIdempotencyKey, operation.OpForceCharge, operation.OpSetIdempotencyKey, operation.OpForceCharge)
		assert.Equal(t, "repeated idempotency key", sent[0].Counter.KeySuffix, firstAttempt[0].Counter.KeySuffix)
		assert.Equal(t, "repeated cost", sent[1].Cost, 2)
		assert.Equal(t, "the new charge has its own key", sent[2].Counter.KeySuffix != sent[0].Counter.KeySuffix, true)
		assert.Equal(t, "new cost", sent[3].Cost, 3)
	})
}

func TestFlush_RefundFollowsSentChargeAndIsNotRepeated(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		charged := f.decide("k", thousandPerMinute, 2)
		f.flushWith(operation.Unconfirmed)
		f.rollBack(charged)
		assertKinds(t, f.flushWith(operation.Unconfirmed), operation.OpSetIdempotencyKey, operation.OpForceCharge, operation.OpRefund)
		assertKinds(t, f.flushWith(operation.NoFailure), operation.OpSetIdempotencyKey, operation.OpForceCharge)
		assert.Equal(t, "Dropped", f.Stats().Dropped, 1)
	})
}

func TestAdjust_QueuesRefundOnlyIfUnsent(t *testing.T) {
	for delivery, expected := range map[operation.Delivery]int64{operation.NoFailure: 0, operation.Unconfirmed: 0, operation.Unsent: 1} {
		runWithFixture(t, 0, func(t *testing.T, f *fixture) {
			refund := counter.NewTask(operation.OpRefund, "k", thousandPerMinute, 1)
			refund.Receipt.At = f.clock.Now()
			refund.Delivery = delivery
			f.Adjust([]operation.Task{refund})
			assert.Equal(t, "Pending", f.Stats().Pending, expected)
		})
	}
}

func TestFlush_RemovesExpiredCharges(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		f.decide("k", thousandPerMinute, 1)
		synctest.Sleep(time.Minute - flushInterval)
		assert.Equal(t, "Pending within the window", f.Stats().Pending, 1)
		synctest.Sleep(flushInterval)
		assert.Equal(t, "Stats after the window", f.Stats(), Stats{LocalRecords: 1})
	})
}

func TestFlush_DropsEntriesIfClientIsClosed(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		f.isClientClosed = true
		f.decide("k", thousandPerMinute, 1)
		assertKinds(t, f.flushWith(operation.NoFailure))
		assert.Equal(t, "Stats", f.Stats(), Stats{LocalRecords: 1, Dropped: 1})
	})
}

func TestFlush_WritesSeveralChunksInOrder(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		const keyCount = 2*chunkSize + 1
		for i := range keyCount {
			f.decide(strconv.Itoa(i), thousandPerMinute, 1)
		}
		f.flushWith(operation.Unsent)
		sent := f.flushWith(operation.NoFailure)
		assert.Equal(t, "task count", len(sent), 2*keyCount)
		for i, task := range sent {
			assert.Equal(t, "Key", task.Key, strconv.Itoa(i/2))
		}
	})
}

func TestRelease_OfUnsentLeaseWritesNothing(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		f.rollBack(f.decide("k", fourInFlight, 1))
		assertKinds(t, f.flushWith(operation.NoFailure))
		assert.Equal(t, "Pending", f.Stats().Pending, 0)
	})
}

func TestRelease_OfUnconfirmedLeaseIsSentTwice(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		lease := f.decide("k", fourInFlight, 1)
		assertKinds(t, f.flushWith(operation.Unconfirmed), operation.OpRenewLease)
		f.rollBack(lease)
		synctest.Wait()
		assertKinds(t, f.flushWith(operation.NoFailure), operation.OpReleaseLease)
		synctest.Sleep(maxDialLag.ToStd())
		sent := f.flushWith(operation.NoFailure)
		assertKinds(t, sent, operation.OpReleaseLease)
		assert.Equal(t, "lease ID", sent[0].Receipt.LeaseID(), lease.State.LeaseID())
	})
}

func TestCancelConflictingWrites_ResetReturnsSentCharges(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		f.decide("k", thousandPerMinute, 2)
		f.flushWith(operation.Unconfirmed)
		f.decide("k", thousandPerMinute, 3)

		sendFirst := f.CancelConflictingWrites([]operation.Task{counter.NewTask(operation.OpReset, "k", thousandPerMinute, 0)})
		assertKinds(t, sendFirst, operation.OpSetIdempotencyKey, operation.OpForceCharge)
		assert.Equal(t, "Cost", sendFirst[1].Cost, 2)
		assertKinds(t, f.flushWith(operation.NoFailure))
	})
}

func TestCancelConflictingWrites_LockoutRefundFollowsSentLockout(t *testing.T) {
	runWithFixture(t, 0, func(t *testing.T, f *fixture) {
		limit := algorithm.Lockout.NewLimit(1, micros.Minute, algorithm.MaxUsage)
		lockout := f.decide("k", limit, 1)
		f.flushWith(operation.Unconfirmed)

		refund := counter.NewTask(operation.OpRefund, "k", limit, 1)
		refund.Receipt = algorithm.NewLockoutReceipt(lockout.Now, micros.MaxTimestamp)
		tasks := []operation.Task{refund}
		f.CancelConflictingWrites(tasks)
		assert.Equal(t, "Route", tasks[0].Route, operation.RouteFallback)
		f.Adjust(tasks)
		assert.Equal(t, "the caller's Operation", tasks[0].Operation, refund.Operation)
		assertKinds(t, f.flushWith(operation.NoFailure), operation.OpSetIdempotencyKey, operation.OpForceCharge, operation.OpRefund)
	})
}

func TestRejectsDuringRecovery_UntilPeersHaveWrittenBack(t *testing.T) {
	runWithFixture(t, 4, func(t *testing.T, f *fixture) {
		request := newRequest("k", thousandPerMinute, 1)
		assert.Equal(t, "before the outage", f.RejectsDuringRecovery(request), false)
		f.admitUntilRejected("k", thousandPerMinute)
		assert.Equal(t, "before the write-back", f.RejectsDuringRecovery(request), true)
		assert.Equal(t, "for another key", f.RejectsDuringRecovery(newRequest("other", thousandPerMinute, 1)), false)

		f.flushWith(operation.NoFailure)
		synctest.Sleep(peerWriteBackLag.ToStd() - time.Microsecond)
		assert.Equal(t, "within peerWriteBackLag", f.RejectsDuringRecovery(request), true)
		synctest.Sleep(time.Microsecond)
		assert.Equal(t, "after peerWriteBackLag", f.RejectsDuringRecovery(request), false)
		assert.Equal(t, "the request is still pending", request[0].IsPending(), true)
	})
}

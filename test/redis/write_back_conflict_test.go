package redis_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

// runAtEachRecoveryTime calls startOutage, ends the outage, and retries the returned call
// until it succeeds. It then waits for the write-backs and calls verify. Each subtest ends the
// outage at a different time, so the call runs both before and after the instance's own
// recovery probe.
func runAtEachRecoveryTime(t *testing.T, rule core.Rule, startOutage func(d *deployment, limiter limitertest.RedisLimiter) (call func() error), verify func(d *deployment)) {
	server := redistest.Start(t)
	for pause := time.Duration(0); pause < time.Second; pause += 70 * time.Millisecond {
		runDeployment(t, server, fmt.Sprint("after ", pause), func(d *deployment) {
			limiter := d.startInstances(1, rule)
			limiter.PeekKey(rule.Name, "connects")
			call := startOutage(d, limiter)
			time.Sleep(pause)
			d.SetFault(redistest.Healthy)
			for call() != nil {
				time.Sleep(time.Millisecond)
			}
			time.Sleep(writeBackTimeout)
			verify(d)
		})
	}
}

func TestWriteBack_DoesNotUndoReset(t *testing.T) {
	runAtEachRecoveryTime(t, core.Rule{
		Name: "r", Limit: core.SlidingWindow(10, time.Minute),
	}, func(d *deployment, limiter limitertest.RedisLimiter) func() error {
		d.SetFault(redistest.RefusingConnections)
		limiter.SendRequests("r", "k", 5)
		time.Sleep(5 * time.Second)
		_ = limiter.ReserveKey("r", "k").Refund(d.Context()) // the key's latest charge is refunded
		time.Sleep(time.Second)
		return func() error { return limiter.Reset(d.Context(), "r", "k") }
	}, func(d *deployment) { assert.Equal(d.T, "used", d.newObserverInstance().PeekKey("r", "k").Used, 0) })
}

func TestWriteBack_DoesNotRestoreReleasedLease(t *testing.T) {
	runAtEachRecoveryTime(t, core.Rule{Name: "r", Limit: core.InFlight(1)}, func(d *deployment, limiter limitertest.RedisLimiter) func() error {
		lease := limiter.ReserveKey("r", "k")
		d.SetFault(redistest.RefusingConnections)
		time.Sleep(3 * time.Second) // a renewal fails
		return func() error { return lease.Release(d.Context()) }
	}, func(d *deployment) { assert.Equal(d.T, "leases", d.newObserverInstance().PeekKey("r", "k").Used, 0) })
}

func TestWriteBack_DoesNotRestoreRefundedLockout(t *testing.T) {
	runAtEachRecoveryTime(t, core.Rule{
		Name: "r", Limit: core.FixedWindow(1, time.Hour), Lockout: time.Hour,
	}, func(d *deployment, limiter limitertest.RedisLimiter) func() error {
		cause := limiter.ReserveKey("r", "k")
		d.SetFault(redistest.RefusingConnections)
		assert.Equal(d.T, "allowed", limiter.AllowKey("r", "k").Allowed, false)
		return func() error { return cause.Refund(d.Context()) }
	}, func(d *deployment) {
		if decision := d.newObserverInstance().PeekKey("r", "k"); decision.Used == 0 && !decision.Allowed {
			d.Errorf("actual Reason %v, expected Allowed after the refund", decision.Reason)
		}
	})
}

func TestRefund_KeepsNoLocalRecordsAfterRecovery(t *testing.T) {
	runDeployment(t, redistest.Start(t), "rule with lockout", func(d *deployment) {
		limiter := d.startInstances(1, core.Rule{Name: "r", Limit: core.FixedWindow(5, time.Second), Lockout: time.Hour})
		d.runOutage(redistest.RefusingConnections, time.Second, func() { limiter.AllowKey("r", "k") })
		time.Sleep(writeBackTimeout)
		for i := range 200 {
			assert.NoError(d.T, limiter.ReserveKey("r", fmt.Sprint(i)).Refund(d.Context()))
		}
		assert.Between(d.T, "keys in memory", limiter.Stats().MemoryKeys, 0, 2)
	})
}

package redis_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

// runOnEachRecovery runs test for each fault, with and without other traffic after the
// recovery. runOutage starts the fault, opens the circuit breaker, runs the given work, ends
// the fault after the given duration, and then waits for writeBackTimeout.
func runOnEachRecovery(t *testing.T, rules []core.Rule, test func(d *deployment, limiter limitertest.RedisLimiter, runOutage func(time.Duration, func()))) {
	server := redistest.Start(t)
	for _, fault := range outageFaults {
		for _, hasTraffic := range []bool{false, true} {
			runDeployment(t, server, fmt.Sprintf("%v, traffic %t", fault, hasTraffic), func(d *deployment) {
				limiter := d.startInstances(1, append([]core.Rule{ruletest.NewHourlyRule("other", 1e6)}, rules...)...)
				test(d, limiter, func(duration time.Duration, work func()) {
					d.runOutage(fault, duration, func() {
						d.triggerOutageDetection(limiter, "other")
						work()
					})
					end := time.Now().Add(writeBackTimeout)
					if hasTraffic {
						sendAtRate(50, writeBackTimeout, func(int) { limiter.AllowKey("other", "k") })
					}
					time.Sleep(time.Until(end))
				})
			})
		}
	}
}

func TestWriteBack_RecordsAdmissions(t *testing.T) {
	rules := newCounterRules(100)
	runOnEachRecovery(t, rules, func(d *deployment, limiter limitertest.RedisLimiter, runOutage func(time.Duration, func())) {
		observerInstance := d.newObserverInstance()
		for _, rule := range rules {
			limiter.SendRequests(rule.Name, "seen", 10)
			limiter.SendRequests(rule.Name, "overrun", 10)
		}
		// The second outage must not repeat the write-backs of the first.
		for round := range int64(2) {
			runOutage(5*time.Second, func() {
				for _, rule := range rules {
					assert.Equal(d.T, rule.Name+": allowed requests", limiter.SendRequests(rule.Name, "seen", 20), 20)
					limiter.AssertDegraded(limiter.TakeChecks(core.Check{Rule: rule.Name, Key: "unseen", Cost: 7}), 0)
					limiter.AssertDegraded(limiter.TakeChecks(core.Check{Rule: rule.Name, Key: "refused"}, core.Check{Rule: rule.Name, Key: "seen", Cost: 99}),
						core.Exceeded)
					if round == 0 {
						assert.Equal(d.T, rule.Name+": allowed by the disconnected instance", limiter.SendRequests(rule.Name, "overrun", 60), 60)
						assert.Equal(d.T, rule.Name+": allowed by a connected instance", observerInstance.SendRequests(rule.Name, "overrun", 60), 60)
					}
				}
			})
			for _, rule := range rules {
				for key, expected := range map[string]int64{"seen": 30 + 20*round, "unseen": 7 + 7*round, "refused": 0, "overrun": 130} {
					assert.Equal(d.T, rule.Name+": used by "+key, d.newObserverInstance().PeekKey(rule.Name, key).Used, expected)
				}
			}
		}
		d.assertIdle()
	})
}

func TestWriteBack_LateRetryCountsOnce(t *testing.T) {
	server := redistest.Start(t)
	rule := core.Rule{Name: "r", Limit: core.FixedWindow(100, time.Minute)}
	for _, retryDelay := range []time.Duration{5 * time.Second, 35 * time.Second, 50 * time.Second} {
		runDeployment(t, server, retryDelay.String(), func(d *deployment) {
			limiter := d.startInstances(1, rule)
			_ = limiter.Reset(d.Context(), rule.Name, "other") // loads the script for adjustments
			d.runOutage(redistest.RefusingConnections, 2*time.Second, func() {
				d.triggerOutageDetection(limiter, rule.Name)
				limiter.SendRequests(rule.Name, "k", 5)
			})
			// Redis applies the first write-back, but its reply is lost. The retry arrives much later.
			d.SetFaultAtCall(1, redistest.DroppingReplies)
			time.Sleep(2 * time.Second)
			d.runOutage(redistest.RefusingConnections, retryDelay, func() {})
			time.Sleep(writeBackTimeout)
			assert.Equal(d.T, "used", d.newObserverInstance().PeekKey(rule.Name, "k").Used, 5)
			assert.Equal(d.T, "WrittenBack", limiter.Stats().WrittenBack, 1)
		})
	}
}

func TestWriteBack_SkipsExpiredCharges(t *testing.T) {
	var rules []core.Rule
	for _, algorithm := range ruletest.PeriodAlgorithms {
		rules = append(rules, core.Rule{Name: algorithm.Name, Limit: algorithm.NewLimit(10, 10*time.Second)},
			core.Rule{Name: "long " + algorithm.Name, Limit: algorithm.NewLimit(1, time.Hour)})
	}
	runOnEachRecovery(t, rules, func(d *deployment, limiter limitertest.RedisLimiter, runOutage func(time.Duration, func())) {
		var chargedAt time.Time
		runOutage(13*time.Second, func() {
			chargedAt = time.Now()
			for _, algorithm := range ruletest.PeriodAlgorithms {
				limiter.AssertDegraded(limiter.TakeChecks(core.Check{Rule: algorithm.Name, Key: "k", Cost: 10},
					core.Check{Rule: "long " + algorithm.Name, Key: "k"}),
					0)
			}
		})
		for _, algorithm := range ruletest.PeriodAlgorithms {
			assert.Equal(d.T, algorithm.Name+": used after its window", d.newObserverInstance().PeekKey(algorithm.Name, "k").Used, 0)
			// The charge may be timestamped at the recovery, which can only lengthen the wait.
			wait := limitertest.NewResult(d.T, d.newObserverInstance().PeekKey("long "+algorithm.Name, "k")).AssertExceeded().RetryAfter
			assert.Between(d.T, algorithm.Name+": RetryAfter", wait, time.Hour-time.Since(chargedAt), time.Hour+time.Minute)
		}
	})
}

func TestWriteBack_RecordsLockouts(t *testing.T) {
	var rules []core.Rule
	for _, algorithm := range ruletest.BurstAlgorithms {
		rules = append(rules, core.Rule{Name: algorithm.Name, Limit: algorithm.NewLimit(3, time.Second), Lockout: time.Hour})
	}
	runOnEachRecovery(t, rules, func(d *deployment, limiter limitertest.RedisLimiter, runOutage func(time.Duration, func())) {
		var lockoutStart time.Time
		runOutage(5*time.Second, func() {
			lockoutStart = time.Now()
			for _, rule := range rules {
				assert.Equal(d.T, rule.Name+": allowed requests", limiter.SendRequests(rule.Name, "guesser", 5), 3)
				limiter.SendRequests(rule.Name, "honest", 3)
			}
		})
		for _, rule := range rules {
			wait := limitertest.NewResult(d.T, d.newObserverInstance().PeekKey(rule.Name, "guesser")).AssertRejected(core.LockedOut).RetryAfter
			assert.Between(d.T, rule.Name+": remaining lockout", wait, time.Hour-time.Since(lockoutStart), time.Hour)
			limitertest.NewResult(d.T, d.newObserverInstance().PeekKey(rule.Name, "honest")).AssertAllowed()
		}
	})
}

func TestWriteBack_RecordsSettlements(t *testing.T) {
	rules := newCounterRules(100)
	runOnEachRecovery(t, rules, func(d *deployment, limiter limitertest.RedisLimiter, runOutage func(time.Duration, func())) {
		costs := []int64{0, 4, 30, 250}
		reserve := func(keyPrefix string) (settle func()) {
			reservations := map[*core.Reservation]int64{}
			for _, rule := range rules {
				for _, cost := range costs {
					reservation, err := limiter.Reserve(d.Context(), core.Request{
						Checks: []core.Check{{Rule: rule.Name, Key: fmt.Sprint(keyPrefix, cost), Cost: 10}},
					})
					assert.NoError(d.T, err)
					reservations[reservation] = cost
				}
			}
			return func() {
				for reservation, cost := range reservations {
					_ = reservation.Settle(d.Context(), cost) // fails during the outage
				}
			}
		}
		var settleAfter func()
		settleDuring := reserve("before, during ")
		runOutage(5*time.Second, func() {
			settleDuring()
			reserve("during, during ")()
			settleAfter = reserve("during, after ")
		})
		assertSettled := func(keyPrefix string) {
			observerInstance := d.newObserverInstance()
			for _, rule := range rules {
				for _, cost := range costs {
					key := fmt.Sprint(keyPrefix, cost)
					// A bucket keeps the part of a token that has refilled since the charge.
					maxUsed := cost
					if rule.Name == "token" && cost < 10 {
						maxUsed++
					}
					assert.Between(d.T, rule.Name+": used when reserved and settled "+key, observerInstance.PeekKey(rule.Name, key).Used, cost, maxUsed)
				}
			}
		}
		assertSettled("before, during ")
		assertSettled("during, during ")
		settleAfter()
		time.Sleep(writeBackTimeout)
		assertSettled("during, after ")
		d.assertIdle()
	})
}

func TestWriteBack_RecordsLeases(t *testing.T) {
	runOnEachRecovery(t, []core.Rule{{Name: "r", Limit: core.InFlight(4)}}, func(d *deployment, limiter limitertest.RedisLimiter, runOutage func(time.Duration, func())) {
		for _, duration := range []time.Duration{3 * time.Second, 25 * time.Second} { // the second outage is longer than a lease
			leases := []*core.Reservation{limiter.ReserveKey("r", "held from before")}
			released := limiter.ReserveKey("r", "released")
			runOutage(duration, func() {
				_ = released.Release(d.Context()) // fails during the outage
				_ = limiter.ReserveKey("r", "came and went").Release(d.Context())
				leases = append(leases, limiter.ReserveKey("r", "taken meanwhile"))
			})
			assertLeaseCount := func(leaseCount int64) {
				for key, expected := range map[string]int64{
					"held from before": leaseCount, "taken meanwhile": leaseCount, "released": 0, "came and went": 0,
				} {
					assert.Equal(d.T, fmt.Sprintf("leases after an outage of %v, key %q", duration, key),
						d.newObserverInstance().PeekKey("r", key).Used, expected)
				}
			}
			assertLeaseCount(1)
			time.Sleep(30 * time.Second) // the leases must be renewed
			assertLeaseCount(1)
			for _, reservation := range leases {
				assert.NoError(d.T, reservation.Release(d.Context()))
			}
			synctest.Wait()
			assertLeaseCount(0)
		}
		time.Sleep(writeBackTimeout)
		d.assertIdle()
	})
}

func TestWriteBack_ReleasesLeaseWithinOneSecond(t *testing.T) {
	const stall = 300 * time.Millisecond
	server := redistest.Start(t)
	for _, fault := range outageFaults {
		for name, testCase := range map[string]struct{ reserve, release time.Duration }{
			"released during stall":              {-time.Second, 0},
			"acquired and released during stall": {0, 0},
			"acquired during stall":              {0, 2 * stall},
		} {
			runDeployment(t, server, fmt.Sprint(fault, ", ", name), func(d *deployment) {
				const faultStart = 2*time.Second - time.Millisecond
				limiter := d.startInstances(1, core.Rule{Name: "r", Limit: core.InFlight(1)})
				assert.NoError(d.T, limiter.ReserveKey("r", "k").Release(d.Context()))
				time.AfterFunc(faultStart, func() { d.runOutage(fault, stall, func() {}) })
				d.advanceTo(2*time.Second + testCase.reserve)
				reservation := limiter.ReserveKey("r", "k")
				assert.Equal(d.T, "allowed", reservation.Allowed, true)
				d.advanceTo(2*time.Second + testCase.release)
				_ = reservation.Release(d.Context()) // may fail during the stall
				d.advanceTo(faultStart + stall + time.Second)
				limitertest.NewResult(d.T, d.newObserverInstance().PeekKey("r", "k")).AssertAllowed()
			})
		}
	}
}

func TestWriteBack_CountsUnconfirmedCallAtMostTwice(t *testing.T) {
	runOnEachFault(t, func(d *deployment, fault redistest.Fault) {
		limiter := d.startInstances(1, newCounterRules(1000)...)
		for _, rule := range d.rules {
			limiter.SendRequests(rule.Name, "k", 10)
			var admitted, unconfirmedCount int64
			d.runOutage(fault, 3*time.Second, func() {
				for range 100 {
					attempts := d.AttemptCount()
					admitted += limiter.SendRequests(rule.Name, "k", 1)
					unconfirmedCount += min(int64(d.AttemptCount()-attempts), 1)
					time.Sleep(20 * time.Millisecond)
				}
			})
			time.Sleep(writeBackTimeout)
			assert.Equal(d.T, rule.Name+": admitted", admitted, 100)
			assert.Between(d.T, rule.Name+": used", d.newObserverInstance().PeekKey(rule.Name, "k").Used, 110, 110+unconfirmedCount)
		}
	})
}

func TestWriteBack_IsIdempotentWhenInterrupted(t *testing.T) {
	const keys = 1200
	server := redistest.Start(t)
	for _, fault := range outageFaults {
		for _, call := range []int{1, 2, 4} {
			runDeployment(t, server, fmt.Sprintf("%v at call %d", fault, call), func(d *deployment) {
				limiter := d.startInstances(1, newCounterRules(100)...)
				check := func(i int) core.Check {
					return core.Check{Rule: d.rules[i%len(d.rules)].Name, Key: fmt.Sprint(i), Cost: 3}
				}
				limiter.PeekKey("fixed", "loads the script")
				d.runOutage(redistest.RefusingConnections, 3*time.Second, func() {
					d.triggerOutageDetection(limiter, "fixed")
					for i := range keys {
						limiter.AssertDegraded(limiter.TakeChecks(check(i)), 0)
					}
				})
				d.SetFaultAtCall(call, fault)
				time.Sleep(4 * time.Second)
				d.SetFault(redistest.Healthy)
				time.Sleep(writeBackTimeout)

				observerInstance := d.newObserverInstance()
				// RunConcurrently only counts here: Allowed marks an exact count, and Degraded an excess.
				exact, overcounted := limitertest.RunConcurrently(keys, func(i int) core.Decision {
					used := observerInstance.PeekKey(check(i).Rule, check(i).Key).Used
					return core.Decision{Allowed: used == 3, Degraded: used > 3}
				})
				assert.Equal(d.T, "keys written twice", overcounted, 0)
				assert.Equal(d.T, "keys not written", keys-exact-overcounted, 0)
				d.assertIdle()
			})
		}
	}
}

func TestWriteBack_StopsIfRedisNeverRecovers(t *testing.T) {
	runOnEachFault(t, func(d *deployment, fault redistest.Fault) {
		limiter := d.startInstances(1, core.Rule{Name: "r", Limit: core.FixedWindow(10, 10*time.Second)})
		limiter.SendRequests("r", "k", 2)
		time.Sleep(time.Second)
		d.assertIdle()
		d.SetFault(fault)
		limiter.SendRequests("r", "k", 5)
		time.Sleep(2 * time.Minute) // all pending charges have expired
		assert.Equal(d.T, "pending write-backs", limiter.Stats().PendingWriteBacks, 0)
		if fault == redistest.RefusingConnections { // go-redis redials every second until it connects
			d.SetFault(redistest.Healthy)
			time.Sleep(writeBackTimeout)
		}
		d.assertIdle()
	})
}

func TestWriteBack_IsReportedInStats(t *testing.T) {
	runOnEachFault(t, func(d *deployment, fault redistest.Fault) {
		limiter := d.startInstances(1, ruletest.NewHourlyRule("r", 100))
		d.runOutage(fault, 3*time.Second, func() {
			d.triggerOutageDetection(limiter, "r")
			for i := range 10 {
				limiter.AllowKey("r", fmt.Sprint(i))
			}
			assert.Equal(d.T, "pending", limiter.Stats().PendingWriteBacks, 10)
		})
		time.Sleep(writeBackTimeout)
		stats := limiter.Stats()
		assert.Equal(d.T, "pending, written and dropped",
			[3]int64{stats.PendingWriteBacks, stats.WrittenBack, stats.DroppedWriteBacks}, [3]int64{0, 10, 0})
	})
}

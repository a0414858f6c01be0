package redis_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

func reserveCost(d *deployment, limiter limitertest.RedisLimiter, rule string, cost int64) *core.Reservation {
	reservation, err := limiter.Reserve(d.Context(), core.Request{Checks: []core.Check{{Rule: rule, Key: "k", Cost: cost}}})
	assert.NoError(d.T, err)
	return reservation
}

func TestShare_SingleInstanceKeepsFullCapacity(t *testing.T) {
	const limit = 1000
	server := redistest.Start(t)
	for name, setUp := range map[string]func(d *deployment, limiter limitertest.RedisLimiter, rule string){
		"usage from before a restart": func(d *deployment, limiter limitertest.RedisLimiter, rule string) {
			d.newObserverInstance().SendRequests(rule, "k", 100)
			limiter.SendRequests(rule, "k", 30)
		},
		"Usage is called": func(d *deployment, limiter limitertest.RedisLimiter, rule string) {
			for range 20 {
				limiter.SendRequests(rule, "k", 2)
				time.Sleep(time.Second)
				_, err := limiter.Usage(d.Context(), rule, "k")
				assert.NoError(d.T, err)
			}
		},
	} {
		runDeployment(t, server, name, func(d *deployment) {
			limiter := d.startInstances(1, newCounterRules(limit)...)
			remaining := map[string]int64{}
			for _, rule := range d.rules {
				setUp(d, limiter, rule.Name)
				remaining[rule.Name] = limit - d.newObserverInstance().PeekKey(rule.Name, "k").Used
			}
			d.runOutage(redistest.RefusingConnections, 0, func() {
				d.triggerOutageDetection(limiter, "fixed")
				for rule, remaining := range remaining {
					assert.Between(d.T, rule+": allowed requests", limiter.SendRequests(rule, "k", limit), remaining*9/10, remaining+2)
				}
			})
		})
	}
}

func TestShare_UsageQueryKeepsWindow(t *testing.T) {
	runDeployment(t, redistest.Start(t), "connections refused", func(d *deployment) {
		var rules []core.Rule
		for _, algorithm := range ruletest.BurstAlgorithms {
			rules = append(rules, core.Rule{Name: algorithm.Name, Limit: algorithm.NewLimit(10, 10*time.Second)})
		}
		limiter := d.startInstances(1, rules...)
		for _, rule := range rules {
			limiter.SendRequests(rule.Name, "k", 10)
			_, err := limiter.Usage(d.Context(), rule.Name, "k")
			assert.NoError(d.T, err)
		}
		d.runOutage(redistest.RefusingConnections, 0, func() {
			time.Sleep(11 * time.Second)
			d.triggerOutageDetection(limiter, rules[0].Name)
			for _, rule := range rules {
				assert.Equal(d.T, rule.Name+": allowed in the next window", limiter.SendRequests(rule.Name, "k", 20), 10)
			}
		})
	})
}

func TestShare_IsEstimatedFromSettledCharges(t *testing.T) {
	runDeployment(t, redistest.Start(t), "four instances", func(d *deployment) {
		d.startInstances(4, ruletest.NewHourlyRule("r", 1000))
		var reservations [4]*core.Reservation
		// Other instances charge the key between each Reserve and its Settle.
		for i := range 200 {
			if reservation := reservations[i%4]; reservation != nil {
				assert.NoError(d.T, reservation.Settle(d.Context(), 2))
			}
			time.Sleep(time.Millisecond)
			reservations[i%4] = reserveCost(d, d.instances[i%4], "r", 1)
			time.Sleep(time.Millisecond)
		}
		var allowedCount int64
		d.runOutage(redistest.RefusingConnections, 0, func() {
			for _, limiter := range d.instances {
				d.triggerOutageDetection(limiter, "r")
				allowedCount += limiter.SendRequests("r", "k", 1000)
			}
		})
		assert.Between(d.T, "allowed with 600 remaining", allowedCount, 540, 660)
	})
}

func TestShare_SingleInstanceKeepsAllConcurrencySlots(t *testing.T) {
	runDeployment(t, redistest.Start(t), "after parallel requests", func(d *deployment) {
		const slotCount = 20
		limiter := d.startInstances(1, core.Rule{Name: "r", Limit: core.InFlight(slotCount)})
		var callers sync.WaitGroup
		for range slotCount {
			callers.Go(func() {
				for range 50 {
					_ = limiter.ReserveKey("r", "k").Release(d.Context())
				}
			})
		}
		callers.Wait()
		d.runOutage(redistest.RefusingConnections, 0, func() {
			d.triggerOutageDetection(limiter, "r")
			var gauge limitertest.ConcurrencyGauge
			sendAtRate(1000, 2*slotCount*time.Millisecond, func(int) {
				gauge.RunRequest(d.T, limiter.Limiter, core.Request{Checks: []core.Check{{Rule: "r", Key: "k"}}}, time.Second)
			})
			assert.Between(d.T, "peak concurrency", gauge.Peak, slotCount*9/10, slotCount)
		})
	})
}

func TestFallback_CountsLeaseThroughLongOutage(t *testing.T) {
	runDeployment(t, redistest.Start(t), "lease renewed before outage", func(d *deployment) {
		limiter := d.startInstances(1, core.Rule{Name: "r", Limit: core.InFlight(1)})
		lease := limiter.ReserveKey("r", "k")
		time.Sleep(5 * time.Second)
		d.runOutage(redistest.RefusingConnections, 0, func() {
			time.Sleep(2 * time.Minute)
			second := limiter.ReserveKey("r", "k")
			assert.Equal(d.T, "Allowed of a second lease", second.Allowed, false)
			_ = second.Release(d.Context())
			_ = lease.Release(d.Context()) // fails during the outage
		})
	})
}

// This test runs in real time, because only the server's clock can order the replies to
// concurrent calls.
func TestShare_SurvivesConcurrentSettlements(t *testing.T) {
	const limit = 1000
	d := &deployment{T: t, Link: new(redistest.Link)}
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr, Dialer: d.Dial, DialerRetries: 1})
	limiter := limitertest.NewRedisLimiter(t, redistest.CloseOnCleanup(t, client),
		[]core.Rule{ruletest.NewHourlyRule("r", limit)}, limitertest.LongTimeout)
	var callers sync.WaitGroup
	for range 60 {
		callers.Go(func() {
			for cost := range int64(4) {
				_ = reserveCost(d, limiter, "r", 2).Settle(t.Context(), cost)
			}
		})
	}
	callers.Wait()
	remaining := limit - limiter.PeekKey("r", "k").Used
	d.SetFault(redistest.RefusingConnections)
	d.triggerOutageDetection(limiter, "r")
	assert.Between(t, "allowed requests", limiter.SendRequests("r", "k", limit), remaining*9/10, remaining)
}

func TestShare_SingleInstanceKeepsSteadyRate(t *testing.T) {
	server := redistest.Start(t)
	for _, algorithm := range ruletest.BurstAlgorithms {
		for name, limitForRequest := range map[string]func(i int) core.Limit{
			"default limit": func(int) core.Limit { return core.Limit{} },
			"custom limit":  func(int) core.Limit { return algorithm.NewLimit(100, 2*time.Second) },
			"two limits":    func(i int) core.Limit { return algorithm.NewLimit(100, time.Duration(2+i%2)*time.Second) },
		} {
			runDeployment(t, server, algorithm.Name+", "+name, func(d *deployment) {
				limiter := d.startInstances(1, core.Rule{Name: "r", Limit: algorithm.NewLimit(100, 2*time.Second)})
				sendRequests := func(key string) (allowedCount int64) {
					for i := range 400 {
						if limiter.TakeChecks(core.Check{Rule: "r", Key: key, Limit: limitForRequest(i)}).Allowed {
							allowedCount++
						}
						time.Sleep(15 * time.Millisecond)
					}
					return allowedCount
				}
				sendRequests("k")
				healthy := sendRequests("k")
				d.runOutage(redistest.RefusingConnections, 0, func() {
					d.triggerOutageDetection(limiter, "r")
					start := time.Now()
					allowedCount := sendRequests("k")
					assert.Between(d.T, "allowed requests", allowedCount, healthy*9/10, healthy*11/10*int64(time.Since(start))/int64(6*time.Second))
				})
			})
		}
	}
}

func TestFallback_PacesLeakyBucket(t *testing.T) {
	runDeployment(t, redistest.Start(t), "four instances", func(d *deployment) {
		d.startInstances(4, core.Rule{Name: "r", Limit: core.LeakyBucket(20, time.Second, 10)})
		sendRequests := func() int64 {
			var allowedCount atomic.Int64
			targets := d.distributeRequests(1000, 1)
			sendAtRate(200, 5*time.Second, func(i int) {
				decision, err := targets[i].Take(d.Context(), core.Request{Checks: []core.Check{{Rule: "r", Key: "k"}}, MaxWait: time.Second})
				if err == nil && decision.Allowed {
					allowedCount.Add(1)
				}
			})
			return allowedCount.Load()
		}
		healthy := sendRequests()
		d.runOutage(redistest.RefusingConnections, 0, func() { assert.Between(d.T, "allowed requests", sendRequests(), healthy*3/4, healthy*5/4) })
	})
}

package redis_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

const (
	requestRate      = 400 // requests per second for each rule
	requestInterval  = time.Second / requestRate
	faultInterval    = 2500 * time.Millisecond // until the first fault, and between faults
	scenarioDuration = 10 * time.Second
)

// A loadCase is a rule under load, with the number of requests that it may allow.
type loadCase struct {
	rule core.Rule
	// requestsBeforeFault delays the load so that this many requests precede the first fault. If
	// it is 0, the load starts with the scenario.
	requestsBeforeFault int
	// healthyAllowed is the exact count without a fault. minAllowed and maxAllowed are the bounds
	// with a fault and four instances.
	healthyAllowed, minAllowed, maxAllowed int64
	// isStrict means that maxAllowed also applies to more than four instances.
	isStrict bool
}

var loadCases = []loadCase{
	{rule: core.Rule{Name: "fixed", Limit: core.FixedWindow(20, time.Second)}, healthyAllowed: 200, minAllowed: 170, maxAllowed: 225},
	{rule: core.Rule{Name: "token", Limit: core.TokenBucket(20, time.Second, 20)}, healthyAllowed: 219, minAllowed: 185, maxAllowed: 245},
	{rule: core.Rule{Name: "sliding", Limit: core.SlidingWindow(100, time.Minute)}, healthyAllowed: 100, minAllowed: 100, maxAllowed: 110},
	// With 128 requests before the fault, each of 32 instances has served the key at least twice.
	// An instance that has seen only a key's first request assumes that it receives all of the
	// key's traffic.
	{
		rule:                core.Rule{Name: "sliding, part used", Limit: core.SlidingWindow(200, time.Minute)},
		requestsBeforeFault: 128, healthyAllowed: 200, minAllowed: 170, maxAllowed: 220,
	},
	{
		rule:                core.Rule{Name: "log, part used", Limit: core.SlidingLog(200, time.Minute)},
		requestsBeforeFault: 128, healthyAllowed: 200, minAllowed: 170, maxAllowed: 220,
	},
	{
		rule:                core.Rule{Name: "quota with 10 remaining", Limit: core.MonthlyQuota(1000, time.UTC)},
		requestsBeforeFault: 990, healthyAllowed: 1000, minAllowed: 990, maxAllowed: 990 + 18,
	},
	{
		rule:           core.Rule{Name: "quota exhausted", Limit: core.MonthlyQuota(500, time.UTC)},
		healthyAllowed: 500, minAllowed: 500, maxAllowed: 500, isStrict: true,
	},
	{
		rule:           core.Rule{Name: "locked out", Limit: core.FixedWindow(20, time.Second), Lockout: time.Hour},
		healthyAllowed: 20, minAllowed: 20, maxAllowed: 20, isStrict: true,
	},
}

// An outageScenario is scenarioDuration of constant load on several instances, with a fault
// that may repeat.
type outageScenario struct {
	instanceCount int
	skew          int // see distributeRequests
	fault         redistest.Fault
	faultDuration time.Duration
	faultCount    int // faults start faultInterval apart
}

func (s outageScenario) String() string {
	return fmt.Sprintf("%d instances, skew %d, %v %dx%v", s.instanceCount, s.skew, s.fault, s.faultCount, s.faultDuration)
}

func TestFallback_BoundsAdmissionsAcrossInstances(t *testing.T) {
	const outage = 5 * time.Second
	const stall = 300 * time.Millisecond
	server := redistest.Start(t)
	for _, scenario := range []outageScenario{
		{4, 1, redistest.Healthy, 0, 0},
		{4, 1, redistest.Frozen, outage, 1},
		{4, 1, redistest.RefusingConnections, outage, 1},
		{4, 7, redistest.Frozen, outage, 1},
		{4, 1, redistest.Frozen, stall, 3},
		{32, 1, redistest.Frozen, outage, 1},
		{32, 7, redistest.RefusingConnections, outage, 1},
		{32, 1, redistest.Frozen, stall, 3},
	} {
		runDeployment(t, server, scenario.String(), scenario.run)
	}
}

func (s outageScenario) run(d *deployment) {
	rules := []core.Rule{{Name: "concurrent", Limit: core.InFlight(4)}}
	for _, testCase := range loadCases {
		rules = append(rules, testCase.rule)
	}
	d.startInstances(s.instanceCount, rules...)
	targets := d.distributeRequests(int(scenarioDuration/requestInterval), s.skew)

	var traffic sync.WaitGroup
	allowedCounts := make([]atomic.Int64, len(loadCases))
	for i, testCase := range loadCases {
		var start time.Duration
		if testCase.requestsBeforeFault > 0 {
			start = faultInterval - time.Duration(testCase.requestsBeforeFault)*requestInterval
		}
		traffic.Go(func() {
			d.advanceTo(start)
			sendAtRate(requestRate, scenarioDuration-start, func(requestIndex int) {
				if targets[requestIndex].AllowKey(testCase.rule.Name, "k").Allowed {
					allowedCounts[i].Add(1)
				}
			})
		})
	}
	var gauge limitertest.ConcurrencyGauge
	traffic.Go(func() {
		sendAtRate(requestRate, scenarioDuration, func(requestIndex int) {
			gauge.RunRequest(d.T, targets[requestIndex].Limiter, limitertest.NewRequestFor("concurrent"), 49*time.Millisecond)
		})
	})
	for i := range s.faultCount {
		d.advanceTo(time.Duration(i+1)*faultInterval - requestInterval/2)
		d.runOutage(s.fault, s.faultDuration, func() {})
	}
	traffic.Wait()

	var tolerance int64 // one unit per instance if there are more than four
	if s.instanceCount > 4 {
		tolerance = int64(s.instanceCount)
	}
	for i, testCase := range loadCases {
		d.Logf("%s: %d", testCase.rule.Name, allowedCounts[i].Load())
		switch {
		case s.faultCount == 0:
			assert.Equal(d.T, testCase.rule.Name, allowedCounts[i].Load(), testCase.healthyAllowed)
		case testCase.isStrict:
			assert.Between(d.T, testCase.rule.Name, allowedCounts[i].Load(), testCase.minAllowed, testCase.maxAllowed)
		default:
			assert.Between(d.T, testCase.rule.Name, allowedCounts[i].Load(), testCase.minAllowed, testCase.maxAllowed+tolerance)
		}
	}
	d.Logf("peak concurrency: %d", gauge.Peak)
	assert.Between(d.T, "peak concurrency", gauge.Peak, 4, 8+tolerance)
}

// No request is sent between the stalls, so no reply corrects an instance's estimate.
func TestFallback_RepeatedStallsDoNotAccumulate(t *testing.T) {
	server := redistest.Start(t)
	for _, rule := range ruletest.NewBurstRules(1000) {
		runDeployment(t, server, rule.Name, func(d *deployment) {
			d.startInstances(4, rule)
			d.warmUp(rule.Name, 990)
			targets := d.distributeRequests(requestRate, 1)
			var allowedCount atomic.Int64
			for i := range 6 {
				d.advanceTo(time.Duration(i+1) * faultInterval)
				d.SetFault(redistest.Frozen)
				time.AfterFunc(300*time.Millisecond, func() { d.SetFault(redistest.Healthy) })
				sendAtRate(requestRate, 40*time.Millisecond, func(requestIndex int) {
					allowedCount.Add(targets[requestIndex].SendRequests(rule.Name, "k", 1))
				})
			}
			assert.Between(d.T, "allowed with 10 remaining", allowedCount.Load(), 1, 18)
		})
	}
}

func TestFallback_StickyKeyKeepsRemainingCapacity(t *testing.T) {
	runOnEachFault(t, func(d *deployment, fault redistest.Fault) {
		rules := append(ruletest.NewBurstRules(1000), core.Rule{Name: "quota", Limit: core.MonthlyQuota(1000, time.UTC)})
		stickyInstance := d.startInstances(8, rules...)
		for _, rule := range rules {
			d.warmUp(rule.Name, 160) // another key uses every instance
			stickyInstance.SendRequests(rule.Name, "sticky", 100)
		}
		d.runOutage(fault, time.Second, func() {
			for _, rule := range rules {
				assert.Between(d.T, rule.Name+": allowed with 900 remaining", stickyInstance.SendRequests(rule.Name, "sticky", 1000), 810, 900)
			}
		})
	})
}

func TestFallback_AdmitsUnknownKey(t *testing.T) {
	runOnEachFault(t, func(d *deployment, fault redistest.Fault) {
		// With 32 instances, each instance's share of these limits is less than one request.
		rules := ruletest.NewStatefulRules(5)
		oldInstance := d.startInstances(32, rules...)
		for _, rule := range rules {
			for i, limiter := range d.distributeRequests(128, 1) {
				assert.NoError(d.T, limiter.ReserveKey(rule.Name, fmt.Sprint(i/4)).Release(d.Context()))
			}
		}
		newInstance := d.newInstance(d.Link)
		d.runOutage(fault, time.Second, func() {
			for _, rule := range rules {
				for key, limiter := range map[string]limitertest.RedisLimiter{"new key": oldInstance, "new instance": newInstance} {
					reservation := limiter.ReserveKey(rule.Name, key)
					limiter.AssertDegraded(reservation.Decision, 0)
					_ = reservation.Release(d.Context()) // fails during the outage
				}
			}
		})
	})
}

func TestFallback_UnknownKeyGetsMeanShare(t *testing.T) {
	runOnEachFault(t, func(d *deployment, fault redistest.Fault) {
		first := d.startInstances(4, ruletest.NewHourlyRule("r", 400))
		for i, limiter := range d.distributeRequests(2000, 1) {
			limiter.AllowKey("r", fmt.Sprint(i/100))
		}
		d.runOutage(fault, time.Second, func() {
			assert.Between(d.T, "allowed on one of four instances", first.SendRequests("r", "new", 400), 50, 200)
		})
	})
}

func TestFallback_InstancesOptionOverridesEstimate(t *testing.T) {
	runOnEachFault(t, func(d *deployment, fault redistest.Fault) {
		d.rules = []core.Rule{ruletest.NewHourlyRule("r", 1000)}
		limiter := d.newInstance(d.Link, core.Instances(4))
		limiter.SendRequests("r", "k", 200)
		d.runOutage(fault, time.Second, func() {
			assert.Equal(d.T, "allowed with 800 remaining", limiter.SendRequests("r", "k", 1000), 200)
		})
	})
}

func TestFallback_RejectsKeyKnownToBeExhausted(t *testing.T) {
	runOnEachFault(t, func(d *deployment, fault redistest.Fault) {
		limiter := d.startInstances(1, ruletest.NewBurstRules(5)...)
		for _, rule := range d.rules {
			limiter.SendRequests(rule.Name, "k", 5)
		}
		d.runOutage(fault, time.Second, func() {
			for _, rule := range d.rules {
				limiter.AssertDegraded(limiter.AllowKey(rule.Name, "k"), core.Exceeded)
			}
		})
	})
}

func TestFallback_CapsRetryAfterAtOneMinute(t *testing.T) {
	runOnEachFault(t, func(d *deployment, fault redistest.Fault) {
		limiter := d.startInstances(1, append(ruletest.NewStatefulRules(2),
			core.Rule{Name: "deny", Limit: core.FixedWindow(2, time.Hour), OnFailure: core.FailDeny})...)
		other := d.newObserverInstance()
		rules := append(ruletest.NewBurstRules(2), core.Rule{Name: "leaky"}, core.Rule{Name: "monthly"},
			core.Rule{Name: "locking"}, core.Rule{Name: "deny"})
		for _, rule := range rules {
			limiter.SendRequests(rule.Name, "reset elsewhere", 3)
			assert.NoError(d.T, other.Reset(d.Context(), rule.Name, "reset elsewhere"))
		}
		time.Sleep(time.Second)
		d.runOutage(fault, time.Second, func() {
			for _, rule := range rules {
				limiter.SendRequests(rule.Name, "exhausted meanwhile", 3)
				for _, key := range []string{"reset elsewhere", "exhausted meanwhile"} {
					if decision := limiter.AllowKey(rule.Name, key); decision.Allowed || !decision.Degraded || decision.RetryAfter > time.Minute {
						d.Errorf("actual %+v, expected a degraded rejection with a RetryAfter of at most 1m", decision)
					}
				}
			}
		})
	})
}

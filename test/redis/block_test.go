package redis_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

func TestBlock_AppliesInOutageOnceObserved(t *testing.T) {
	runOnEachFault(t, func(d *deployment, fault redistest.Fault) {
		limiter := d.startInstances(1, append(ruletest.NewStatefulRules(10), core.Rule{Name: "unlimited", Limit: core.Unlimited()})...)
		for _, rule := range d.rules {
			assert.NoError(d.T, d.newObserverInstance().Block(d.Context(), rule.Name, "seen", time.Hour))
			limitertest.NewResult(d.T, limiter.ReserveKey(rule.Name, "seen").Decision).AssertRejected(core.Blocked)
			assert.NoError(d.T, limiter.Block(d.Context(), rule.Name, "made here", time.Hour))
		}
		time.Sleep(time.Second)
		d.runOutage(fault, time.Second, func() {
			for _, rule := range d.rules {
				for _, key := range []string{"seen", "made here"} {
					decision := limiter.ReserveKey(rule.Name, key).Decision
					limiter.AssertDegraded(decision, core.Blocked)
					assert.Between(d.T, "RetryAfter", decision.RetryAfter, time.Second, time.Minute)
				}
			}
			assert.ErrorIs(d.T, limiter.Block(d.Context(), "fixed", "unconfirmed", time.Hour), core.ErrUnavailable)
		})
	})
}

func TestBlock_AppliesInMultiKeyCallsUnderFirstReleaseACL(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	setUserPermissions(t, firstReleaseClusterACL, cluster.Masters...)
	client := redistest.CloseOnCleanup(t,
		redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "ratelimit", Password: "secret"}))
	rules := append(ruletest.NewStatefulRules(10), core.Rule{Name: "unlimited", Limit: core.Unlimited()})
	operator := limitertest.NewRedisLimiter(t, client, rules, limitertest.LongTimeout)
	limiter := limitertest.NewRedisLimiter(t, client, rules, limitertest.LongTimeout)
	for _, rule := range rules {
		for i := 0; i < 300; i += 10 {
			assert.NoError(t, operator.Block(t.Context(), rule.Name, fmt.Sprint(i), time.Hour))
		}
		limitertest.RunConcurrently(300, func(i int) core.Decision {
			decision := limiter.ReserveKey(rule.Name, fmt.Sprint(i)).Decision
			if decision.Degraded || decision.Allowed == (i%10 == 0) {
				t.Errorf("unexpected Allowed or Degraded in %+v", decision)
			}
			return decision
		})
	}
}

func TestBlock_ExpiresInOutageAndKeepsUsage(t *testing.T) {
	runDeployment(t, redistest.Start(t), "local and remote block", func(d *deployment) {
		limiter := d.startInstances(1, ruletest.NewHourlyRule("r", 10))
		limiter.SendRequests("r", "here", 4)
		assert.NoError(d.T, limiter.Block(d.Context(), "r", "here", time.Minute))
		assert.NoError(d.T, d.newObserverInstance().Block(d.Context(), "r", "elsewhere", time.Minute))
		limiter.AllowKey("r", "elsewhere")
		d.runOutage(redistest.RefusingConnections, 0, func() {
			d.triggerOutageDetection(limiter, "r")
			limiter.AssertDegraded(limiter.AllowKey("r", "here"), core.Blocked)
			limiter.AssertDegraded(limiter.AllowKey("r", "elsewhere"), core.Blocked)
			time.Sleep(time.Minute)
			assert.Equal(d.T, "allowed after the block", limiter.SendRequests("r", "here", 10), 6)
		})
	})
}

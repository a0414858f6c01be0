package redis_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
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
	"github.com/ratelimit/ratelimit/middleware"
)

func TestSlowRedis_BoundsLatency(t *testing.T) {
	const rate = 2000 // requests per second
	const duration = 4 * time.Second
	server := redistest.Start(t)
	for name, testCase := range map[string]struct {
		slowDown     func(d *deployment)
		sustainsLoad bool // larger and more concurrent batches suffice
	}{
		"replies take 150 ms": {func(d *deployment) { d.SetDelay(150 * time.Millisecond) }, true},
		"replies take 220 ms": {func(d *deployment) { d.SetDelay(220 * time.Millisecond) }, false},
		"scripts of 120 ms": {func(d *deployment) {
			for range duration / (120 * time.Millisecond) {
				d.runOutage(redistest.Frozen, 120*time.Millisecond, func() {}) // each connection is served once between two stalls
			}
		}, true},
	} {
		runDeployment(t, server, name, func(d *deployment) {
			limiter := d.startInstances(1, ruletest.NewBurstRules(100_000)...)
			latencies := make([]time.Duration, rate*duration/time.Second)
			var failed, degraded atomic.Int64
			sendRequest := func(i int) {
				ctx, cancel := context.WithTimeout(d.Context(), time.Second)
				defer cancel()
				start := time.Now()
				decision, err := limiter.Take(ctx, core.Request{Checks: []core.Check{
					{Rule: "token", Key: "site"}, {Rule: "window", Key: fmt.Sprint("uid:", i%500)}, {Rule: "fixed", Key: fmt.Sprint("api:", i%10)},
				}})
				latencies[i] = time.Since(start)
				if err != nil || !decision.Allowed {
					failed.Add(1)
				} else if decision.Degraded {
					degraded.Add(1)
				}
			}
			d.SetDelay(100 * time.Microsecond)
			sendAtRate(rate, 200*time.Millisecond, sendRequest)
			var slowdown sync.WaitGroup
			slowdown.Go(func() { testCase.slowDown(d) })
			sendAtRate(rate, duration, sendRequest)
			slowdown.Wait()

			slices.Sort(latencies)
			assert.Between(d.T, "p99", latencies[len(latencies)*99/100], 0, 2*defaultTimeout)
			assert.Equal(d.T, "errors and rejections", failed.Load(), 0)
			if testCase.sustainsLoad {
				assert.Between(d.T, "degraded", int(degraded.Load()), 0, len(latencies)/4)
			}
		})
	}
}

func TestNestedMiddleware_WaitsForOneTimeout(t *testing.T) {
	server := redistest.Start(t)
	for name, inner := range map[string]struct {
		rule   core.Rule
		status int
	}{
		"allowed":   {ruletest.NewHourlyRule("inner", 10), http.StatusNotFound},
		"in-flight": {core.Rule{Name: "inner", Limit: core.InFlight(10)}, http.StatusNotFound},
		"rejected":  {core.Rule{Name: "inner", Limit: core.FixedWindow(10, time.Hour), OnFailure: core.FailDeny}, http.StatusServiceUnavailable},
	} {
		runDeployment(t, server, name, func(d *deployment) {
			limiter := d.startInstances(1, inner.rule, ruletest.NewHourlyRule("group", 10), ruletest.NewHourlyRule("site", 10))
			app := http.NotFoundHandler()
			for _, rule := range d.rules {
				app = middleware.New(limiter.Limiter, middleware.Rule(rule.Name, middleware.Global()))(app)
			}
			app.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
			d.runOutage(redistest.Frozen, time.Second, func() {
				start := time.Now()
				response := httptest.NewRecorder()
				app.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
				assert.Between(d.T, "request duration", time.Since(start), 0, defaultTimeout)
				assert.Equal(d.T, "status", response.Code, inner.status)
			})
		})
	}
}

func TestCPUSaturation_DegradesNothing(t *testing.T) {
	limiter := limitertest.NewRedisLimiter(t, redistest.NewClient(t, redistest.Start(t).Addr), ruletest.NewBurstRules(100_000))
	limiter.AllowKey("fixed", "connects")
	var done atomic.Bool
	var cpuBurners sync.WaitGroup
	for range 8 * runtime.GOMAXPROCS(0) {
		cpuBurners.Go(func() {
			for !done.Load() { //nolint:revive // the loop exists to use the CPU
			}
		})
	}
	allowedCount, degradedCount := limitertest.RunConcurrently(2000, func(i int) core.Decision {
		return limiter.TakeChecks(core.Check{Rule: "token", Key: "site"},
			core.Check{Rule: "window", Key: fmt.Sprint(i)}, core.Check{Rule: "log", Key: fmt.Sprint(i)})
	})
	done.Store(true)
	cpuBurners.Wait()
	if allowedCount != 2000 || degradedCount != 0 {
		t.Errorf("%d allowed and %d degraded, expected 2000 and 0", allowedCount, degradedCount)
	}
}

func TestPoolExhaustion_IsNotLoggedAsRedisFailure(t *testing.T) {
	t.Parallel()
	const size = 4
	server := redistest.Start(t)
	client := redistest.CloseOnCleanup(t, redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: size}))
	limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(100))
	limiter.AllowKey("fixed", "k")
	var workers sync.WaitGroup
	for range size {
		workers.Go(func() { client.BLPop(t.Context(), time.Minute, "jobs") })
	}
	waitUntil(t, "all pooled connections are in use", func() bool {
		stats := client.PoolStats()
		return stats.TotalConns == size && stats.IdleConns == 0
	})
	limiter.AssertDegraded(limiter.AllowKey("fixed", "k"), 0)
	if limiter.Log.CountLines("pool") == 0 || limiter.Log.CountLines(outageLogText) != 0 {
		t.Error("expected the log to mention the connection pool and no Redis outage")
	}
	assert.NoError(t, server.Do("rpush", "jobs", 1, 2, 3, 4).Err())
	workers.Wait()
	waitUntil(t, "decisions are no longer degraded", func() bool { return !limiter.PeekKey("fixed", "k").Degraded })
}

func TestFallback_EnforcesQuotaOnFrozenProcess(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	rules := []core.Rule{ruletest.NewHourlyRule("nearly exhausted", 1000), ruletest.NewHourlyRule("high limit", 1000)}
	var instances []limitertest.RedisLimiter
	for range 4 {
		instances = append(instances, limitertest.NewRedisLimiter(t, redistest.NewClient(t, server.Addr), rules, core.Timeout(time.Second)))
	}
	for i := range 990 {
		instances[i%4].AllowKey("nearly exhausted", "k")
	}
	freezeServer(t, server)
	allowedCount, degradedCount := limitertest.RunConcurrently(2000, func(i int) core.Decision {
		return instances[i%4].AllowKey("nearly exhausted", "k")
	})
	assert.Between(t, "allowed with 10 remaining", allowedCount, 1, 18)
	assert.Equal(t, "degraded", degradedCount, 2000)
	// The server may still run the commands that it received while frozen, so these requests can
	// count twice.
	allowedCount, _ = limitertest.RunConcurrently(40, func(i int) core.Decision { return instances[i%4].AllowKey("high limit", "k") })
	assert.Equal(t, "allowed under the high limit", allowedCount, 40)
	assert.NoError(t, server.Resume())

	observerInstance := limitertest.NewRedisLimiter(t, redistest.NewClient(t, server.Addr), rules, limitertest.LongTimeout)
	pollUntil(writeBackTimeout+schedulingTolerance, func() bool {
		return !slices.ContainsFunc(instances, func(limiter limitertest.RedisLimiter) bool { return limiter.Stats().PendingWriteBacks > 0 })
	})
	assert.Between(t, "Used under the high limit", observerInstance.PeekKey("high limit", "k").Used, 40, 80)
}

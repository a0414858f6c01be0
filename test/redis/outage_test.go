package redis_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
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

func TestOutage_AppliesPolicyLogsOnceAndRecovers(t *testing.T) {
	t.Parallel()
	type action func(*testing.T, *redistest.Server)
	runCommand := func(args ...any) action {
		return func(t *testing.T, server *redistest.Server) { assert.NoError(t, server.Do(args...).Err()) }
	}
	kill := func(_ *testing.T, server *redistest.Server) { server.Kill() }
	restart := func(t *testing.T, server *redistest.Server) { assert.NoError(t, server.Restart()) }
	for _, outage := range []struct {
		name       string
		atStart    bool
		begin, end action
		cause      string
	}{
		{"down at start", true, kill, restart, "refused"},
		{"killed", false, kill, restart, "refused"},
		{"frozen", false, freezeServer, func(t *testing.T, server *redistest.Server) { assert.NoError(t, server.Resume()) }, "no reply within"},
		{"read-only", false, func(t *testing.T, server *redistest.Server) {
			master := redistest.Start(t, "--requirepass", "unknown") // replication never starts, so the data stays
			host, port, _ := net.SplitHostPort(master.Addr)
			runCommand("replicaof", host, port)(t, server)
		}, runCommand("replicaof", "no", "one"), "READONLY"},
		{"out of memory", false, runCommand("config", "set", "maxmemory", "1"), runCommand("config", "set", "maxmemory", "0"), "OOM"},
		{
			"wrong password", true, runCommand("acl", "setuser", "app", "resetpass", ">other"),
			runCommand("acl", "setuser", "app", ">secret"), "WRONGPASS",
		},
	} {
		t.Run(outage.name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, "--user", "app", "on", ">secret", "~*", "+@all")
			client := redistest.CloseOnCleanup(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "secret"}))
			timeout := 250 * time.Millisecond
			if !outage.atStart {
				timeout *= 3 // the healthy start must not time out
			}
			limiter := limitertest.NewRedisLimiter(t, client, newPolicyRules(2), core.Timeout(timeout))
			if !outage.atStart {
				limiter.AssertFromRedis(limiter.AllowKey("local", "before"), true, 1)
			}

			outage.begin(t, server)
			for _, step := range []struct {
				rule   string
				reason core.Reason
			}{
				{"local", 0}, {"allow", 0}, {"deny", core.Unavailable},
				{"local", 0}, {"allow", 0}, {"allow", 0}, {"local", core.Exceeded},
			} {
				start := time.Now()
				limiter.AssertDegraded(limiter.AllowKey(step.rule, "k"), step.reason)
				if elapsed := time.Since(start); elapsed > timeout+schedulingTolerance {
					t.Errorf("rule %q: the request took %v, which exceeds the timeout", step.rule, elapsed)
				}
			}
			if openCount := limiter.Stats().OpenBreakers; openCount != 1 {
				t.Errorf("OpenBreakers: actual %d, expected 1", openCount)
			}
			if err := limiter.Reset(t.Context(), "local", "other"); !errors.Is(err, core.ErrUnavailable) {
				t.Errorf("Reset: actual %v, expected ErrUnavailable", err)
			}
			waitUntil(t, "the log names the cause", func() bool { return limiter.Log.CountLines(outage.cause) > 0 })
			if limiter.Log.CountLines(outageLogText) != 1 || limiter.Log.CountLines(outage.cause) != 1 || limiter.Log.CountLines(recoveryLogText) != 0 {
				t.Error("expected the outage and its cause logged once each")
			}

			outage.end(t, server)
			start := time.Now()
			waitUntil(t, "decisions are no longer degraded", func() bool { return !limiter.AllowKey("allow", "probe").Degraded })
			if elapsed := time.Since(start); elapsed > 2*time.Second+schedulingTolerance {
				t.Errorf("shared counting resumed after %v", elapsed)
			}
			waitUntil(t, "the recovery is logged", func() bool {
				limiter.AllowKey("allow", fmt.Sprint(time.Now()))
				return limiter.Log.CountLines(recoveryLogText) > 0
			})
			other := limitertest.NewRedisLimiter(t, client, newPolicyRules(2), limitertest.LongTimeout)
			other.AssertFromRedis(other.AllowKey("local", "after"), true, 1)
			limiter.AssertFromRedis(limiter.AllowKey("local", "after"), true, 0)
			if openCount := limiter.Stats().OpenBreakers; openCount != 0 {
				t.Errorf("OpenBreakers: actual %d, expected 0", openCount)
			}
		})
	}
}

func TestRestartOrScriptFlush_DegradesNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	limiter := limitertest.NewRedisLimiter(t, redistest.NewClient(t, server.Addr),
		[]core.Rule{ruletest.NewHourlyRule("r", 5)}, limitertest.LongTimeout)
	limiter.AssertFromRedis(limiter.TakeChecks(core.Check{Rule: "r", Key: "k", Cost: 2}), true, 3)
	assert.NoError(t, server.Do("script", "flush").Err())
	limiter.AssertFromRedis(limiter.AllowKey("r", "k"), true, 2)
	if !redistest.CanFreeze {
		return // only on Unix does go-redis notice a closed connection before it writes
	}
	assert.NoError(t, server.Restart())
	limiter.AssertFromRedis(limiter.AllowKey("r", "k"), true, 4)
	if limiter.Log.String() != "" {
		t.Error("expected nothing logged")
	}
}

func TestLostReply_IsWrittenBackOnceAndNotRetried(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr, 0)
	for name, client := range map[string]redis.UniversalClient{
		"standalone": redis.NewClient(&redis.Options{Addr: proxy.Addr}),
		"ring":       redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": proxy.Addr}, HeartbeatFrequency: time.Hour}),
		"cluster": redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: proxy.Addr}}}}, nil
		}}),
	} {
		t.Run(name, func(t *testing.T) {
			limiter := limitertest.NewRedisLimiter(t, redistest.CloseOnCleanup(t, client), ruletest.NewBurstRules(10), limitertest.LongTimeout)
			for _, rule := range ruletest.NewBurstRules(10) {
				limiter.AssertFromRedis(limiter.AllowKey(rule.Name, name), true, 9)
				proxy.DropNextReply()
				limiter.AssertDegraded(limiter.AllowKey(rule.Name, name), 0)
				waitUntil(t, "the charge is written back", func() bool {
					return !limiter.PeekKey(rule.Name, name).Degraded && limiter.Stats().PendingWriteBacks == 0
				})
				limiter.AssertFromRedis(limiter.AllowKey(rule.Name, name), true, 6) // the write-back counts the unconfirmed request a second time
			}
		})
	}
}

func TestForbiddenTimeCommand_NeedsAppClock(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--user", "default", "on", "nopass", "~*", "+@all", "-time")
	client := redistest.NewClient(t, server.Addr)

	serverClockLimiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(2), limitertest.LongTimeout)
	appClockLimiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(2), limitertest.LongTimeout, core.AppClock(time.Now))
	for _, rule := range ruletest.NewBurstRules(2) {
		serverClockLimiter.AssertDegraded(serverClockLimiter.AllowKey(rule.Name, "k"), 0)
		appClockLimiter.AssertFromRedis(appClockLimiter.AllowKey(rule.Name, "k"), true, 1)
		appClockLimiter.AssertFromRedis(appClockLimiter.AllowKey(rule.Name, "k"), true, 0)
		appClockLimiter.AssertFromRedis(appClockLimiter.AllowKey(rule.Name, "k"), false, 0)
	}
	if serverClockLimiter.Log.CountLines("TIME") != 1 || serverClockLimiter.Log.CountLines("core.AppClock") != 1 {
		t.Error("expected one line that names TIME and the option")
	}
}

func TestOutOfMemory_DoesNotEndOnReadsOrRejections(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := redistest.NewClient(t, server.Addr)
	limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(1), limitertest.LongTimeout).AllowKey("log", "exhausted")
	assert.NoError(t, server.Do("config", "set", "maxmemory", "1").Err())

	limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(1), limitertest.LongTimeout)
	limiter.AssertDegraded(limiter.AllowKey("log", "new"), 0)
	limiter.AssertFromRedis(limiter.PeekKey("log", "exhausted"), false, 0)
	limiter.AssertFromRedis(limiter.AllowKey("log", "exhausted"), false, 0)
	limiter.AssertDegraded(limiter.AllowKey("log", "newer"), 0)
	if limiter.Log.CountLines(outageLogText) != 1 || limiter.Log.CountLines(recoveryLogText) != 0 {
		t.Error("expected one outage that has not ended")
	}
}

func TestFailLocal_KeepsRejectingExhaustedKeys(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	// The lockout is longer than the window, so only the lockout can reject later requests.
	rules := append(ruletest.NewBurstRules(1), core.Rule{Name: "login", Limit: core.FixedWindow(1, time.Second), Lockout: time.Hour})
	clock := new(limitertest.Clock)
	limiter := limitertest.NewRedisLimiter(t, newFailFastClient(t, server.Addr), rules, limitertest.LongTimeout, core.AppClock(clock.Now))
	for _, rule := range rules {
		limiter.AssertFromRedis(limiter.AllowKey(rule.Name, "exhausted"), true, 0)
		limiter.AssertFromRedis(limiter.AllowKey(rule.Name, "exhausted"), false, 0)
	}

	server.Kill()
	clock.Advance(time.Minute)
	limiter.AssertDegraded(limiter.AllowKey("login", "exhausted"), core.LockedOut)
	for _, rule := range ruletest.NewBurstRules(1) {
		decision := limiter.AllowKey(rule.Name, "exhausted")
		limiter.AssertDegraded(decision, core.Exceeded)
		if decision.RetryAfter != time.Minute || decision.ResetAfter != 59*time.Minute {
			t.Errorf("%s: actual %+v, expected a retry in 1m and a reset in 59m", rule.Name, decision)
		}
		limiter.AssertDegraded(limiter.AllowKey(rule.Name, "fresh"), 0)
		limiter.AssertDegraded(limiter.AllowKey(rule.Name, "fresh"), core.Exceeded)
	}
	clock.Advance(59 * time.Minute)
	for _, rule := range rules {
		limiter.AssertDegraded(limiter.AllowKey(rule.Name, "exhausted"), 0)
	}
}

func TestUnresponsiveServer_CostsAtMostOneTimeout(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		rules := append(newPolicyRules(1), core.Rule{Name: "login", Limit: core.FixedWindow(1, time.Hour), Lockout: time.Hour})
		limiter := limitertest.NewRedisLimiter(t, newUnresponsiveClient(t), rules)
		delayedCount := 0
		for i := range 500 {
			start := time.Now()
			key := fmt.Sprint(i / 2) // every second request starts a lockout
			decision := limiter.TakeChecks(core.Check{Rule: "login", Key: key}, core.Check{Rule: "allow", Key: "global"})
			limiter.AssertDegraded(decision, []core.Reason{0, core.LockedOut}[i%2])
			elapsed := time.Since(start)
			if elapsed > 250*time.Millisecond {
				t.Fatalf("request %d took %v, expected at most 250ms", i, elapsed)
			} else if elapsed > 0 {
				delayedCount++
			}
			time.Sleep(10 * time.Millisecond)
		}
		// Three requests open the circuit breaker. After that, one request probes every 400 ms for 5
		// s.
		if delayedCount != 3+12 {
			t.Errorf("requests that waited for Redis: actual %d, expected 15", delayedCount)
		}
	})
}

func TestUnresponsiveServer_LockoutWritesShareOneTimeout(t *testing.T) {
	server := redistest.Start(t)
	runInBubble(t, func(t *testing.T) {
		client := redistest.NewClient(t, server.Addr)
		limiter := limitertest.NewRedisLimiter(t, client, []core.Rule{{Name: "r", Limit: core.FixedWindow(1, time.Hour), Lockout: time.Hour}})
		checks := []core.Check{{Rule: "r", Key: "a"}, {Rule: "r", Key: "b"}, {Rule: "r", Key: "c"}}
		limiter.AssertFromRedis(limiter.TakeChecks(checks...), true, 0)
		var calls atomic.Int64
		client.AddHook(scriptHook(func(_ redis.Cmder, send func()) {
			if calls.Add(1) > 1 {
				time.Sleep(time.Second)
			}
			send()
		}))
		start := time.Now()
		if decision := limiter.TakeChecks(checks...); decision.Reason != core.LockedOut || time.Since(start) > 250*time.Millisecond {
			t.Errorf("actual %+v after %v, expected LockedOut within 250ms", decision, time.Since(start))
		}
		time.Sleep(2 * time.Second)
	})
}

func TestUnresponsiveShards_RollbackAddsNoTimeout(t *testing.T) {
	a := redistest.Start(t)
	b := redistest.Start(t)
	runInBubble(t, func(t *testing.T) {
		ring := newRingClient(t, 24*time.Hour, a, b)
		userKey := findKeyOnServer(t, ring, a, "user")
		siteKey := findKeyOnServer(t, ring, b, "site")
		start := time.Now()
		ring.AddHook(scriptHook(func(cmd redis.Cmder, send func()) {
			if strings.Contains(cmd.Args()[3].(string), userKey) || time.Since(start) > 0 {
				time.Sleep(time.Second)
			}
			send()
		}))
		limiter := limitertest.NewRedisLimiter(t, ring, newPolicyRules(5))
		results := make([]core.Decision, 2)
		decision, err := limiter.Take(t.Context(), core.Request{
			Checks: []core.Check{{Rule: "local", Key: siteKey}, {Rule: "deny", Key: userKey}}, Results: results,
		})
		assert.NoError(t, err)
		limiter.AssertDegraded(decision, core.Unavailable)
		limiter.AssertFromRedis(results[0], true, 5)
		if elapsed := time.Since(start); elapsed > 250*time.Millisecond {
			t.Errorf("the request took %v, expected at most 250ms", elapsed)
		}
		time.Sleep(2 * time.Second)
		if n, err := b.Do("dbsize").Int(); n != 0 || err != nil {
			t.Errorf("the charge on the other shard was not rolled back (DBSIZE error: %v)", err)
		}
	})
}

func TestFailLocal_DividesLimitByInstances(t *testing.T) {
	for _, testCase := range []struct{ instances, expected int }{{1, 12}, {4, 3}, {5, 2}, {100, 1}} {
		runInBubble(t, func(t *testing.T) {
			limiter := limitertest.NewRedisLimiter(t, newUnresponsiveClient(t), ruletest.NewBurstRules(12), core.Instances(testCase.instances))
			for _, rule := range ruletest.NewBurstRules(12) {
				allowedCount, degradedCount := limitertest.RunConcurrently(20, func(int) core.Decision { return limiter.AllowKey(rule.Name, "k") })
				if allowedCount != int64(testCase.expected) || degradedCount != 20 {
					t.Errorf("%s, %d instances: %d of 20 allowed and %d degraded, expected %d and all",
						rule.Name, testCase.instances, allowedCount, degradedCount, testCase.expected)
				}
				if testCase.instances > 1 {
					limiter.AssertDegraded(limiter.TakeChecks(core.Check{Rule: rule.Name, Key: "big", Cost: 12}), core.Unavailable)
				}
			}
		})
	}
}

func TestOutage_KeepsMultiRuleRequestsAtomic(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		limiter := limitertest.NewRedisLimiter(t, newUnresponsiveClient(t), newPolicyRules(1))
		local := core.Check{Rule: "local", Key: "k"}
		limiter.AssertDegraded(limiter.TakeChecks(local, core.Check{Rule: "deny", Key: "k"}), core.Unavailable)
		limiter.AssertDegraded(limiter.TakeChecks(local, core.Check{Rule: "allow", Key: "k"}), 0)
		limiter.AssertDegraded(limiter.TakeChecks(local, core.Check{Rule: "allow", Key: "k"}), core.Exceeded)
	})
}

func TestUnresponsiveServer_LeaksNoGoroutines(t *testing.T) {
	server := redistest.Start(t)
	// Without a read timeout, only the store bounds the number of blocked calls.
	client := redistest.CloseOnCleanup(t, redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1}))
	baseline := countStoreGoroutines()
	limiter := limitertest.NewRedisLimiter(t, client, newPolicyRules(1_000_000))
	limiter.AllowKey("local", "k")
	freezeServer(t, server)
	for range 6 {
		limitertest.RunConcurrently(1000, func(i int) core.Decision {
			ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{time.Millisecond, time.Minute}[i%2])
			defer cancel()
			decision, err := limiter.Allow(ctx, "local", "k")
			if err == nil && !decision.Degraded || err != nil && i%2 == 1 {
				t.Errorf("actual %+v and error %v, expected a degraded decision, or an error for a 1ms deadline", decision, err)
			}
			return decision
		})
	}
	waitUntil(t, "only the goroutines of timed-out batches remain", func() bool { return countStoreGoroutines() <= baseline+40 })
	assert.NoError(t, server.Resume())
	waitUntil(t, "every goroutine has ended", func() bool { return countStoreGoroutines() <= baseline })
}

func TestDiscardedLimiters_LeakNoGoroutines(t *testing.T) {
	server := redistest.Start(t)
	client := redistest.NewClient(t, server.Addr)
	baseline := countStoreGoroutines()
	for i := range 99 {
		limiter := limitertest.NewRedisLimiter(t, client, newPolicyRules(100), limitertest.LongTimeout)
		limiter.AssertFromRedis(limiter.AllowKey("local", "k"), true, int64(99-i))
	}
	server.Kill()
	limiter := limitertest.NewRedisLimiter(t, client, newPolicyRules(100))
	for range 5 {
		limiter.AssertDegraded(limiter.AllowKey("local", "k"), 0)
	}
	waitUntil(t, "every goroutine has ended", func() bool { return countStoreGoroutines() <= baseline })
}

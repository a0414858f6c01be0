package redis_test

import (
	"fmt"
	"net"
	"strings"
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

func TestCluster_ShardsKeys(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	client := newClusterClient(t, cluster)
	testSharding(t, client, cluster.Masters)

	t.Run("wrapped client", func(t *testing.T) {
		limiter := limitertest.NewRedisLimiter(t, struct{ redis.UniversalClient }{client}, ruletest.NewBurstRules(2),
			limitertest.LongTimeout, core.Prefix("wrapped"))
		allowedCount, degradedCount := limitertest.RunConcurrently(300, func(i int) core.Decision {
			return limiter.AllowKey("fixed", fmt.Sprint(i%100))
		})
		if allowedCount != 200 || degradedCount != 0 {
			t.Errorf("%d allowed and %d degraded, expected 200 and 0", allowedCount, degradedCount)
		}
	})
	t.Run("slot migration", func(t *testing.T) { testSlotMigration(t, client, cluster) })
	t.Run("unresponsive shard", func(t *testing.T) { testUnresponsiveShard(t, client, cluster.Masters) })
}

func TestRing_ShardsKeys(t *testing.T) {
	t.Parallel()
	shards := []*redistest.Server{redistest.Start(t), redistest.Start(t)}
	ring := newRingClient(t, time.Hour, shards...) // too rare a heartbeat to remove a shard
	testSharding(t, ring, shards)
	t.Run("unresponsive shard", func(t *testing.T) { testUnresponsiveShard(t, ring, shards) })
}

// testSharding runs the subtests that apply to any client that distributes keys over shards.
func testSharding(t *testing.T, client redis.UniversalClient, shards []*redistest.Server) {
	t.Run("keys are distributed and counted exactly", func(t *testing.T) {
		rules := ruletest.NewBurstRules(2)
		limiter := limitertest.NewRedisLimiter(t, client, rules, limitertest.LongTimeout)
		allowedCount, degradedCount := limitertest.RunConcurrently(1800, func(i int) core.Decision {
			return limiter.AllowKey(rules[i%4].Name, fmt.Sprint("uid:", i/4%150))
		})
		if allowedCount != 1200 || degradedCount != 0 {
			t.Errorf("%d allowed and %d degraded, expected 1200 and 0", allowedCount, degradedCount)
		}
		total := 0
		for _, server := range shards {
			n, _ := server.Do("dbsize").Int()
			total += n
			if n < 600/len(shards)/2 {
				t.Errorf("%s has only %d of 600 keys", server.Addr, n)
			}
		}
		if total != 600 {
			t.Errorf("the shards have %d keys, expected 600", total)
		}
	})

	t.Run("keys with arbitrary bytes", func(t *testing.T) {
		long := strings.Repeat("{x}", 100)
		keys := []string{"", "%", "{", "}", "{}", "}{", "{a}", "a}b", "%7B", "a}:fixed:fw", "\x00", "\r\n", " ", "\xff\xfe", "键", long, long + "y"}
		for b := range 256 {
			keys = append(keys, string([]byte{byte(b), '!'}))
		}
		limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(2), limitertest.LongTimeout)
		limitertest.RunConcurrently(len(keys), func(i int) core.Decision {
			decision := limiter.TakeChecks(core.Check{Rule: "fixed", Key: keys[i]}, core.Check{Rule: "log", Key: keys[i]})
			limiter.AssertFromRedis(decision, true, 1)
			limiter.AssertFromRedis(limiter.PeekKey("log", keys[i]), true, 1)
			return decision
		})
	})

	t.Run("charge on another shard is rolled back", func(t *testing.T) {
		siteKey := findKeyOnServer(t, client, shards[0], "site")
		userKey := findKeyOnServer(t, client, shards[1], "user")
		for _, rule := range ruletest.NewBurstRules(10) {
			clock := new(limitertest.Clock)
			limiter := limitertest.NewRedisLimiter(t, client,
				[]core.Rule{rule, ruletest.NewHourlyRule("user-"+rule.Name, 2)}, limitertest.LongTimeout,
				core.AppClock(clock.Now))
			checks := []core.Check{{Rule: rule.Name, Key: siteKey}, {Rule: "user-" + rule.Name, Key: userKey}}
			for i := range int64(8) {
				clock.Advance(time.Second) // expires any cached rejection
				checks[0], checks[1] = checks[1], checks[0]
				limiter.AssertFromRedis(limiter.TakeChecks(checks...), i < 2, max(1-i, 0))
			}
			limiter.AssertFromRedis(limiter.PeekKey(rule.Name, siteKey), true, 8)

			roundTrips := limiter.CountRoundTrips()
			for range 100 {
				limiter.AssertFromRedis(limiter.TakeChecks(checks...), false, 0)
			}
			if n := roundTrips.Load(); n != 0 {
				t.Errorf("%s: repeating the rejected request took %d round trips, expected 0", rule.Name, n)
			}
		}
	})

	t.Run("concurrent multi-rule requests stay within limits", func(t *testing.T) {
		limiter := limitertest.NewRedisLimiter(t, client,
			[]core.Rule{ruletest.NewHourlyRule("all", 50), ruletest.NewHourlyRule("each", 3)}, limitertest.LongTimeout)
		allowedCount, degradedCount := limitertest.RunConcurrently(400, func(i int) core.Decision {
			return limiter.TakeChecks(core.Check{Rule: "all", Key: "global"}, core.Check{Rule: "each", Key: fmt.Sprint(i % 20)})
		})
		var used int64
		for i := range 20 {
			used += 3 - limiter.PeekKey("each", fmt.Sprint(i)).Remaining
		}
		if remaining := limiter.PeekKey("all", "global").Remaining; allowedCount > 50 || degradedCount != 0 || remaining != 50-allowedCount || used != allowedCount {
			t.Errorf("%d allowed, %d degraded, %d used per user and %d of 50 remaining globally, expected consistent counts and none degraded",
				allowedCount, degradedCount, used, remaining)
		}
	})
}

// testSlotMigration pauses a slot migration at each stage under continuous load. Requests use
// either one Redis key, or two keys that may be on different servers during the migration.
func testSlotMigration(t *testing.T, client *redis.ClusterClient, cluster *redistest.Cluster) {
	const limit = 400_000
	from := cluster.Masters[0]
	to := cluster.Masters[1]
	key := findKeyOnServer(t, client, from, "moving")
	limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewBurstRules(limit), limitertest.LongTimeout,
		core.AppClock(new(limitertest.Clock).Now))
	fixed := core.Check{Rule: "fixed", Key: key}
	log := core.Check{Rule: "log", Key: key}
	limiter.AssertFromRedis(limiter.TakeChecks(fixed, log), true, limit-1)

	var rounds atomic.Int64
	var done atomic.Bool
	var callers sync.WaitGroup
	stop := func() {
		done.Store(true)
		callers.Wait()
	}
	defer stop()
	for range 32 {
		callers.Go(func() {
			for ; !done.Load(); rounds.Add(1) {
				for _, checks := range [][]core.Check{{fixed, log}, {fixed}, {log}} {
					if decision := limiter.TakeChecks(checks...); !decision.Allowed || decision.Degraded {
						t.Errorf("unexpected Allowed or Degraded in %+v", decision)
						done.Store(true)
					}
				}
			}
		})
	}
	slot := from.Do("cluster", "keyslot", key).Val()
	fromID := from.Do("cluster", "myid").Val()
	toID := to.Do("cluster", "myid").Val()
	host, port, _ := net.SplitHostPort(to.Addr)
	for _, stage := range []struct {
		server *redistest.Server
		args   []any
	}{
		{to, []any{"script", "flush"}},
		{to, []any{"cluster", "setslot", slot, "importing", fromID}},
		{from, []any{"cluster", "setslot", slot, "migrating", toID}},
		{from, []any{"migrate", host, port, "rate_limit:{" + key + "}:fixed:fw", 0, 10000}},
		{from, []any{"migrate", host, port, "rate_limit:{" + key + "}:log:sl", 0, 10000}},
		{to, []any{"cluster", "setslot", slot, "node", toID}},
		{from, []any{"cluster", "setslot", slot, "node", toID}},
	} {
		if reply := stage.server.Do(stage.args...); reply.Val() != "OK" {
			t.Fatal(reply)
		}
		target := rounds.Load() + 96
		waitUntil(t, "more requests have completed", func() bool { return rounds.Load() >= target || done.Load() })
	}
	stop()
	limiter.AssertFromRedis(limiter.PeekKey("fixed", key), true, limit-1-2*rounds.Load())
	limiter.AssertFromRedis(limiter.PeekKey("log", key), true, limit-1-2*rounds.Load())
}

// testUnresponsiveShard freezes shards[0], and checks that only its keys are affected.
func testUnresponsiveShard(t *testing.T, client redis.UniversalClient, shards []*redistest.Server) {
	const timeout = time.Second
	deadKey := findKeyOnServer(t, client, shards[0], "dead")
	liveKey := findKeyOnServer(t, client, shards[1], "live")
	limiter := limitertest.NewRedisLimiter(t, client, newPolicyRules(1_000_000), core.Timeout(timeout))
	limiter.AllowKey("local", deadKey)
	freezeServer(t, shards[0])

	var finished atomic.Bool
	var deadShardCallers sync.WaitGroup
	deadShardCallers.Go(func() {
		defer finished.Store(true)
		if _, degradedCount := limitertest.RunConcurrently(300,
			func(int) core.Decision { return limiter.AllowKey("local", deadKey) }); degradedCount != 300 {
			t.Errorf("degraded requests for the frozen shard: actual %d, expected 300", degradedCount)
		}
	})
	var servedCount int64
	for ; !finished.Load(); servedCount++ {
		limiter.AssertFromRedis(limiter.AllowKey("local", liveKey), true, 1_000_000-servedCount-1)
		time.Sleep(time.Millisecond)
	}
	deadShardCallers.Wait()
	if servedCount < 10 {
		t.Errorf("requests served by the healthy shard during the timeout: actual %d, expected at least 10", servedCount)
	}

	limiter.AssertDegraded(limiter.TakeChecks(core.Check{Rule: "allow", Key: liveKey}, core.Check{Rule: "deny", Key: deadKey}), core.Unavailable)
	waitUntil(t, "the charge on the healthy shard is rolled back", func() bool { return limiter.PeekKey("allow", liveKey).Remaining == 1_000_000 })
	if limiter.Log.CountLines(outageLogText) != 1 || limiter.Log.CountLines("server="+shards[0].Addr) == 0 {
		t.Error("expected one logged outage, with the frozen shard's address")
	}
	assert.NoError(t, shards[0].Resume())
	waitUntil(t, "the shard's decisions are no longer degraded", func() bool { return !limiter.AllowKey("local", deadKey).Degraded })
}

func TestCluster_ServesOtherSlotsWhenMasterIsDown(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, "--cluster-node-timeout", "1000")
	before := newClusterClient(t, cluster)
	deadKey := findKeyOnServer(t, before, cluster.Masters[0], "dead")
	liveKey := findKeyOnServer(t, before, cluster.Masters[1], "live")
	cluster.Masters[0].Kill()
	for _, server := range cluster.Masters[1:] {
		waitUntil(t, "the cluster has marked the master as failed", func() bool {
			info := fmt.Sprint(server.Do("cluster", "info").Val())
			return strings.Contains(info, "cluster_slots_fail:5461") && strings.Contains(info, "cluster_state:ok")
		})
	}

	client := redistest.CloseOnCleanup(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), DialerRetries: 1}))
	limiter := limitertest.NewRedisLimiter(t, client, newPolicyRules(1000), limitertest.LongTimeout)
	for range 3 {
		limitertest.RunConcurrently(100, func(i int) core.Decision {
			decision := limiter.AllowKey("local", []string{deadKey, liveKey}[i%2])
			if decision.Degraded != (decision.Key == deadKey) {
				t.Errorf("unexpected Allowed or Degraded in %+v", decision)
			}
			return decision
		})
	}
}

func TestRing_RemapsKeysOfRemovedShard(t *testing.T) {
	t.Parallel()
	a := redistest.Start(t)
	b := redistest.Start(t)
	ring := redistest.CloseOnCleanup(t, redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"a": a.Addr, "b": b.Addr}, HeartbeatFrequency: 50 * time.Millisecond, DialerRetries: 1,
	}))
	key := findKeyOnServer(t, ring, a, "k")
	limiter := limitertest.NewRedisLimiter(t, ring, newPolicyRules(5), limitertest.LongTimeout)
	limiter.AssertFromRedis(limiter.AllowKey("local", key), true, 4)
	a.Kill()
	waitUntil(t, "the key maps to the other shard", func() bool { return !limiter.PeekKey("local", key).Degraded })
	limiter.AssertFromRedis(limiter.AllowKey("local", key), true, 4) // the usage was lost with the old shard
	waitUntil(t, "all circuit breakers are closed", func() bool { return limiter.Stats().OpenBreakers == 0 })
}

func TestSentinel_FailoverKeepsReplicatedCounts(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	options := func() *redis.FailoverOptions {
		return &redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: []string{group.Monitor.Addr}}
	}
	limiters := map[string]limitertest.RedisLimiter{}
	for name, client := range map[string]redis.UniversalClient{
		"plain": redis.NewFailoverClient(options()), "cluster": redis.NewFailoverClusterClient(options()),
	} {
		limiter := limitertest.NewRedisLimiter(t, redistest.CloseOnCleanup(t, client), newPolicyRules(5), core.Timeout(time.Second))
		limiter.AssertFromRedis(limiter.TakeChecks(core.Check{Rule: "local", Key: name}, core.Check{Rule: "deny", Key: "site-" + name}), true, 4)
		limiters[name] = limiter
	}
	waitUntil(t, "the replica has the counts", func() bool { return group.Replica.Do("dbsize").Val() == int64(4) })

	group.Master.Kill()
	for name, limiter := range limiters {
		waitUntil(t, "the replica is promoted", func() bool {
			start := time.Now()
			decision := limiter.AllowKey("allow", fmt.Sprint(start))
			if elapsed := time.Since(start); elapsed > time.Second+schedulingTolerance {
				t.Errorf("%s: a request took %v, which exceeds the timeout", name, elapsed)
			}
			return !decision.Degraded
		})
		limiter.AssertFromRedis(limiter.AllowKey("local", name), true, 3)
		waitUntil(t, "all circuit breakers are closed", func() bool { return limiter.Stats().OpenBreakers == 0 })
	}
}

package redis_test

import (
	"errors"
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

func startClusterLoad(t *testing.T, cluster *redistest.Cluster) *loadGenerator {
	return startLoad(t, func() redis.UniversalClient { return newClusterClient(t, cluster) })
}

// newSlotMigration returns a migration of the slots that hold half of loadKeys, between the
// masters at the indexes from and to.
func newSlotMigration(cluster *redistest.Cluster, from, to int) redistest.SlotMigration {
	return redistest.SlotMigration{Cluster: cluster, From: cluster.Masters[from], To: cluster.Masters[to], Last: migratedSlotCount - 1}
}

// runMigration migrates the slots key by key, and lets requests complete at each stage.
func (c *loadGenerator) runMigration(migration redistest.SlotMigration) {
	c.t.Helper()
	c.waitForRequests(500)
	assert.NoError(c.t, migration.Begin())
	for range 3 {
		c.waitForRequests(300)
		_, err := migration.MigrateKeys(4)
		assert.NoError(c.t, err)
	}
	assert.NoError(c.t, migration.Finish())
	c.waitForRequests(500)
}

func TestCluster_StaysExactDuringResharding(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	t.Run("classic", func(t *testing.T) {
		load := startClusterLoad(t, cluster)
		load.runMigration(newSlotMigration(cluster, 0, 1))
		load.assertExactUsage()
	})
	t.Run("atomic", func(t *testing.T) {
		load := startClusterLoad(t, cluster)
		for _, migration := range []redistest.SlotMigration{newSlotMigration(cluster, 1, 2), newSlotMigration(cluster, 2, 0)} {
			load.waitForRequests(500)
			err := migration.MigrateAtomically()
			if errors.Is(err, errors.ErrUnsupported) {
				t.Skip("this server has no atomic slot migration")
			}
			assert.NoError(t, err)
		}
		load.waitForRequests(500)
		load.assertExactUsage()
	})
}

func TestCluster_StaysExactDuringFailover(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	first := cluster.Masters[0]
	second, err := cluster.AddReplica(first)
	assert.NoError(t, err)

	t.Run("planned", func(t *testing.T) {
		load := startLoad(t, func() redis.UniversalClient {
			// Redis 6.2 keeps the old master's clients paused for as long as the default ReadTimeout.
			return redistest.CloseOnCleanup(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadTimeout: time.Minute}))
		})
		load.waitForRequests(1000)
		assert.NoError(t, cluster.Promote(second, first))
		load.waitForRequests(1000)
		load.assertExactUsage()
	})
	t.Run("after crash", func(t *testing.T) {
		load := startLoad(t, func() redis.UniversalClient {
			return redistest.CloseOnCleanup(t,
				redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ClusterStateReloadInterval: time.Second}))
		})
		load.waitForRequests(1000)
		// Writes that have not reached the replica would be lost, so the load pauses during the crash.
		load.pause.Lock()
		err := first.WaitForReplication(second)
		second.Kill()
		load.pause.Unlock()
		assert.NoError(t, err)
		load.waitForRequests(100)
		assert.NoError(t, cluster.Promote(first, second))
		waitUntil(t, "1,000 consecutive requests are confirmed by Redis", func() bool {
			return load.requestCount.Load() > load.lastUnconfirmedRequest.Load()+1000
		})
		load.assertUsage()
	})
}

// assertMergesAcrossSlots asserts that concurrent requests for many hash slots share script
// calls. It retries, because the store must first detect that the server permits this.
func assertMergesAcrossSlots(t *testing.T, client redis.UniversalClient, servers ...*redistest.Server) {
	t.Helper()
	for _, rule := range ruletest.NewStatefulRules(highLimit) {
		const requests = 600
		limiter := limitertest.NewRedisLimiter(t, client, []core.Rule{rule}, limitertest.LongTimeout)
		var calls, round int
		if !pollUntil(5*time.Second, func() bool {
			before := countScriptCalls(t, servers...)
			round++
			allowedCount, degradedCount := limitertest.RunConcurrently(requests, func(i int) core.Decision {
				return limiter.ReserveKey(rule.Name, fmt.Sprint(round, "/", i)).Decision
			})
			if allowedCount != requests || degradedCount != 0 {
				t.Fatalf("%s: %d of %d allowed and %d degraded, expected all allowed and none degraded", rule.Name, allowedCount, requests, degradedCount)
			}
			calls = countScriptCalls(t, servers...) - before
			return calls <= requests/4
		}) {
			t.Fatalf("%s: %d requests took %d script calls, expected at most a quarter as many", rule.Name, requests, calls)
		}
	}
}

func TestCluster_BatchesPerMaster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	client := newClusterClient(t, cluster)
	t.Run("merges hash slots into one script call", func(t *testing.T) { assertMergesAcrossSlots(t, client, cluster.Masters...) })

	t.Run("multi-rule request on one master is atomic", func(t *testing.T) {
		master := cluster.Masters[:1]
		siteKey := findKeyOnServer(t, client, master[0], "site")
		userKey := findKeyOnServer(t, client, master[0], "user")
		clock := new(limitertest.Clock)
		limiter := limitertest.NewRedisLimiter(t, client,
			append(ruletest.NewStatefulRules(10), ruletest.NewHourlyRule("user", 1)), limitertest.LongTimeout,
			core.AppClock(clock.Now))
		limiter.AssertFromRedis(limiter.AllowKey("user", userKey), true, 0)
		for _, rule := range ruletest.NewStatefulRules(10) {
			var calls int
			// The store may not have detected yet that it can merge hash slots, so retry.
			if !pollUntil(5*time.Second, func() bool {
				clock.Advance(time.Second) // expires the cached rejection
				before := countScriptCalls(t, master...)
				reservation, err := limiter.Reserve(t.Context(), core.Request{
					Checks: []core.Check{{Rule: rule.Name, Key: siteKey}, {Rule: "user", Key: userKey}},
				})
				assert.NoError(t, err)
				limiter.AssertFromRedis(reservation.Decision, false, 0)
				calls = countScriptCalls(t, master...) - before
				return calls == 1
			}) {
				t.Fatalf("%s: script calls for a rejection: actual %d, expected 1", rule.Name, calls)
			}
			assert.Equal(t, rule.Name+": Used after the rejected request", limiter.PeekKey(rule.Name, siteKey).Used, 0)
		}
	})

	t.Run("rejected requests reserve no time slots", func(t *testing.T) {
		for name, limit := range map[string]core.Limit{"leaky": core.LeakyBucket(1, time.Second, 200), "token": core.TokenBucket(1, time.Second, 1)} {
			rules := []core.Rule{{Name: name, Limit: limit}, ruletest.NewHourlyRule("user of "+name, 1)}
			clock := core.AppClock(new(limitertest.Clock).Now)
			limiter := limitertest.NewRedisLimiter(t, client, rules, limitertest.LongTimeout, clock)
			other := limitertest.NewRedisLimiter(t, client, rules, limitertest.LongTimeout, clock)
			limitertest.RunConcurrently(100, func(i int) core.Decision { return other.AllowKey(rules[1].Name, fmt.Sprint(i)) })
			allowedCount, degradedCount := limitertest.RunConcurrently(100, func(i int) core.Decision {
				decision, err := limiter.Take(t.Context(), core.Request{
					MaxWait: 5 * time.Minute,
					Checks:  []core.Check{{Rule: name, Key: "site"}, {Rule: rules[1].Name, Key: fmt.Sprint(i)}},
				})
				assert.ErrorIs(t, err, nil)
				return decision
			})
			assert.Equal(t, name+": allowed or degraded", allowedCount+degradedCount, 0)
			limitertest.NewResult(t, other.PeekKey(name, "site")).AssertAllowed()
		}
	})

	t.Run("key is emptied in migrating slot", func(t *testing.T) { testEmptiedKeyInMigratingSlot(t, client, cluster) })
}

// testEmptiedKeyInMigratingSlot runs each operation that can leave a key empty. If a script
// deletes a key in a migrating slot, the server rejects the script's later commands for that
// key.
func testEmptiedKeyInMigratingSlot(t *testing.T, client redis.UniversalClient, cluster *redistest.Cluster) {
	type keyState struct {
		limitertest.RedisLimiter
		rule, key string
		first     *core.Reservation
	}
	ctx := t.Context()
	clock := new(limitertest.Clock)
	operations := map[string]struct {
		chargeCount     int
		run             func(state keyState) error
		expectedAllowed int64
	}{
		"refund one of five":     {5, func(state keyState) error { return errors.Join(state.first.Refund(ctx), state.first.Release(ctx)) }, 1},
		"refund the only charge": {1, func(state keyState) error { return errors.Join(state.first.Refund(ctx), state.first.Release(ctx)) }, 5},
		"reset":                  {5, func(state keyState) error { return state.Reset(ctx, state.rule, state.key) }, 5},
		"expire":                 {5, func(keyState) error { return nil }, 5},
	}
	var verifications []func()
	keys := loadKeys()
	for name, operation := range operations {
		for _, rule := range ruletest.NewStatefulRules(5) {
			if rule.Name == "leaky" {
				continue // a leaky bucket admits no burst
			}
			limiterClock := clock
			if name == "expire" {
				limiterClock = new(limitertest.Clock)
			}
			state := keyState{
				RedisLimiter: limitertest.NewRedisLimiter(t, client, []core.Rule{rule}, limitertest.LongTimeout, core.AppClock(limiterClock.Now)),
				rule:         rule.Name, key: keys[0],
			}
			keys = keys[2:]
			state.first = state.ReserveKey(state.rule, state.key)
			for range operation.chargeCount - 1 {
				state.ReserveKey(state.rule, state.key)
			}
			verifications = append(verifications, func() {
				if limiterClock != clock {
					limiterClock.Advance(32 * 24 * time.Hour)
				}
				err := operation.run(state)
				var allowedCount int64
				for range 6 {
					if reservation := state.ReserveKey(state.rule, state.key); reservation.Allowed && !reservation.Degraded {
						allowedCount++
					}
				}
				if err != nil || allowedCount != operation.expectedAllowed || state.Log.String() != "" {
					t.Errorf("%s, %s: allowed afterwards: actual %d, expected %d; error %v; log %q", name, state.rule,
						allowedCount, operation.expectedAllowed, err, state.Log)
				}
			})
		}
	}
	assert.NoError(t, newSlotMigration(cluster, 0, 1).Begin())
	for _, verify := range verifications {
		verify()
	}
}

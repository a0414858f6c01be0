package redis_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

// Existing servers were configured with these permissions from the first release's manual.
// They must stay sufficient, so never change them.
const (
	firstReleaseACL = "on >secret ~rate_limit:* +evalsha +eval +time +mget +set +setrange +append +unlink +pexpire" +
		" +zadd +zrem +zrange +zrangebyscore +zcount +zcard +zremrangebyrank"
	firstReleaseClusterACL = firstReleaseACL + " +cluster|slots +cluster|shards +asking +command"
)

// setUserPermissions replaces the permissions of the user "ratelimit" on each of servers.
func setUserPermissions(t *testing.T, permissions string, servers ...*redistest.Server) {
	t.Helper()
	command := []any{"acl", "setuser", "ratelimit", "reset"}
	for permission := range strings.FieldsSeq(permissions) {
		command = append(command, permission)
	}
	for _, server := range servers {
		assert.NoError(t, server.Do(command...).Err())
	}
}

func TestManual_ListsPermissionsForClientOptions(t *testing.T) {
	manual, err := os.ReadFile("../../docs/redis.md")
	assert.NoError(t, err)
	for _, permission := range []string{"+readonly", "+client|setname"} {
		if !strings.Contains(strings.ReplaceAll(string(manual), `\|`, "|"), permission) {
			t.Errorf("docs/redis.md does not mention the permission %s", permission)
		}
	}
}

func TestFirstReleaseACL_SufficesOnOneServer(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	connect := func(t *testing.T, name string) redis.UniversalClient {
		return redistest.CloseOnCleanup(t, redis.NewClient(&redis.Options{
			Addr: server.Addr, Username: "ratelimit", Password: "secret", ClientName: name,
		}))
	}
	setUserPermissions(t, firstReleaseACL, server)
	t.Run("merging", func(t *testing.T) { assertMergesAcrossSlots(t, connect(t, ""), server) })
	t.Run("every operation", func(t *testing.T) {
		clock := new(limitertest.Clock)
		limiter := limitertest.NewRedisLimiter(t, connect(t, ""), ruletest.NewStatefulRules(3), limitertest.LongTimeout, core.AppClock(clock.Now))
		for _, rule := range ruletest.NewStatefulRules(3) {
			for range 3 { // later rounds have expired usage to remove
				runEveryOperation(t, limiter, rule.Name, func() { clock.Advance(time.Second) })
				clock.Advance(time.Hour - 6*time.Second)
			}
		}
	})
	t.Run("key under two limits", func(t *testing.T) {
		for _, algorithm := range ruletest.PeriodAlgorithms {
			clock := new(limitertest.Clock)
			limiter := limitertest.NewRedisLimiter(t, connect(t, ""),
				[]core.Rule{{Name: "two", Limit: algorithm.NewLimit(10, time.Minute)}}, limitertest.LongTimeout,
				core.AppClock(clock.Now))
			for range 3 {
				for _, limit := range []core.Limit{algorithm.NewLimit(10, time.Hour), {}} {
					clock.Advance(2 * time.Minute)
					assert.Equal(t, algorithm.Name+": degraded", limiter.TakeChecks(core.Check{Rule: "two", Key: "k", Limit: limit}).Degraded, false)
				}
			}
			assert.NoError(t, limiter.Reset(t.Context(), "two", "k"))
		}
	})
	for _, name := range []string{"", "shop"} {
		t.Run("load with ClientName "+name, func(t *testing.T) {
			if name != "" {
				setUserPermissions(t, firstReleaseACL+" +client|setname", server)
			}
			load := startLoad(t, func() redis.UniversalClient { return connect(t, name) })
			load.waitForRequests(1000)
			load.assertExactUsage()
		})
	}
}

func TestFirstReleaseACL_SufficesOnCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	replica, err := cluster.AddReplica(cluster.Masters[1])
	assert.NoError(t, err)
	servers := append([]*redistest.Server{replica}, cluster.Masters...)
	connect := func(t *testing.T, options redis.ClusterOptions) redis.UniversalClient {
		options.Addrs = cluster.Addrs()
		options.Username = "ratelimit"
		options.Password = "secret"
		return redistest.CloseOnCleanup(t, redis.NewClusterClient(&options))
	}
	setUserPermissions(t, firstReleaseClusterACL, servers...)
	t.Run("merging", func(t *testing.T) { assertMergesAcrossSlots(t, connect(t, redis.ClusterOptions{}), cluster.Masters...) })
	t.Run("resharding", func(t *testing.T) {
		load := startLoad(t, func() redis.UniversalClient { return connect(t, redis.ClusterOptions{}) })
		load.runMigration(newSlotMigration(cluster, 0, 1))
		load.assertExactUsage()
	})

	for name, option := range map[string]struct {
		redis.ClusterOptions
		permission string
	}{
		"ReadOnly":       {redis.ClusterOptions{ReadOnly: true}, "+readonly"},
		"RouteByLatency": {redis.ClusterOptions{RouteByLatency: true}, "+readonly"},
		"RouteRandomly":  {redis.ClusterOptions{RouteRandomly: true}, "+readonly"},
		"ClientName":     {redis.ClusterOptions{ClientName: "shop"}, "+client|setname"},
	} {
		t.Run(name, func(t *testing.T) {
			setUserPermissions(t, firstReleaseClusterACL+" "+option.permission, servers...)
			load := startLoad(t, func() redis.UniversalClient { return connect(t, option.ClusterOptions) })
			load.waitForRequests(300)
			load.assertExactUsage()
		})
	}
}

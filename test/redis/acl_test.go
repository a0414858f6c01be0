package redis_test

import (
	"fmt"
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

// readDocumentedACL returns the two ACL commands in docs/redis.md: the one for every topology,
// and then the additional one for Cluster.
func readDocumentedACL(t *testing.T) (commands [][]any) {
	manual, err := os.ReadFile("../../docs/redis.md")
	assert.NoError(t, err)
	for line := range strings.Lines(string(manual)) {
		if strings.HasPrefix(line, "ACL SETUSER ") {
			var command []any
			for word := range strings.FieldsSeq(line) {
				command = append(command, word)
			}
			commands = append(commands, command)
		}
	}
	if len(commands) != 2 {
		t.Fatalf("ACL SETUSER commands in docs/redis.md: actual %d, expected 2", len(commands))
	}
	return commands
}

func TestDocumentedACL_Suffices(t *testing.T) {
	t.Parallel()
	acl := readDocumentedACL(t)
	testAllCommands := func(t *testing.T, client redis.UniversalClient) {
		clock := new(limitertest.Clock)
		serverClockLimiter := limitertest.NewRedisLimiter(t, client, ruletest.NewStatefulRules(3), limitertest.LongTimeout)
		limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewStatefulRules(3), limitertest.LongTimeout, core.AppClock(clock.Now))
		for _, rule := range ruletest.NewStatefulRules(3) {
			if decision := serverClockLimiter.PeekKey(rule.Name, "k"); decision.Degraded {
				t.Errorf("unexpected Allowed or Degraded in %+v", decision)
			}
			for range 3 { // later rounds have expired usage to remove
				runEveryOperation(t, limiter, rule.Name, func() { clock.Advance(time.Second) })
				clock.Advance(time.Hour - 6*time.Second)
			}
		}
		assert.NoError(t,
			limiter.SetRules(append(ruletest.NewStatefulRules(3), core.Rule{Name: "brief", Limit: core.SlidingWindow(3, 30*time.Millisecond)})))
		for _, rule := range []string{"fixed", "brief"} {
			for range 3 { // a multi-key call updates values in place
				clock.Advance(time.Millisecond)
				if limiter.TakeChecks(limitertest.NewMultiKeyChecks(rule)...).Degraded {
					t.Errorf("%s: a call with many keys was degraded", rule)
				}
			}
		}
		if _, degradedCount := limitertest.RunConcurrently(100, func(i int) core.Decision {
			return limiter.AllowKey("log", fmt.Sprint(i))
		}); degradedCount != 0 {
			t.Errorf("%d concurrent requests were degraded", degradedCount)
		}
	}

	t.Run("standalone", func(t *testing.T) {
		server := redistest.Start(t)
		assert.NoError(t, server.Do(acl[0]...).Err())
		testAllCommands(t, redistest.CloseOnCleanup(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "ratelimit", Password: "secret"})))
	})
	t.Run("cluster", func(t *testing.T) {
		cluster := redistest.StartCluster(t)
		for _, server := range cluster.Masters {
			assert.NoError(t, server.Do(acl[0]...).Err())
			assert.NoError(t, server.Do(acl[1]...).Err())
		}
		client := redistest.CloseOnCleanup(t,
			redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "ratelimit", Password: "secret"}))
		testAllCommands(t, client)
		testSlotMigration(t, client, cluster)
	})
}

package redis_test

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

const (
	// schedulingTolerance is the delay that a loaded test machine may add to a real-time bound. It
	// is well below the 5 s for which a default client blocks.
	schedulingTolerance = 1500 * time.Millisecond

	// These are substrings of the messages that core logs when an outage starts and ends.
	outageLogText   = "Redis is failing"
	recoveryLogText = "Redis has recovered"
)

// waitUntil stops the test unless condition becomes true within 30 s. label describes the
// condition.
func waitUntil(t *testing.T, label string, condition func() bool) {
	t.Helper()
	if !pollUntil(30*time.Second, condition) {
		t.Fatalf("timed out waiting until %s", label)
	}
}

func newClusterClient(t *testing.T, cluster *redistest.Cluster) *redis.ClusterClient {
	return redistest.CloseOnCleanup(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()}))
}

func newRingClient(t *testing.T, heartbeat time.Duration, shards ...*redistest.Server) *redis.Ring {
	addrs := map[string]string{}
	for i, server := range shards {
		addrs[fmt.Sprint("shard", i)] = server.Addr
	}
	return redistest.CloseOnCleanup(t, redis.NewRing(&redis.RingOptions{Addrs: addrs, HeartbeatFrequency: heartbeat}))
}

// findKeyOnServer returns a key that starts with prefix and that client routes to server.
// client must be a Ring or a ClusterClient.
func findKeyOnServer(t *testing.T, client redis.UniversalClient, server *redistest.Server, prefix string) string {
	t.Helper()
	for i := range 1000 {
		key := fmt.Sprint(prefix, i)
		var shardClient *redis.Client
		var err error
		switch c := client.(type) {
		case *redis.Ring:
			shardClient, err = c.GetShardClientForKey(key)
		case *redis.ClusterClient:
			shardClient, err = c.MasterForKey(t.Context(), key)
		}
		assert.NoError(t, err)
		if shardClient.Options().Addr == server.Addr {
			return key
		}
	}
	t.Fatalf("none of 1,000 keys maps to the server %s", server.Addr)
	return ""
}

func freezeServer(t *testing.T, server *redistest.Server) {
	t.Helper()
	if !redistest.CanFreeze {
		t.Skip("this system cannot freeze a process")
	}
	assert.NoError(t, server.Freeze())
}

// A scriptHook is a redis.Hook that wraps each EVALSHA command. It must call send to run the
// command.
type scriptHook func(cmd redis.Cmder, send func())

func (scriptHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (scriptHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h scriptHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) (err error) {
		if cmd.Name() != "evalsha" {
			return next(ctx, cmd)
		}
		h(cmd, func() { err = next(ctx, cmd) })
		return err
	}
}

// countStoreGoroutines counts the goroutines in the process that were started by a go
// statement in package core or in a package under core/internal.
func countStoreGoroutines() int {
	stacks := make([]byte, 32<<20)
	text := string(stacks[:runtime.Stack(stacks, true)])
	const creator = "created by github.com/ratelimit/ratelimit/"
	return strings.Count(text, creator+"core.") + strings.Count(text, creator+"core/internal/")
}

// newFailFastClient returns a client that reports a refused connection without retrying.
func newFailFastClient(t *testing.T, addr string) *redis.Client {
	return redistest.CloseOnCleanup(t, redis.NewClient(&redis.Options{Addr: addr, DialerRetries: 1}))
}

// newUnresponsiveClient returns a client with default options whose server never replies. Its
// connections are in memory, so they work in a synctest bubble.
func newUnresponsiveClient(t *testing.T) *redis.Client {
	return redistest.CloseOnCleanup(t, redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: func(context.Context, string, string) (net.Conn, error) {
		conn, _ := net.Pipe()
		return conn, nil
	}}))
}

// runInBubble runs test in a synctest bubble, and then advances the clock so that timed-out
// calls can end.
func runInBubble(t *testing.T, test func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) })
		test(t)
	})
}

const replyLatency = 100 * time.Microsecond

// runWithReplyLatency runs test in a synctest bubble, on a real server whose script replies
// take replyLatency of fake time. That makes it deterministic which requests share a batch.
func runWithReplyLatency(t *testing.T, test func(t *testing.T, client *redis.Client)) {
	server := redistest.Start(t)
	runInBubble(t, func(t *testing.T) {
		client := redistest.NewClient(t, server.Addr)
		client.AddHook(scriptHook(func(_ redis.Cmder, send func()) {
			send()
			time.Sleep(replyLatency)
		}))
		test(t, client)
	})
}

// saturateBatcher starts as many batches as the store sends concurrently, so that the next
// requests are queued. Use it with runWithReplyLatency.
func saturateBatcher(limiter limitertest.RedisLimiter, rule string) {
	for range 2 {
		go limiter.PeekKey(rule, "occupier")
		synctest.Wait()
	}
}

// pollUntil reports whether condition becomes true within timeout.
func pollUntil(timeout time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(timeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

var scriptCallsPattern = regexp.MustCompile(`cmdstat_eval(?:sha)?:calls=(\d+)`)

// countScriptCalls returns the total number of EVAL and EVALSHA commands that servers have
// run.
func countScriptCalls(t *testing.T, servers ...*redistest.Server) (sum int) {
	t.Helper()
	for _, server := range servers {
		info, err := server.Do("info", "commandstats").Text()
		assert.NoError(t, err)
		for _, match := range scriptCallsPattern.FindAllStringSubmatch(info, -1) {
			callCount, err := strconv.Atoi(match[1])
			assert.NoError(t, err)
			sum += callCount
		}
	}
	return sum
}

// newPolicyRules returns an hourly rule for each failure policy: "local", "allow" and "deny".
func newPolicyRules(count int64) []core.Rule {
	limit := core.FixedWindow(count, time.Hour)
	return []core.Rule{
		{Name: "local", Limit: limit},
		{Name: "allow", Limit: limit, OnFailure: core.FailAllow},
		{Name: "deny", Limit: limit, OnFailure: core.FailDeny},
	}
}

// newCounterRules returns the rules whose usage is a plain sum of the charges for the duration
// of a test.
func newCounterRules(count int64) []core.Rule {
	return append(ruletest.NewBurstRules(count),
		core.Rule{Name: "daily", Limit: core.DailyQuota(count, time.UTC)}, core.Rule{Name: "monthly", Limit: core.MonthlyQuota(count, time.UTC)})
}

// runEveryOperation runs Reserve, Settle, Refund, Release and Reset under rule, whose limit
// must be 3. It calls afterEach after each operation.
func runEveryOperation(t *testing.T, limiter limitertest.RedisLimiter, rule string, afterEach func()) {
	t.Helper()
	reserve := func() *core.Reservation {
		reservation := limiter.ReserveKey(rule, "k")
		afterEach()
		if reservation.Degraded {
			t.Errorf("%s: actual %+v, expected not Degraded", rule, reservation.Decision)
		}
		return reservation
	}
	first := reserve()
	second := reserve()
	reserve()
	reserve()
	for _, operation := range []func(context.Context) error{
		func(ctx context.Context) error { return second.Settle(ctx, 5) },
		func(ctx context.Context) error { return first.Refund(ctx) },
		first.Release,
		func(ctx context.Context) error { return limiter.Reset(ctx, rule, "other") },
	} {
		if err := operation(t.Context()); err != nil {
			t.Errorf("%s: %v", rule, err)
		}
		afterEach()
	}
}

package redis_test

import (
	"fmt"
	"math"
	"math/rand/v2"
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

// assertAllKeysExpire asserts that at least one key exists, and that every key has a TTL.
func assertAllKeysExpire(t *testing.T, client *redis.Client) {
	t.Helper()
	keys := client.Keys(t.Context(), "*").Val()
	if len(keys) == 0 {
		t.Error("expected at least one key")
	}
	for _, key := range keys {
		if client.PTTL(t.Context(), key).Val() == -1 {
			t.Errorf("%s has no expiry", key)
		}
	}
}

func TestKeys_AlwaysHaveExpiry(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewStatefulRules(3), limitertest.LongTimeout)
	for _, rule := range ruletest.NewStatefulRules(3) {
		runEveryOperation(t, limiter, rule.Name, func() { assertAllKeysExpire(t, client) })
	}
}

func TestKeys_ExpireWithUsage(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	const window = 50 * time.Millisecond
	for _, limit := range []core.Limit{
		core.FixedWindow(1, window), core.SlidingWindow(1, window), core.SlidingLog(1, window),
		core.TokenBucket(1, window, 1), core.LeakyBucket(1, window, 0),
	} {
		limiter := limitertest.NewRedisLimiter(t, client, []core.Rule{{Name: "r", Limit: limit}}, limitertest.LongTimeout)
		limiter.AssertFromRedis(limiter.AllowKey("r", "k"), true, 0)
	}
	waitUntil(t, "the keys have expired", func() bool { return len(client.Keys(t.Context(), "*").Val()) == 0 })
}

func TestKeys_RegainRemovedExpiry(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	clock := new(limitertest.Clock)
	limiter := limitertest.NewRedisLimiter(t, client, ruletest.NewStatefulRules(1), limitertest.LongTimeout, core.AppClock(clock.Now))
	persist := func() {
		for _, key := range client.Keys(t.Context(), "*").Val() {
			assert.NoError(t, client.Persist(t.Context(), key).Err())
		}
	}
	for _, rule := range ruletest.NewStatefulRules(1) {
		assert.NoError(t, client.FlushAll(t.Context()).Err())
		limiter.ReserveKey(rule.Name, "k")
		persist()
		limiter.AssertFromRedis(limiter.ReserveKey(rule.Name, "k").Decision, false, 0)
		assertAllKeysExpire(t, client)
		persist()
		clock.Advance(32 * 24 * time.Hour)
		limiter.AssertFromRedis(limiter.ReserveKey(rule.Name, "k").Decision, true, 0)
	}
}

func TestCorruptKey_ResetsWithoutFailingBatch(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	randomBytes := func(n int) string {
		b := make([]byte, n)
		_, _ = random.Read(b) // ChaCha8.Read never fails
		return string(b)
	}
	corruptions := [][]any{
		{"lpush", "x"}, {"hset", "f", "v"}, {"sadd", "x"},
		{"set", ""}, {"set", "12"}, {"set", randomBytes(27)}, {"set", randomBytes(28)}, {"set", randomBytes(42)}, {"set", randomBytes(1000)},
		{"set", strings.Repeat("\xff", 28)}, {"set", strings.Repeat("\x00", 28)},
		{"zadd", 1, "x"}, {"zadd", math.Inf(1), randomBytes(28)}, {"zadd", math.Inf(-1), randomBytes(28), 5e15, "x"},
	}
	runWithReplyLatency(t, func(t *testing.T, client *redis.Client) {
		rules := ruletest.NewStatefulRules(3)
		limiter := limitertest.NewRedisLimiter(t, client, rules, core.AppClock(time.Now))
		for n, corruption := range corruptions {
			corruptKey := fmt.Sprint("bad", n)
			intactKey := fmt.Sprint("good", n)
			assert.NoError(t, client.FlushAll(t.Context()).Err())
			for _, rule := range rules {
				limiter.ReserveKey(rule.Name, corruptKey)
			}
			for _, key := range client.Keys(t.Context(), "*").Val() {
				assert.NoError(t, client.Del(t.Context(), key).Err())
				assert.NoError(t, client.Do(t.Context(), append([]any{corruption[0], key}, corruption[1:]...)...).Err())
			}

			saturateBatcher(limiter, "fixed")
			limitertest.RunConcurrently(2*len(rules), func(i int) core.Decision {
				rule := rules[i/2].Name
				key := []string{corruptKey, intactKey}[i%2]
				decision := limiter.ReserveKey(rule, key).Decision
				expected := int64(2)
				if rule == "leaky" {
					expected = 0
				}
				if remaining := limiter.PeekKey(rule, key).Remaining; !decision.Allowed || decision.Degraded || decision.Remaining != expected || remaining != expected {
					t.Errorf("after %q: actual %+v and then Remaining %d, expected Allowed and Remaining %d", corruption, decision, remaining, expected)
				}
				return decision
			})
			assertAllKeysExpire(t, client)
		}
	})
}

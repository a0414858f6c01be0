package compatibility_test

import (
	"encoding/hex"
	"reflect"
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

// The literals in this file are stored format 1, as specified in docs/redis-format.md.
// Instances of two releases can share one Redis server, so never change them.

// decodeHex decodes hexDigits, in which spaces separate the stored fields.
func decodeHex(hexDigits string) string {
	b, err := hex.DecodeString(strings.ReplaceAll(hexDigits, " ", ""))
	if err != nil {
		panic(err)
	}
	return string(b)
}

func TestFormat1_Values(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	for _, testCase := range []struct {
		rule    core.Rule
		costs   [2]int64 // charged at 0 s and at 10 s
		key     string
		value   string
		members []redis.Z
		// The expected results of a read at 20 s.
		used       int64
		resetAfter time.Duration
	}{
		{
			rule: core.Rule{Limit: core.FixedWindow(10, time.Minute)}, costs: [2]int64{2, 1}, used: 3, resetAfter: 40 * time.Second,
			key: "rate_limit:{uid:1001}:user:fw", value: "06ba1694472000 06ba1697daa700 00000000000003 00000000000000",
		},
		{
			rule: core.Rule{Limit: core.SlidingWindow(10, time.Minute)}, costs: [2]int64{2, 1}, used: 3, resetAfter: 50 * time.Second,
			key: "rate_limit:{uid:1001}:user:sw", value: "06ba1694dfb680 06ba1698733d80 00000000000003 00000000000001 06ba1694472000 00000000000002",
		},
		{
			rule: core.Rule{Limit: core.SlidingLog(10, time.Minute)}, costs: [2]int64{2, 1}, used: 3, resetAfter: 50 * time.Second,
			key: "rate_limit:{uid:1001}:user:sl", members: []redis.Z{
				{Score: 1893456000000000, Member: decodeHex("06ba1694472000 06ba1697daa700 00000000000002 00000000000002")},
				{Score: 1893456010000000, Member: decodeHex("06ba1694dfb680 06ba1698733d80 00000000000003 00000000000001")},
			},
		},
		{
			rule: core.Rule{Limit: core.TokenBucket(1, 40*time.Second, 10)}, costs: [2]int64{2, 1}, used: 3, resetAfter: 100 * time.Second,
			key: "rate_limit:{uid:1001}:user:tb", value: "06ba1694dfb680 06ba169b6e2e00 00000000000003 04000000000000",
		},
		{
			rule: core.Rule{Limit: core.LeakyBucket(1, 40*time.Second, 9)}, costs: [2]int64{0, 3}, used: 10, resetAfter: 110 * time.Second,
			key: "rate_limit:{uid:1001}:user:lb", value: "06ba1694dfb680 06ba169c06c480 00000000000003 00000000000000",
		},
		{
			rule: core.Rule{Limit: core.DailyQuota(10, time.UTC)}, costs: [2]int64{2, 1}, used: 3, resetAfter: 24*time.Hour - 20*time.Second,
			key: "rate_limit:{uid:1001}:user:dq", value: "06ba1694472000 06ba2ab21e8000 00000000000003 00000000000000",
		},
		{
			rule: core.Rule{Limit: core.MonthlyQuota(10, time.UTC)}, costs: [2]int64{2, 1}, used: 3, resetAfter: 31*24*time.Hour - 20*time.Second,
			key: "rate_limit:{uid:1001}:user:mq", value: "06ba1694472000 06bc86315bc000 00000000000003 00000000000000",
		},
		{
			rule: core.Rule{
				Limit: core.FixedWindow(10, 15*time.Second), Lockout: time.Minute,
			}, costs: [2]int64{10, 1}, used: 10, resetAfter: 50 * time.Second,
			key: "rate_limit:{uid:1001}:user:lo", value: "06ba1694dfb680 06ba1698733d80 00000000000001 00000000000000",
		},
	} {
		t.Run(testCase.key[len(testCase.key)-2:], func(t *testing.T) {
			ctx := t.Context()
			clock := new(limitertest.Clock)
			testCase.rule.Name = "user"
			assert.NoError(t, client.FlushAll(ctx).Err())
			writer := limitertest.NewRedisLimiter(t, client, []core.Rule{testCase.rule}, limitertest.LongTimeout, core.AppClock(clock.Now))
			for _, cost := range testCase.costs {
				writer.TakeChecks(core.Check{Rule: "user", Key: "uid:1001", Cost: cost, Free: cost == 0})
				clock.Advance(10 * time.Second)
			}
			if testCase.members != nil {
				if actual := client.ZRangeWithScores(ctx, testCase.key, 0, -1).Val(); !reflect.DeepEqual(actual, testCase.members) {
					t.Errorf("wrote %x, expected %x", actual, testCase.members)
				}
			} else if actual := client.Get(ctx, testCase.key).Val(); actual != decodeHex(testCase.value) {
				t.Errorf("wrote %x, expected %s", actual, testCase.value)
			}

			assert.NoError(t, client.FlushAll(ctx).Err())
			if testCase.members != nil {
				assert.NoError(t, client.ZAdd(ctx, testCase.key, testCase.members...).Err())
			} else {
				assert.NoError(t, client.Set(ctx, testCase.key, decodeHex(testCase.value), 0).Err())
			}
			reader := limitertest.NewRedisLimiter(t, client, []core.Rule{testCase.rule}, limitertest.LongTimeout, core.AppClock(clock.Now))
			if decision := reader.PeekKey("user", "uid:1001"); decision.Remaining != 10-testCase.used || decision.ResetAfter != testCase.resetAfter || decision.Degraded {
				t.Errorf("read %+v, expected Remaining %d and ResetAfter %v", decision, 10-testCase.used, testCase.resetAfter)
			}
		})
	}

	t.Run("if", func(t *testing.T) {
		const key = "rate_limit:{uid:1001}:user:if"
		expiredLease := redis.Z{Score: 1893456000000000, Member: "41"}
		activeLease := redis.Z{Score: 1893456000000001, Member: "42"}
		assert.NoError(t, client.ZAdd(t.Context(), key, expiredLease, activeLease).Err())
		limiter := limitertest.NewRedisLimiter(t, client, []core.Rule{{Name: "user", Limit: core.InFlight(10)}},
			limitertest.LongTimeout, core.AppClock(new(limitertest.Clock).Now))
		limiter.AssertFromRedis(limiter.ReserveKey("user", "uid:1001").Decision, true, 8)
		actual := client.ZRangeWithScores(t.Context(), key, 0, -1).Val()
		if len(actual) != 2 || actual[0] != activeLease || actual[1].Score != 1893456010000000 || strings.Trim(actual[1].Member.(string), "0123456789") != "" {
			t.Errorf("actual leases %v, expected the active lease and a new one with a decimal ID", actual)
		}
	})
}

func TestFormat1_KeyNames(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	limiter := limitertest.NewRedisLimiter(t, client, []core.Rule{ruletest.NewHourlyRule("my rule", 1)},
		limitertest.LongTimeout, core.Prefix("shop"))
	for key, expected := range map[string]string{
		"":                       "shop:{%}:my rule:fw",
		"api:GET /orders/{id}":   "shop:{api:GET /orders/%7Bid%7D}:my rule:fw",
		"\x00\n\x7f%é\xff":       "shop:{%00%0A%7F%25é\xff}:my rule:fw",
		strings.Repeat("a", 128): "shop:{" + strings.Repeat("a", 128) + "}:my rule:fw",
		strings.Repeat("a", 129): "shop:{" + strings.Repeat("a", 32) + "%#c12cb024a2e5551cca0e08fce8f1c5e3}:my rule:fw",
	} {
		assert.NoError(t, client.FlushAll(t.Context()).Err())
		limiter.AllowKey("my rule", key)
		if actual := client.Keys(t.Context(), "*").Val(); len(actual) != 1 || actual[0] != expected {
			t.Errorf("key %q is stored as %q, expected %q", key, actual, expected)
		}
	}
}

func TestFormat1_ValuesOfMultiKeyCalls(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	clock := new(limitertest.Clock)
	rules := []core.Rule{{Name: "r", Limit: core.SlidingWindow(10, 300*time.Millisecond)}}
	limiter := limitertest.NewRedisLimiter(t, client, rules, limitertest.LongTimeout, core.AppClock(clock.Now))
	for range 3 {
		limiter.TakeChecks(limitertest.NewMultiKeyChecks("r")...)
		clock.Advance(200 * time.Millisecond)
	}
	// The expiry is rounded, and the first of the two older slices has expired.
	const key = "rate_limit:{k0}:r:sw"
	expected := decodeHex("06ba16944d3a80 16ba169451ce60 00000000000002 04000000000001 06ba1694472000 00000000000001 06ba16944a2d40 00000000000001")
	if actual := client.Get(t.Context(), key).Val(); actual != expected {
		t.Errorf("wrote %x, expected %x", actual, expected)
	}
	assert.NoError(t, client.Set(t.Context(), key, expected, 0).Err())
	limiter.AssertFromRedis(limiter.PeekKey("r", "k0"), true, 9)
}

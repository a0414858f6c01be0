package compatibility_test

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

// The literals in this file are stored format 2, as specified in docs/redis-format.md. A value
// is the format 1 value (the head), followed by the record extension: the end of the block,
// the overflow expiry, the usage snapshots, the length of the head, and '+'. A snapshot
// consists of its expiry, the time when it was saved, the units charged since then, the time
// of the last of those charges, the length of its state, and the state.

const (
	extensionScore = 1<<53 - 1
	hexZero        = " 00000000000000 "
	// hexTimeN is the timestamp N seconds after the start of a limitertest.Clock.
	hexTime0    = " 06ba1694472000 "
	hexTime10   = " 06ba1694dfb680 "
	hexTime60   = " 06ba1697daa700 "
	hexTime70   = " 06ba1698733d80 "
	hexTime90   = " 06ba1699a46a80 "
	hexTime3600 = " 06ba176adac400 "
	// snapshotHeader describes a key that was charged 2 units at 0 s under an hourly plan, and
	// then 1 unit at 10 s under the default limit.
	snapshotHeader = hexTime3600 + hexTime10 + "00000000000001" + hexTime10
)

type extensionCase struct {
	tag                  string
	baseLimit, planLimit core.Limit
	// value is the key's string value or, if members is set, the extension that is the last member
	// of the sorted set.
	value   string
	members []redis.Z
	// The expected results of a read at 20 s.
	baseUsed, planUsed int64
}

var extensionCases = []extensionCase{
	{
		tag: "fw", baseLimit: core.FixedWindow(10, time.Minute), planLimit: core.FixedWindow(10, time.Hour), baseUsed: 3, planUsed: 3,
		value: hexTime0 + hexTime60 + "00000000000003" + hexZero + hexTime90 + hexZero +
			snapshotHeader + "0000000000001c" + hexTime0 + hexTime3600 + "00000000000002" + hexZero + "0000000000001c 2b",
	},
	{
		tag: "sw", baseLimit: core.SlidingWindow(10, time.Minute), planLimit: core.SlidingWindow(10, time.Hour), baseUsed: 3, planUsed: 3,
		value: hexTime10 + hexTime70 + "00000000000003 00000000000001" + hexTime0 + "00000000000002" + hexTime90 + hexZero +
			snapshotHeader + "0000000000001c" + hexTime0 + hexTime3600 + "00000000000002 00000000000002  0000000000002a 2b",
	},
	{
		tag: "sl", baseLimit: core.SlidingLog(10, time.Minute), planLimit: core.SlidingLog(10, time.Hour), baseUsed: 3, planUsed: 3,
		members: []redis.Z{
			{Score: 1893456000000000, Member: decodeHex(hexTime0 + hexTime3600 + "00000000000002 00000000000002")},
			{Score: 1893456010000000, Member: decodeHex(hexTime10 + hexTime70 + "00000000000003 00000000000001")},
		},
		value: hexTime90 + hexZero + snapshotHeader + "0000000000002a" +
			hexTime0 + hexTime3600 + "00000000000002 00000000000002" + hexTime0 + "00000000000002" + hexZero + "2b",
	},
}

func (c extensionCase) key() string { return "rate_limit:{k}:user:" + c.tag }

func (c extensionCase) newLimiter(t *testing.T, client *redis.Client, clock *limitertest.Clock) limitertest.RedisLimiter {
	rule := core.Rule{Name: "user", Limit: c.baseLimit, Plans: map[string]core.Limit{"pro": c.planLimit}}
	return limitertest.NewRedisLimiter(t, client, []core.Rule{rule}, limitertest.LongTimeout, core.AppClock(clock.Now))
}

func (c extensionCase) membersWith(extension string) []redis.Z {
	return append(slices.Clone(c.members), redis.Z{Score: extensionScore, Member: extension})
}

func (c extensionCase) storeValue(t *testing.T, client *redis.Client, value string) {
	assert.NoError(t, client.FlushAll(t.Context()).Err())
	if c.members != nil {
		assert.NoError(t, client.ZAdd(t.Context(), c.key(), c.membersWith(value)...).Err())
	} else {
		assert.NoError(t, client.Set(t.Context(), c.key(), value, 0).Err())
	}
}

func runOnEachServer(t *testing.T, test func(*testing.T, *redis.Client)) {
	t.Run("miniredis", func(t *testing.T) { test(t, redistest.NewClient(t, miniredis.RunT(t).Addr())) })
	t.Run("redis", func(t *testing.T) { test(t, redistest.NewClient(t, redistest.Start(t).Addr)) })
}

func TestFormat2_RecordExtension(t *testing.T) {
	runOnEachServer(t, func(t *testing.T, client *redis.Client) {
		for _, testCase := range extensionCases {
			ctx := t.Context()
			clock := new(limitertest.Clock)
			writer := testCase.newLimiter(t, client, clock)
			writer.TakeChecks(core.Check{Rule: "user", Key: "k", Cost: 2, Plan: "pro"})
			clock.Advance(10 * time.Second)
			writer.AllowKey("user", "k")
			assert.NoError(t, writer.Block(ctx, "user", "k", 80*time.Second))
			if testCase.members != nil {
				if actual := client.ZRangeWithScores(ctx, testCase.key(), 0, -1).Val(); !reflect.DeepEqual(actual,
					testCase.membersWith(decodeHex(testCase.value))) {
					t.Errorf("%s: wrote %x, expected %x", testCase.tag, actual, testCase.membersWith(decodeHex(testCase.value)))
				}
			} else if actual := client.Get(ctx, testCase.key()).Val(); actual != decodeHex(testCase.value) {
				t.Errorf("%s: wrote %x, expected %s", testCase.tag, actual, testCase.value)
			}

			testCase.storeValue(t, client, decodeHex(testCase.value))
			clock.Advance(10 * time.Second)
			reader := testCase.newLimiter(t, client, clock)
			for plan, used := range map[string]int64{"": testCase.baseUsed, "pro": testCase.planUsed} {
				if decision := reader.TakeChecks(core.Check{Rule: "user", Key: "k", Plan: plan}); decision.Reason != core.Blocked || decision.RetryAfter != 70*time.Second || decision.Used != used {
					t.Errorf("%s, plan %q: read %+v, expected %d used and a block for 70 s", testCase.tag, plan, decision, used)
				}
			}
			assert.NoError(t, client.FlushAll(ctx).Err())
		}
	})
}

// The key takes 20 tokens under a plan that refills them in 60 s, and is then evaluated under
// a slower bucket with a capacity of 1. The excess usage expires at 60 s.
func TestFormat2_OverflowExpiry(t *testing.T) {
	runOnEachServer(t, func(t *testing.T, client *redis.Client) {
		testCase := extensionCase{tag: "tb", baseLimit: core.TokenBucket(1, time.Hour, 1), planLimit: core.TokenBucket(20, time.Minute, 20)}
		clock := new(limitertest.Clock)
		limiter := testCase.newLimiter(t, client, clock)
		limiter.TakeChecks(core.Check{Rule: "user", Key: "k", Cost: 20, Plan: "pro"})
		limiter.AllowKey("user", "k")
		expected := hexTime0 + "06ba2757cff000 00000000000014" + hexZero + hexZero + hexTime60 +
			hexTime60 + hexTime0 + hexZero + hexZero + "0000000000001c" + hexTime0 + hexTime60 + "00000000000014" + hexZero + "0000000000001c 2b"
		if actual := client.Get(t.Context(), testCase.key()).Val(); actual != decodeHex(expected) {
			t.Errorf("wrote %x, expected %s", actual, expected)
		}
		testCase.storeValue(t, client, decodeHex(expected))
		clock.Advance(20 * time.Second)
		if decision := limiter.PeekKey("user", "k"); decision.Used != 20 || decision.RetryAfter != 40*time.Second {
			t.Errorf("read %+v, expected 20 used for 40 s", decision)
		}
	})
}

func TestFormat2_CorruptExtensionReadsAsUnused(t *testing.T) {
	runOnEachServer(t, func(t *testing.T, client *redis.Client) {
		for _, testCase := range extensionCases {
			value := decodeHex(testCase.value)
			for name, corrupted := range map[string]string{
				"truncated":                value[:len(value)-3],
				"missing terminator":       value[:len(value)-1] + "-",
				"only the terminator":      "+",
				"head length out of range": value[:len(value)-8] + decodeHex("00ffffffffffff 2b"),
				"all bits set":             string(slices.Repeat([]byte{0xff}, len(value)-8)) + value[len(value)-8:],
			} {
				clock := new(limitertest.Clock)
				clock.Advance(20 * time.Second)
				testCase.storeValue(t, client, corrupted)
				limiter := testCase.newLimiter(t, client, clock)
				first := limiter.AllowKey("user", "k")
				second := limiter.AllowKey("user", "k")
				if preservedUsage := first.Used - 1; !second.Allowed || second.Degraded || second.Used != first.Used+1 || preservedUsage != 0 && (testCase.members == nil || preservedUsage != testCase.baseUsed) {
					t.Errorf("%s, %s: actual %+v and then %+v, expected counting to restart from 0 or from the intact usage", testCase.tag, name, first, second)
				}
			}
		}
	})
}

// Each 7-byte field in turn is replaced with wrong values, and Redis must still make the
// decision.
func TestFormat2_CorruptFieldFailsNoCall(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	for _, testCase := range extensionCases {
		value := decodeHex(testCase.value)
		for offset := 0; offset+7 < len(value); offset += 7 {
			for _, field := range []string{hexZero, "00000000000001", "0000000000002a", "00ffffffffffff", hexTime70, "ffffffffffffff"} {
				for _, plan := range []string{"", "pro"} {
					clock := new(limitertest.Clock)
					clock.Advance(95 * time.Second)
					testCase.storeValue(t, client, value[:offset]+decodeHex(field)+value[offset+7:])
					limiter := testCase.newLimiter(t, client, clock)
					for _, cost := range []int64{10, 1, 10} {
						if decision := limiter.TakeChecks(core.Check{
							Rule: "user", Key: "k", Plan: plan, Cost: cost,
						}); decision.Degraded || decision.Used < 0 || decision.RetryAfter < 0 {
							t.Errorf("%s, plan %q, with %s at byte %d: actual %+v, expected a decision by Redis with no negative field",
								testCase.tag, plan, field, offset, decision)
						}
					}
				}
			}
		}
	}
}

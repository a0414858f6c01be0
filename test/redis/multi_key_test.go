package redis_test

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

func TestMultiKeyCall_SetsExpiryOncePerSecondAndNeverEarly(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	const window = 3 * time.Second
	const step = 10 * time.Millisecond
	const expiryMargin = time.Minute // what the store adds to each TTL under AppClock
	for _, limit := range []core.Limit{
		core.FixedWindow(1000, window), core.SlidingWindow(1000, window), core.SlidingLog(1000, window), core.TokenBucket(100, time.Second, 1000),
	} {
		assert.NoError(t, client.FlushAll(t.Context()).Err())
		clock := new(limitertest.Clock)
		limiter := limitertest.NewRedisLimiter(t, client, []core.Rule{{Name: "r", Limit: limit}}, limitertest.LongTimeout, core.AppClock(clock.Now))
		var keyExpiresAt time.Time  // on the limiter's clock
		var readDelay time.Duration // real time that passed before the TTL was read
		expiryUpdateCount := 0
		for range 500 {
			start := time.Now()
			decision := limiter.TakeChecks(limitertest.NewMultiKeyChecks("r")...)
			key := client.Keys(t.Context(), "*{k0}*").Val()[0]
			if ttl := client.PTTL(t.Context(), key).Val(); ttl > 0 {
				keyExpiresAt = clock.Now().Add(ttl - expiryMargin)
				readDelay = time.Since(start) + time.Millisecond
				expiryUpdateCount++
			}
			assert.NoError(t, client.Persist(t.Context(), key).Err()) // shows whether the next call sets a TTL
			usageExpiresAt := clock.Now().Add(decision.ResetAfter)
			if excess := keyExpiresAt.Sub(usageExpiresAt); !decision.Allowed || decision.Degraded || excess > time.Second {
				t.Fatalf("%v: actual %+v and a key that outlives its usage by %v, expected Allowed and at most 1s", limit, decision, excess)
			}
			if keyExpiresAt.Add(readDelay).Before(usageExpiresAt) {
				t.Fatalf("%v: the key expires %v before its usage", limit, usageExpiresAt.Sub(keyExpiresAt))
			}
			clock.Advance(step)
		}
		if expiryUpdateCount > 10 { // once per second, plus each compaction of a sliding window
			t.Errorf("%v: expiry updates in 5 s: actual %d, expected at most 10", limit, expiryUpdateCount)
		}
	}
}

func TestMultiKeyCall_RemovesExpiredEntries(t *testing.T) {
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	clock := new(limitertest.Clock)
	limiter := limitertest.NewRedisLimiter(t, client, []core.Rule{
		{Name: "window", Limit: core.SlidingWindow(1000, 60*time.Millisecond)}, {Name: "log", Limit: core.SlidingLog(1000, 60*time.Millisecond)},
	}, limitertest.LongTimeout, core.AppClock(clock.Now))
	for i := range int64(400) {
		for _, rule := range []string{"window", "log"} {
			limiter.AssertFromRedis(limiter.TakeChecks(limitertest.NewMultiKeyChecks(rule)...), true, 1000-min(i+1, 60))
		}
		sliceCount := (client.StrLen(t.Context(), "rate_limit:{k0}:window:sw").Val() - 28) / 14
		if members := client.ZCard(t.Context(), "rate_limit:{k0}:log:sl").Val(); sliceCount > 59+7 || members > 60+16 {
			t.Fatalf("%d older slices and %d members for 60 requests, expected at most 66 and 76", sliceCount, members)
		}
		clock.Advance(time.Millisecond)
	}
}

package compatibility_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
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

// A capture is one line of testdata/release/59546ef.jsonl: the Redis keys that an earlier
// release stored for the rule "r" and the key "k", and the results of that release's Peek at
// later times. testdata/release/capture.go generates the file.
type capture struct {
	Name string
	Rule struct {
		Algorithm    string
		N            int64
		Per, Lockout time.Duration
	}
	Now  time.Time
	Keys []struct {
		Name    string
		Value   []byte
		Members [][]byte
		Scores  []float64
	}
	Readings []capturedReading
}

type capturedReading struct {
	After                  time.Duration
	Reason                 string
	Remaining              int64
	RetryAfter, ResetAfter time.Duration
}

func (c capture) newLimit(count int64, period time.Duration) core.Limit {
	limits := map[string]core.Limit{
		"DailyQuota": core.DailyQuota(count, time.UTC), "MonthlyQuota": core.MonthlyQuota(count, time.UTC),
		"InFlight": core.InFlight(count),
	}
	for _, algorithm := range ruletest.PeriodAlgorithms {
		limits[algorithm.Name] = algorithm.NewLimit(count, period)
	}
	return limits[c.Rule.Algorithm]
}

// An upgradeFixture runs the current code on the keys of a capture.
type upgradeFixture struct {
	capture
	*testing.T
	client *redis.Client
}

func matchAllCaptures(capture) bool { return true }

// runOnEachCapture runs test as a subtest for each capture for which filter returns true.
func runOnEachCapture(t *testing.T, filter func(capture) bool, test func(f upgradeFixture)) {
	file, err := os.Open("testdata/release/59546ef.jsonl")
	assert.NoError(t, err)
	defer file.Close()
	client := redistest.NewClient(t, redistest.Start(t).Addr)
	for captures := json.NewDecoder(file); captures.More(); {
		var captured capture
		assert.NoError(t, captures.Decode(&captured))
		if filter(captured) {
			t.Run(captured.Rule.Algorithm+", "+captured.Name, func(t *testing.T) { test(upgradeFixture{captured, t, client}) })
		}
	}
}

// restoreKeys replaces the contents of Redis with the captured keys.
func (f upgradeFixture) restoreKeys() {
	ctx := f.Context()
	assert.NoError(f.T, f.client.FlushAll(ctx).Err())
	for _, key := range f.Keys {
		if key.Value != nil {
			assert.NoError(f.T, f.client.Set(ctx, key.Name, key.Value, 0).Err())
		}
		for i, member := range key.Members {
			assert.NoError(f.T, f.client.ZAdd(ctx, key.Name, redis.Z{Score: key.Scores[i], Member: member}).Err())
		}
		assert.NoError(f.T, f.client.Expire(ctx, key.Name, time.Hour).Err())
	}
}

// newLimiterWithLimit returns a new instance with the given limit, whose clock is stopped at
// elapsed after the capture.
func (f upgradeFixture) newLimiterWithLimit(limit core.Limit, elapsed time.Duration) limitertest.RedisLimiter {
	rules := []core.Rule{{Name: "r", Limit: limit, Lockout: f.Rule.Lockout}}
	return limitertest.NewRedisLimiter(f.T, f.client, rules, limitertest.LongTimeout, core.AppClock(func() time.Time { return f.Now.Add(elapsed) }))
}

// newLimiterAt calls newLimiterWithLimit with the captured limit.
func (f upgradeFixture) newLimiterAt(elapsed time.Duration) limitertest.RedisLimiter {
	return f.newLimiterWithLimit(f.newLimit(f.Rule.N, f.Rule.Per), elapsed)
}

func (f upgradeFixture) peekAt(elapsed time.Duration) capturedReading {
	decision := f.newLimiterAt(elapsed).PeekKey("r", "k")
	assert.Equal(f.T, "degraded", decision.Degraded, false)
	return capturedReading{elapsed, decision.Reason.String(), decision.Remaining, decision.RetryAfter, decision.ResetAfter}
}

func TestEarlierRelease_StateReadsUnchanged(t *testing.T) {
	runOnEachCapture(t, matchAllCaptures, func(f upgradeFixture) {
		for _, expected := range f.Readings {
			f.restoreKeys()
			assert.Equal(f.T, "reading", f.peekAt(expected.After), expected)
		}
	})
}

func TestEarlierRelease_StateAcceptsNewCharges(t *testing.T) {
	runOnEachCapture(t, matchAllCaptures, func(f upgradeFixture) {
		for _, before := range f.Readings {
			for _, otherKeyCount := range []int{0, 15} { // a single-key call and a multi-key call
				f.restoreKeys()
				checks := []core.Check{{Rule: "r", Key: "k"}}
				for i := range otherKeyCount {
					checks = append(checks, core.Check{Rule: "r", Key: fmt.Sprint(i)})
				}
				reservation, err := f.newLimiterAt(before.After).Reserve(f.Context(), core.Request{Checks: checks})
				assert.NoError(f.T, err)
				label := fmt.Sprintf("after %v, with %d other keys", before.After, otherKeyCount)
				assert.Equal(f.T, label+": reason", reservation.Reason.String(), before.Reason)
				assert.Equal(f.T, label+": Remaining", f.peekAt(before.After).Remaining, max(before.Remaining-1, 0))
				assert.NoError(f.T, reservation.Release(f.Context()))
			}
		}
	})
}

func TestEarlierRelease_StateSurvivesShorterLimit(t *testing.T) {
	hasPeriod := func(captured capture) bool {
		return captured.Rule.Lockout == 0 && slices.ContainsFunc(ruletest.PeriodAlgorithms, func(algorithm ruletest.Algorithm) bool {
			return algorithm.Name == captured.Rule.Algorithm
		})
	}
	runOnEachCapture(t, hasPeriod, func(f upgradeFixture) {
		if f.Name == "lowered" {
			f.Rule.N = 100 // the limit that admitted the usage
		}
		for _, expected := range f.Readings[1:] {
			f.restoreKeys()
			var charged int64
			for _, elapsed := range []time.Duration{5 * time.Second, 15 * time.Second} {
				charged += f.newLimiterWithLimit(f.newLimit(5, time.Second), elapsed).SendRequests("r", "k", 1)
			}
			if charged == 0 && !strings.HasSuffix(f.Rule.Algorithm, "Bucket") { // a bucket must drain its excess usage first
				f.Error("the shorter limit allowed no request, expected at least one")
			}
			// It is unspecified whether those requests also count under the longer limit.
			readUsed := func() int64 { return f.newLimiterAt(expected.After).PeekKey("r", "k").Used }
			actual := readUsed()
			f.restoreKeys()
			assert.Between(f.T, fmt.Sprint("used after ", expected.After), actual, readUsed(), readUsed()+charged)
		}
	})
}

func TestEarlierRelease_BucketRefillsAtOldRateUntilChange(t *testing.T) {
	runOnEachCapture(t, func(captured capture) bool {
		return captured.Name == "spent" && captured.Rule.Algorithm == "TokenBucket"
	}, func(f upgradeFixture) {
		for _, rate := range []int64{10, 200} {
			f.restoreKeys()
			limitertest.NewResult(f.T,
				f.newLimiterWithLimit(core.TokenBucket(rate, time.Minute, 100), 30*time.Second).AllowKey("r", "k")).AssertAllowed().AssertRemaining(49)
		}
	})
}

package main

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
)

// A redisEntry describes a Redis-backed limiter to measure. The audit function that build returns
// may be nil; it returns the number of units that Redis has counted for keys.
type redisEntry struct {
	name  string
	build func(redis.UniversalClient) (decide decider, audit func(keys []string) int64)
	// mayReject is true for a leaky bucket, which rejects a key's second request in one time slot,
	// however high its limit is.
	mayReject       bool
	warmUp          time.Duration
	requiredCommand string // the entry is skipped if the server lacks this command
}

// withWarmUp returns a copy of e that receives load for duration before it is timed.
func (e redisEntry) withWarmUp(duration time.Duration) redisEntry {
	e.warmUp = duration
	return e
}

// newPeerEntries returns two entries for a peer: one on the plain client, and one on the client's
// AutoPipeline.
func newPeerEntries(name string, build func(redis.UniversalClient) decider) []redisEntry {
	return []redisEntry{
		{name: name, build: func(c redis.UniversalClient) (decider, func([]string) int64) { return build(c), nil }},
		{name: name + " on AutoPipeline", build: func(c redis.UniversalClient) (decider, func([]string) int64) {
			return build(must(c.AutoPipeline())), nil
		}},
	}
}

// selectPipelined returns only the AutoPipeline entry of a pair from newPeerEntries.
func selectPipelined(pair []redisEntry) []redisEntry { return pair[1:] }

// newRedisRateEntries returns redis_rate entries with the given burst, which refill burst units per
// hour, up to 1,000.
func newRedisRateEntries(burst int) []redisEntry {
	return newPeerEntries("redis_rate", func(c redis.UniversalClient) decider {
		lim := redis_rate.NewLimiter(c)
		limit := redis_rate.Limit{Rate: min(burst, 1000), Period: time.Hour, Burst: burst}
		return func(ctx context.Context, key string) (bool, error) {
			result, err := lim.Allow(ctx, key, limit)
			return err == nil && result.Allowed > 0, err
		}
	})
}

// newUluleEntries returns ulule/limiter entries that allow perHour requests per hour.
func newUluleEntries(perHour int) []redisEntry {
	return newPeerEntries("ulule/limiter", func(c redis.UniversalClient) decider {
		return newUluleDecider(must(ululeredis.NewStore(c)), perHour)
	})
}

var ululeEntries = newUluleEntries(highLimit)

// increxEntry is a lower bound on the cost of a fixed window: one native command and no script.
var increxEntry = redisEntry{name: "floor: bare INCREX on AutoPipeline", requiredCommand: "increx", build: func(c redis.UniversalClient) (decider, func([]string) int64) {
	pipeline := must(c.AutoPipeline())
	return func(ctx context.Context, key string) (bool, error) {
		cmd := redis.NewIntSliceCmd(ctx, "increx", key, "ubound", highLimit, "ex", 3600, "enx")
		if err := pipeline.Process(ctx, cmd); err != nil {
			return false, err
		}
		return cmd.Val()[1] == 1, nil
	}, nil
}}

func newUluleLimiter(store ulule.Store, perHour int) *ulule.Limiter {
	return ulule.New(store, ulule.Rate{Period: time.Hour, Limit: int64(perHour)})
}

func newUluleDecider(store ulule.Store, perHour int) decider {
	lim := newUluleLimiter(store, perHour)
	return func(ctx context.Context, key string) (bool, error) {
		result, err := lim.Get(ctx, key)
		return !result.Reached, err
	}
}

// sortedSetScript is the conventional sliding log: a sorted set with one unique member per request.
var sortedSetScript = redis.NewScript(`
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ARGV[1])
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
redis.call('ZADD', KEYS[1], now, ARGV[3])
redis.call('PEXPIRE', KEYS[1], ARGV[1])
return 1`)

var sortedSetPeer = selectPipelined(newPeerEntries("sorted-set script", func(c redis.UniversalClient) decider {
	var serial atomic.Int64
	return func(ctx context.Context, key string) (bool, error) {
		return sortedSetScript.Run(ctx, c, []string{key}, slidingLogLength.Milliseconds(), highLimit, strconv.FormatInt(serial.Add(1), 36)).Bool()
	}
}))[0].withWarmUp(slidingLogLength)

// wrapWithThreeCalls returns entries that check a global key, a user key and a route key in three
// sequential calls, because the peers cannot check several rules in one call.
func wrapWithThreeCalls(peers []redisEntry) (entries []redisEntry) {
	for _, peer := range peers {
		entries = append(entries, redisEntry{name: peer.name + ", three calls", build: func(c redis.UniversalClient) (decider, func([]string) int64) {
			decide, _ := peer.build(c)
			return func(ctx context.Context, user string) (allowed bool, err error) {
				for _, key := range []string{"global", user, selectRoute(user)} {
					if allowed, err = decide(ctx, key); !allowed {
						break
					}
				}
				return allowed, err
			}, nil
		}})
	}
	return entries
}

var routes = [10]string{"api:0", "api:1", "api:2", "api:3", "api:4", "api:5", "api:6", "api:7", "api:8", "api:9"}

func selectRoute(user string) string { return routes[user[len(user)-1]-'0'] }

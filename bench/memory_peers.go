package main

import (
	"context"
	"sync"
	"time"

	"github.com/go-chi/httprate"
	sethvargo "github.com/sethvargo/go-limiter"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"
)

// A memoryEntry describes an in-memory limiter to measure. Its limit is too high to be reached.
type memoryEntry struct {
	name  string
	build func() (decide decider, stop func())
}

func noOp() {}

func newSethvargoStore() (sethvargo.Store, func()) {
	store := must(memorystore.New(&memorystore.Config{Tokens: highLimit, Interval: time.Hour}))
	return store, func() { panicOnError(store.Close(context.Background())) }
}

func newThrottledLimiter() *throttled.GCRARateLimiterCtx {
	return must(throttled.NewGCRARateLimiterCtx(must(memstore.NewCtx(0)), throttled.RateQuota{MaxRate: throttled.PerSec(1), MaxBurst: highLimit}))
}

var memoryPeers = []memoryEntry{
	{"sethvargo/go-limiter", func() (decider, func()) {
		store, stop := newSethvargoStore()
		return func(ctx context.Context, key string) (bool, error) {
			_, _, _, ok, err := store.Take(ctx, key)
			return ok, err
		}, stop
	}},
	{"throttled", func() (decider, func()) {
		lim := newThrottledLimiter()
		return func(ctx context.Context, key string) (bool, error) {
			limited, _, err := lim.RateLimitCtx(ctx, key, 1)
			return !limited, err
		}, noOp
	}},
	{"ulule/limiter", func() (decider, func()) { return newUluleDecider(ululememory.NewStore(), highLimit), noOp }},
	{"httprate", func() (decider, func()) {
		// httprate has no Allow method, so this repeats the counter calls of its middleware.
		var mu sync.Mutex
		lim := httprate.NewRateLimiter(highLimit, time.Hour)
		return func(_ context.Context, key string) (bool, error) {
			mu.Lock()
			defer mu.Unlock()
			ok, _, err := lim.Status(key)
			if err != nil {
				return false, err
			}
			return ok, lim.Counter().Increment(key, time.Now().UTC().Truncate(time.Hour))
		}, noOp
	}},
	{"x/time/rate behind a map", func() (decider, func()) {
		var mu sync.Mutex
		limiters := map[string]*rate.Limiter{}
		return func(_ context.Context, key string) (bool, error) {
			mu.Lock()
			lim := limiters[key]
			if lim == nil {
				lim = rate.NewLimiter(1, highLimit)
				limiters[key] = lim
			}
			mu.Unlock()
			return lim.Allow(), nil
		}, noOp
	}},
}

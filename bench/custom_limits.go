package main

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

const customerCount = 100_000

// newCustomLimitDecider returns a decider that passes limitFor(user index) as the custom limit of
// each request. The rule's own limit is defaultLimit.
func newCustomLimitDecider(store core.Store, defaultLimit core.Limit, limitFor func(userIndex int) core.Limit) decider {
	lim := newLimiter(store, core.Rule{Name: "api", Limit: defaultLimit})
	return func(ctx context.Context, key string) (bool, error) {
		return checkDecision(lim.Take(ctx, core.Request{Checks: []core.Check{{Rule: "api", Key: key, Limit: limitFor(parseUserIndex(key))}}}))
	}
}

// A limitFactory creates limits of one algorithm, with different parameters for each customer.
type limitFactory struct {
	name     string
	limitFor func(userIndex int) core.Limit
}

var limitFactories = []limitFactory{
	{"fixed window", func(userIndex int) core.Limit { return core.FixedWindow(highLimit+int64(userIndex), time.Hour) }},
	{"token bucket", func(userIndex int) core.Limit {
		return core.TokenBucket(1000+int64(userIndex), time.Hour, 1_000_000+int64(userIndex))
	}},
}

// forEachLimitVariant calls addEntry twice for each limit factory: once with the rule's limit for
// all customers, and once with a custom limit for each customer.
func forEachLimitVariant(addEntry func(name string, build func(core.Store) decider)) {
	for _, factory := range limitFactories {
		addEntry("ours, "+factory.name+", plain", func(store core.Store) decider {
			return newCustomLimitDecider(store, factory.limitFor(customerCount/2), func(int) (none core.Limit) { return none })
		})
		addEntry("ours, "+factory.name+", custom", func(store core.Store) decider {
			return newCustomLimitDecider(store, factory.limitFor(customerCount/2), factory.limitFor)
		})
	}
}

func newCustomLimitEntries() (entries []redisEntry) {
	forEachLimitVariant(func(name string, build func(core.Store) decider) {
		entries = append(entries, newStoreEntry(name, build).withWarmUp(4*minWarmUp)) // The warm-up must use every key.
	})
	return entries
}

func benchmarkCustomLimitsInMemory() {
	var entries []memoryEntry
	forEachLimitVariant(func(name string, build func(core.Store) decider) {
		entries = append(entries, memoryEntry{name, func() (decider, func()) { return build(nil), noOp }})
	})
	benchmarkAllow(3, customerCount, entries)
}

// benchmarkPlanChange measures the slowest call from 100 ms before until 100 ms after the time at
// which the limits of 50,000 plans change.
func benchmarkPlanChange() {
	const margin = 100 * time.Millisecond
	newPlans := func(limit func(n int64) core.Limit) map[string]core.Limit {
		limits := map[string]core.Limit{}
		for n := range int64(50_000) {
			limits[fmt.Sprint("plan", n)] = limit(highLimit + n)
		}
		return limits
	}
	hourly := func(n int64) core.Limit { return core.FixedWindow(n, time.Hour) }
	newImplementation := func(name string, newRule func(changeAt time.Time) core.Rule) implementation {
		return implementation{name, func() []float64 {
			changeAt := time.Now().Add(1500 * time.Millisecond).Truncate(time.Second)
			lim := newLimiter(nil, newRule(changeAt))
			request := core.Request{Checks: []core.Check{{Rule: "api", Key: "k"}}, Plan: "plan7"}
			must(lim.Take(context.Background(), request))
			runtime.GC()
			if time.Now().After(changeAt) {
				panic("building the limiter did not finish before changeAt")
			}
			time.Sleep(time.Until(changeAt) - margin)
			var slowest time.Duration
			for start := time.Now(); start.Before(changeAt.Add(margin)); start = time.Now() {
				must(lim.Take(context.Background(), request))
				slowest = max(slowest, time.Since(start))
			}
			return []float64{toMicroseconds(slowest)}
		}}
	}
	runComparisonAtMost(3, []column{{title: "µs"}},
		newImplementation("ours, no change", func(time.Time) core.Rule {
			return core.Rule{Name: "api", Limit: highLimitWindow, Plans: newPlans(hourly)}
		}),
		newImplementation("ours, a range begins", func(changeAt time.Time) core.Rule {
			activeRange := core.Range{When: core.Between(changeAt, changeAt.Add(time.Hour)), Limit: hourly(2 * highLimit)}
			return core.Rule{Name: "api", Limit: highLimitWindow, Plans: newPlans(hourly), Schedule: []core.Range{activeRange}}
		}),
		newImplementation("ours, midnight under daily quotas", func(changeAt time.Time) core.Rule {
			zone := time.FixedZone("midnight at the change", -int(changeAt.Unix()%86400))
			daily := func(n int64) core.Limit { return core.DailyQuota(n, zone) }
			return core.Rule{Name: "api", Limit: daily(highLimit), Plans: newPlans(daily)}
		}))
}

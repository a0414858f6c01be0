package redis_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

const (
	// migratedSlotCount is the number of hash slots, starting at 0, that hold half of loadKeys.
	migratedSlotCount = 16
	lowLimit          = 3
	highLimit         = 100_000
)

// loadKeys returns keys that alternate between the first migratedSlotCount hash slots and any
// slot.
var loadKeys = sync.OnceValue(func() (keys []string) {
	for i := 0; len(keys) < 1000; i++ {
		if key := fmt.Sprint("uid:", i); redistest.KeySlot(key) < migratedSlotCount {
			keys = append(keys, key, fmt.Sprint("ip:", i))
		}
	}
	return keys
})

// newLoadRules returns every stateful rule twice: with a limit that the load reaches, and with
// one that it does not. They use FailDeny, so only Redis can admit a request.
func newLoadRules() (rules []core.Rule) {
	for _, count := range []int64{lowLimit, highLimit} {
		for _, rule := range ruletest.NewStatefulRules(count) {
			rule.Name = fmt.Sprint(rule.Name, " ", count)
			rule.OnFailure = core.FailDeny
			rules = append(rules, rule)
		}
	}
	return rules
}

// A loadGenerator runs concurrent callers on two instances. They reserve, refund and release
// under random combinations of rules, and record the usage that they were granted. The clock
// is stopped, so nothing expires and Redis must hold exactly that usage. The set of active
// keys moves through loadKeys, so new keys are created throughout a test.
type loadGenerator struct {
	t            *testing.T
	newInstance  func() limitertest.RedisLimiter
	rules        []core.Rule
	requestCount atomic.Int64
	// lastUnconfirmedRequest is the value of requestCount after the last call that Redis did not
	// confirm, or 0.
	lastUnconfirmedRequest atomic.Int64
	done                   atomic.Bool
	pause                  sync.RWMutex // read-locked by each request; lock it to pause the load
	callers                sync.WaitGroup

	mu               sync.Mutex
	expectedUsage    map[core.Check]*usageBounds
	openReservations []*core.Reservation
}

// usageBounds has the units that a key must have used, and the additional units that it may
// have used because Redis did not confirm a call.
type usageBounds struct{ confirmed, unconfirmed int64 }

// startLoad starts a loadGenerator that runs until the test ends. connect returns a client for
// each instance.
func startLoad(t *testing.T, connect func() redis.UniversalClient) *loadGenerator {
	load := &loadGenerator{t: t, rules: newLoadRules(), expectedUsage: map[core.Check]*usageBounds{}}
	options := []core.RedisOption{limitertest.LongTimeout, core.AppClock(new(limitertest.Clock).Now), core.Prefix("rate_limit:" + t.Name())}
	load.newInstance = func() limitertest.RedisLimiter {
		return limitertest.NewRedisLimiter(t, connect(), load.rules, options...)
	}
	instances := []limitertest.RedisLimiter{load.newInstance(), load.newInstance()}
	load.t.Cleanup(func() {
		load.stop()
		// Releasing the reservations stops their lease renewals.
		limitertest.RunConcurrently(len(load.openReservations), func(i int) (none core.Decision) {
			_ = load.openReservations[i].Release(context.Background())
			return none
		})
	})
	for i := range 48 {
		random := rand.New(rand.NewPCG(uint64(i), 1))
		load.callers.Go(func() {
			for !load.done.Load() {
				load.sendRequest(instances[i%2], random)
			}
		})
	}
	return load
}

func (g *loadGenerator) stop() {
	g.done.Store(true)
	g.callers.Wait()
}

// waitForRequests waits until count more requests have completed.
func (g *loadGenerator) waitForRequests(count int64) {
	g.t.Helper()
	target := g.requestCount.Load() + count
	waitUntil(g.t, "more requests have completed", func() bool { return g.requestCount.Load() >= target })
}

func (g *loadGenerator) sendRequest(limiter limitertest.RedisLimiter, random *rand.Rand) {
	const activeKeyCount = 24
	g.pause.RLock()
	defer g.pause.RUnlock()
	keys := loadKeys()
	firstActiveKey := int(g.requestCount.Load() / 100)
	var checks []core.Check
	key := keys[(firstActiveKey+random.IntN(activeKeyCount))%len(keys)]
	for _, ruleIndex := range random.Perm(len(g.rules))[:1+random.IntN(3)] {
		if random.IntN(3) > 0 {
			key = keys[(firstActiveKey+random.IntN(activeKeyCount))%len(keys)]
		}
		checks = append(checks, core.Check{Rule: g.rules[ruleIndex].Name, Key: key})
	}
	ctx := context.Background()
	reservation, err := limiter.Reserve(ctx, core.Request{Checks: checks})
	defer g.requestCount.Add(1)
	switch {
	case err != nil:
		g.t.Errorf("%v: %v", checks, err)
	case reservation.Degraded:
		g.recordUnconfirmed(checks)
	case !reservation.Allowed:
		g.recordUsage(checks, usageBounds{})
	case random.IntN(3) > 0:
		g.recordUsage(checks, usageBounds{confirmed: 1})
		g.mu.Lock()
		defer g.mu.Unlock()
		g.openReservations = append(g.openReservations, reservation)
	default:
		refundErr := reservation.Refund(ctx)
		releaseErr := reservation.Release(ctx)
		if refundErr != nil || releaseErr != nil {
			g.recordUnconfirmed(checks)
		} else {
			g.recordUsage(checks, usageBounds{})
		}
	}
}

func (g *loadGenerator) recordUnconfirmed(checks []core.Check) {
	g.lastUnconfirmedRequest.Store(g.requestCount.Load() + 1)
	g.recordUsage(checks, usageBounds{unconfirmed: 1})
}

func (g *loadGenerator) recordUsage(checks []core.Check, entry usageBounds) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, check := range checks {
		if g.expectedUsage[check] == nil {
			g.expectedUsage[check] = new(usageBounds)
		}
		g.expectedUsage[check].confirmed += entry.confirmed
		g.expectedUsage[check].unconfirmed += entry.unconfirmed
	}
}

// assertUsage stops the load, and compares the usage of each key in Redis with expectedUsage.
func (g *loadGenerator) assertUsage() {
	g.t.Helper()
	g.stop()
	observerInstance := g.newInstance()
	var mismatches []string
	deadline := time.Now().Add(3 * time.Second) // a rollback may still be in progress
	for check, bounds := range g.expectedUsage {
		var decision core.Decision
		isWithinBounds := func() bool {
			decision = observerInstance.PeekKey(check.Rule, check.Key)
			if decision.Reason == core.LockedOut { // Used is not reliable during a lockout
				return bounds.confirmed <= decision.Limit
			}
			return !decision.Degraded && bounds.confirmed <= decision.Used && decision.Used <= min(bounds.confirmed+bounds.unconfirmed, decision.Limit)
		}
		if !pollUntil(time.Until(deadline), isWithinBounds) {
			mismatches = append(mismatches, fmt.Sprintf("rule %q, key %q: expected %+v, actual %+v", check.Rule, check.Key, *bounds, decision))
		}
	}
	if len(mismatches) > 0 {
		g.t.Errorf("%d of %d usage counts are wrong, for example %s", len(mismatches), len(g.expectedUsage), mismatches[0])
	}
}

// assertExactUsage calls assertUsage, and also asserts that Redis confirmed every call.
func (g *loadGenerator) assertExactUsage() {
	g.t.Helper()
	g.assertUsage()
	if g.lastUnconfirmedRequest.Load() > 0 {
		g.t.Error("a decision was degraded, or a refund or release failed")
	}
}

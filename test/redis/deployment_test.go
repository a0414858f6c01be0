package redis_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

const (
	defaultTimeout = 250 * time.Millisecond // the default of core.Timeout
	// writeBackTimeout is the time after an outage within which all write-backs must reach Redis.
	writeBackTimeout = 2 * time.Second
)

var outageFaults = []redistest.Fault{redistest.Frozen, redistest.RefusingConnections, redistest.DroppingReplies}

// A deployment is a set of application instances in a synctest bubble, each with default
// settings and its own client. They reach a real server through one redistest.Link, whose
// faults take no real time.
type deployment struct {
	*testing.T
	*redistest.Link
	addr      string
	rules     []core.Rule
	instances []limitertest.RedisLimiter
}

// runDeployment empties server, and runs test as a subtest with a deployment that has no
// instances yet.
func runDeployment(t *testing.T, server *redistest.Server, name string, test func(d *deployment)) {
	t.Run(name, func(t *testing.T) {
		assert.NoError(t, server.Do("flushall").Err())
		synctest.Test(t, func(t *testing.T) {
			d := &deployment{T: t, Link: new(redistest.Link), addr: server.Addr}
			// This runs after the clients are closed, so that their remaining timers fire.
			t.Cleanup(func() { time.Sleep(time.Minute) })
			test(d)
			d.SetFault(redistest.Healthy)
			time.Sleep(writeBackTimeout)
		})
	})
}

// runOnEachFault calls runDeployment for each of outageFaults. test must start the fault
// itself.
func runOnEachFault(t *testing.T, test func(d *deployment, fault redistest.Fault)) {
	server := redistest.Start(t)
	for _, fault := range outageFaults {
		runDeployment(t, server, fault.String(), func(d *deployment) { test(d, fault) })
	}
}

// startInstances sets the rules, adds count instances, and returns the first instance.
func (d *deployment) startInstances(count int, rules ...core.Rule) limitertest.RedisLimiter {
	d.rules = rules
	for range count {
		d.instances = append(d.instances, d.newInstance(d.Link))
	}
	return d.instances[0]
}

func (d *deployment) newInstance(link *redistest.Link, options ...core.RedisOption) limitertest.RedisLimiter {
	// The pool is large enough that no call waits for a connection. That wait uses timers that
	// go-redis shares between bubbles.
	client := redis.NewClient(&redis.Options{Addr: d.addr, Dialer: link.Dial, PoolSize: 1000})
	return limitertest.NewRedisLimiter(d.T, redistest.CloseOnCleanup(d.T, client), d.rules, append(options, core.AppClock(time.Now))...)
}

// newObserverInstance returns a new instance, with no cached state, that is not affected by faults.
func (d *deployment) newObserverInstance() limitertest.RedisLimiter {
	return d.newInstance(new(redistest.Link))
}

func (d *deployment) advanceTo(elapsed time.Duration) {
	time.Sleep(time.Until(storetest.Epoch.Add(elapsed)))
}

// runOutage runs work under fault. The fault ends after duration or when work returns,
// whichever is later.
func (d *deployment) runOutage(fault redistest.Fault, duration time.Duration, work func()) {
	end := time.Now().Add(duration)
	d.SetFault(fault)
	work()
	time.Sleep(time.Until(end))
	d.SetFault(redistest.Healthy)
}

// triggerOutageDetection sends requests until the circuit breaker of limiter opens. The
// requests that follow immediately are not sent, so Redis cannot have counted them.
func (d *deployment) triggerOutageDetection(limiter limitertest.RedisLimiter, rule string) {
	d.Helper()
	for range 10 {
		limiter.PeekKey(rule, "canary")
		if limiter.Stats().OpenBreakers > 0 {
			return
		}
	}
	d.Fatal("the circuit breaker did not open within 10 requests")
}

// sendAtRate calls request perSecond times a second for duration, each time in a new
// goroutine, and returns when all calls have returned.
func sendAtRate(perSecond int, duration time.Duration, request func(i int)) {
	var requests sync.WaitGroup
	interval := time.Second / time.Duration(perSecond)
	for i := range int(duration / interval) {
		requests.Go(func() { request(i) })
		time.Sleep(interval)
	}
	requests.Wait()
}

// distributeRequests returns the instance for each of count requests, in shuffled rounds. In
// each round, every eighth instance receives skew requests, and the others receive one.
func (d *deployment) distributeRequests(count, skew int) (targets []limitertest.RedisLimiter) {
	var round []limitertest.RedisLimiter
	for i, limiter := range d.instances {
		round = append(round, limiter)
		if i%8 == 0 {
			round = append(round, slices.Repeat([]limitertest.RedisLimiter{limiter}, skew-1)...)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for len(targets) < count {
		random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
		targets = append(targets, round...)
	}
	return targets[:count]
}

// warmUp distributes count requests for the key "k" evenly over the instances, and asserts
// that they are allowed.
func (d *deployment) warmUp(rule string, count int) {
	d.Helper()
	for _, limiter := range d.distributeRequests(count, 1) {
		limitertest.NewResult(d.T, limiter.AllowKey(rule, "k")).AssertAllowed()
	}
}

// assertIdle asserts that the library has no goroutine in the bubble, and does not use the
// link for one minute. Stacks with a frame of this package belong to the test.
func (d *deployment) assertIdle() {
	d.Helper()
	synctest.Wait()
	stacks := make([]byte, 8<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if strings.Contains(stack, "synctest bubble") && strings.Contains(stack, "/ratelimit/") && !strings.Contains(stack, "/test/redis_test.") {
			d.Errorf("leaked goroutine:\n%s", stack)
		}
	}
	before := d.AttemptCount()
	time.Sleep(time.Minute)
	assert.Equal(d.T, "dials and commands in an idle minute", d.AttemptCount()-before, 0)
}

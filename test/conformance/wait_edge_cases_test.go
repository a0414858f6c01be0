package conformance_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

func TestWait_QueuesBehindRequestUnderTwoLeakyBuckets(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "r", Limit: core.LeakyBucket(1, time.Second, 2)}, core.Rule{Name: "site", Limit: newLeakyPacer(100, time.Second)})
		twoBucketRequest := core.Request{Checks: limitertest.NewRequestFor("site", "r").Checks, Pace: true}
		oneBucketRequest := core.Request{Checks: limitertest.NewRequestFor("r").Checks, Pace: true}
		f.TakeRequest(twoBucketRequest).AssertAllowed()
		second := f.StartRequest(twoBucketRequest)
		third := f.StartRequest(oneBucketRequest)
		f.StartRequest(oneBucketRequest).AssertEndsAt(0).AssertExceeded()
		second.AssertEndsAt(time.Second).AssertAllowed()
		third.AssertEndsAt(2 * time.Second).AssertAllowed()
	})
}

func TestWait_NewRequestWakesQueueAfterRemoteReset(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.WindowAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(1, time.Minute))
		f.TakeCost(1).AssertAllowed()
		head := f.StartWaiter(time.Hour)
		f.AssertNoError(f.NewPeer(newLimit(1, time.Minute)).Reset(f.Context(), "r", "k"))
		f.AdvanceTo(time.Second)
		defer f.StartWaiter(time.Hour).CancelRequest()
		head.AssertEndsAt(time.Second).AssertAllowed()
	})
}

func TestOnWait_SlowCallbackDelaysNoOtherWaiter(t *testing.T) {
	limitertest.RunAlgorithms(t, waitAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseLimit(newLimit(1, time.Second))
		f.TakeCost(1).AssertAllowed()
		request := withOneHourWait(limitertest.NewRequestFor("r"))
		request.OnWait = func() { time.Sleep(time.Minute) }
		slow := f.StartRequest(request)
		next := f.StartWaiter(time.Hour)
		<-next.Done
		assert.Between(f.T, "admission time of the second waiter", next.EndedAt, time.Second, 2*time.Second)
		slow.AssertEndsAt(time.Minute).AssertAllowed()
	})
}

func TestOnWait_PanicRemovesWaiter(t *testing.T) {
	limitertest.RunAlgorithms(t, waitAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.Configure(core.Config{MaxWaiters: 1, Rules: []core.Rule{{Name: "r", Limit: newLimit(1, time.Second)}}})
		f.TakeCost(1).AssertAllowed()
		request := withOneHourWait(limitertest.NewRequestFor("r"))
		request.OnWait = func() { panic("on wait") }
		func() {
			defer func() { assert.Equal(f.T, "panic", recover(), any("on wait")) }()
			f.TakeRequest(request)
		}()
		f.StartWaiter(time.Hour).AssertEndsAt(time.Second).AssertAllowed()
	})
}

func TestWait_RandomCancellationsLeakNothing(t *testing.T) {
	const maxWaiters = 8
	limitertest.RunAlgorithms(t, waitAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		rules := []core.Rule{
			{Name: "r", Limit: newLimit(5, time.Second)},
			{Name: "site", Limit: newLeakyPacer(20, time.Second)},
			{Name: "concurrent", Limit: core.InFlight(2)},
		}
		f.Configure(core.Config{MaxWaiters: maxWaiters, Rules: rules})
		random := rand.New(rand.NewPCG(1, 2))
		randomDuration := func(duration time.Duration) time.Duration { return time.Duration(random.Int64N(int64(duration))) }
		var callers sync.WaitGroup
		for range 150 {
			request := withOneHourWait(limitertest.NewRequestFor("r", "site", "concurrent"))
			request.Checks = request.Checks[:1+random.IntN(3)]
			request.Checks[0].Key = fmt.Sprint(random.IntN(3))
			request.Checks[0].Cost = 1 + random.Int64N(2)
			ctx, cancel := context.WithCancel(f.Context())
			time.AfterFunc(randomDuration(2*time.Second), cancel)
			callers.Go(func() {
				reservation, err := f.Reserve(ctx, request)
				if err != nil {
					assert.ErrorIs(f.T, err, context.Canceled)
					return
				}
				time.Sleep(150 * time.Millisecond)
				assert.ErrorIs(f.T, reservation.Release(ctx), nil)
			})
			time.Sleep(randomDuration(4) * 10 * time.Millisecond)
		}
		callers.Wait()
		f.AdvanceTo(time.Minute)

		f.PeekRule("concurrent").AssertRemaining(2)
		f.UseLimit(newLimit(1, time.Second))
		f.TakeCost(1).AssertAllowed()
		var waiters []*limitertest.PendingRequest
		for range maxWaiters {
			waiters = append(waiters, f.StartWaiter(time.Hour))
		}
		f.StartWaiter(time.Hour).AssertEndsAt(time.Minute).AssertExceeded()
		for i, waiter := range waiters {
			waiter.AssertEndsAt(time.Minute + time.Duration(i+1)*time.Second).AssertAllowed()
		}
	})
}

// disconnectHook is a redis.Hook that fails every command with io.EOF.
type disconnectHook struct{}

func (disconnectHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (disconnectHook) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(context.Context, redis.Cmder) error { return io.EOF }
}

func (disconnectHook) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(_ context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			cmd.SetErr(io.EOF)
		}
		return io.EOF
	}
}

func TestWait_FollowsFailurePolicyInOutage(t *testing.T) {
	policies := map[string]core.FailurePolicy{"local": core.FailLocal, "allow": core.FailAllow, "deny": core.FailDeny}
	limitertest.RunCases(t, crossWithVariants(waitAlgorithms, policies), func(f *limitertest.Fixture, testCase algorithmVariant[core.FailurePolicy]) {
		if f.Backend.Client == nil {
			return
		}
		f.Configure(core.Config{
			Store: core.NewRedisStore(f.Backend.Client, core.AppClock(time.Now), core.Instances(1)),
			Rules: []core.Rule{{Name: "r", Limit: testCase.newLimit(1, time.Second), OnFailure: testCase.variant}},
		})
		f.TakeCost(1).AssertAllowed()
		waiters := []*limitertest.PendingRequest{f.StartWaiter(time.Minute), f.StartWaiter(time.Minute)}
		reservesSlots := f.PeekRule("r").Used > 1
		f.Backend.Client.AddHook(disconnectHook{})
		waiters = append(waiters, f.StartWaiter(time.Minute), f.StartWaiter(time.Minute))
		for i, waiter := range waiters {
			<-waiter.Done
			f.AssertNoError(waiter.Err)
			slotTime := time.Duration(i+1) * time.Second
			grantedByRedis := reservesSlots && i < 2
			assert.Equal(f.T, "allowed", waiter.Decision.Allowed, testCase.variant != core.FailDeny || grantedByRedis)
			if testCase.variant == core.FailLocal {
				assert.Between(f.T, "admission time", waiter.EndedAt, slotTime, slotTime+100*time.Millisecond)
			} else {
				assert.Between(f.T, "end time", waiter.EndedAt, 0, slotTime)
			}
		}
		f.AdvanceTo(time.Hour) // until the store has stopped retrying its write-backs
	})
}

package property_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

// drawBatchStep adds a step whose settlements and requests reach Redis in one batch. The model
// and the memory store execute them in sequence, settlements first. The scenario must have no
// lockouts or waits, because those need additional round trips.
func (s *scenario) drawBatchStep(t *rapid.T) {
	var settlements []settlement
	for range drawOne(t, "settlements", 0, 0, 1, 4) {
		if call := s.drawEarlierCall(t, (*scenarioCall).hasOpenCharges); call != nil {
			settled := s.drawSettlement(t, call)
			s.model.settleCall(call.modelCall, settled.cost, settled.covers)
			settlements = append(settlements, settled)
		}
	}
	// If every request has one check and each key has one limit, the script call has many keys but
	// no multi-rule request, which is a separate path in the script.
	var calls []*scenarioCall
	isMultiRule := drawOne(t, "multi-rule", true, false)
	for range rapid.IntRange(1, 8).Draw(t, "requests") {
		request := s.drawCall(t).requestSpec
		if !isMultiRule {
			request.checks = request.checks[:1]
			if slices.ContainsFunc(calls, func(call *scenarioCall) bool { return call.checks[0].hasSameKey(request.checks[0]) }) {
				continue
			}
		}
		request.pace = len(request.checks) == 1 && !s.model.hasActiveLeases() && drawRarely(t, "pace")
		for range drawOne(t, "repeats", 1, 2, 6) {
			call := s.newCall(methodReserve, request)
			s.model.startCall(call.modelCall)
			calls = append(calls, call)
		}
	}
	settlementIndex := rapid.IntRange(0, len(calls)).Draw(t, "requests before the settlements")
	s.addStep(func(r *replay) {
		r.runInOneBatch(calls[:settlementIndex], settlements, calls[settlementIndex:])
	}, "batch of settlements %v and calls %v", settlements, calls)
}

// runInOneBatch blocks the store's connections, queues the calls in before, the settlements
// and the calls in after, and then lets one connection send them all. On the memory store, it
// executes them in sequence.
func (r *replay) runInOneBatch(before []*scenarioCall, settlements []settlement, after []*scenarioCall) {
	if r.client == nil {
		for _, settled := range settlements {
			r.settleCall(settled)
		}
		for _, call := range slices.Concat(before, after) {
			r.submitCall(call)
		}
		return
	}
	r.recordError(r.limiter.SetRules(append(r.coreRules(), core.Rule{Name: "plug", Limit: core.FixedWindow(ruletest.MaxCount, time.Second)})))
	sendFiller := func() { _, _ = r.limiter.Allow(context.Background(), "plug", "x") }
	sendFiller()
	// Let a cluster client load its slot map before the barrier blocks commands.
	synctest.Wait()
	barrier := &commandBarrier{release: make(chan struct{})}
	defer close(barrier.release)
	var roundTrips atomic.Int64
	r.limiter.Observe(core.Observer{StoreCall: func(int, time.Duration, error) { roundTrips.Add(1) }})
	r.addHook(beforeSendHook(barrier.wait))
	// Send filler requests until one stays in the queue, which means that no connection is free.
	for sent := int64(0); barrier.blockedCount.Load() == sent; sent++ {
		go sendFiller()
		synctest.Wait()
	}

	for _, call := range before {
		r.submitCall(call)
	}
	errs := make(chan error, len(settlements))
	for _, settled := range settlements {
		r.oracle.recordSettlement(settled)
		reservation := r.calls[settled.call.modelCall].actual.reservation
		go func() { errs <- settled.apply(reservation) }()
		synctest.Wait()
	}
	for _, call := range after {
		r.submitCall(call)
	}
	barrier.isOpen.Store(true)
	barrier.release <- struct{}{} // one connection becomes free and sends the whole queue
	for range settlements {
		r.recordError(<-errs)
	}
	synctest.Wait()
	if roundTrips.Load() != 2 {
		r.recordError(fmt.Errorf("round trips: actual %d, expected 2 (the blocked call and one batch)", roundTrips.Load()))
	}
}

// addHook adds hook to the client, or for a cluster to the master that has the scenario's
// keys.
func (r *replay) addHook(hook redis.Hook) {
	cluster, ok := r.client.(*redis.ClusterClient)
	if !ok {
		r.client.AddHook(hook)
		return
	}
	master, err := cluster.MasterForKey(context.Background(), "x")
	r.recordError(err)
	if err == nil {
		master.AddHook(hook)
	}
}

// A commandBarrier blocks a client's commands until isOpen is set. A command that is already
// blocked continues when it receives from release.
type commandBarrier struct {
	release      chan struct{}
	blockedCount atomic.Int64
	isOpen       atomic.Bool
}

func (b *commandBarrier) wait() {
	if !b.isOpen.Load() {
		b.blockedCount.Add(1)
		<-b.release
	}
}

// A beforeSendHook is a redis.Hook that runs before each command or pipeline.
type beforeSendHook func()

func (beforeSendHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (run beforeSendHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		run()
		return next(ctx, cmd)
	}
}

func (run beforeSendHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		run()
		return next(ctx, cmds)
	}
}

package property_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

// A storeProvider calls use with an empty store and its client, which is nil for the memory
// store. It must be called inside a synctest bubble.
type storeProvider func(use func(core.Store, redis.UniversalClient)) error

func newStoreProvider(environment storetest.Environment) storeProvider {
	return func(use func(core.Store, redis.UniversalClient)) error {
		return environment.WithBackend(func(backend storetest.Backend) {
			if backend.Client == nil {
				use(backend.NewStore(), nil)
			} else {
				use(backend.NewStore(), backend.Client)
			}
		})
	}
}

// A replay runs the steps of a scenario on a real limiter, and compares the results with those
// of the model.
type replay struct {
	client  redis.UniversalClient
	limiter *core.Limiter
	rules   map[string]ruleSpec
	// keepsRejectionCache lets the Redis store repeat cached rejections, whose other fields may be
	// stale. Only Allowed is compared in that case.
	keepsRejectionCache bool
	calls               map[*modelCall]*replayCall
	pending             []*replayCall // in order of arrival
	oracle              oracle
	trace               strings.Builder
	err                 error // the first difference
}

// A replayCall is a scenarioCall with its actual result.
type replayCall struct {
	*scenarioCall
	actual             callResult
	rules              map[string]ruleSpec // the rules at startedAt
	startedAt, endedAt time.Time
	cancel             context.CancelFunc
	done               chan struct{}
}

func (c *replayCall) hasEnded() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// runReplay calls run with a new limiter in a synctest bubble. If the replay records an error,
// the test fails with the trace of the steps.
func (p storeProvider) runReplay(t *rapid.T, rules map[string]ruleSpec, run func(*replay)) {
	r := &replay{rules: rules, calls: map[*modelCall]*replayCall{}}
	rapid.SyncTest(t, func(*rapid.T) {
		r.recordError(p(func(store core.Store, client redis.UniversalClient) {
			r.client = client
			r.limiter, r.err = core.New(core.Config{Store: store, Rules: r.coreRules(), Logger: slog.New(slog.DiscardHandler)})
			if r.err == nil {
				run(r)
				r.cleanUp()
			}
		}))
	})
	if r.err != nil {
		t.Fatalf("scenario:\n%s%v", &r.trace, r.err)
	}
}

// replay runs the scenario on a store from provider, and stops at the first difference from
// the model.
func (s *scenario) replay(t *rapid.T, provider storeProvider, keepsRejectionCache bool) {
	provider.runReplay(t, s.initialRules, func(r *replay) {
		r.keepsRejectionCache = keepsRejectionCache
		for i := 0; i < len(s.steps) && r.err == nil; i++ {
			step := s.steps[i]
			r.logStep("%s", step.description)
			step.run(r)
			time.Sleep(time.Until(step.endsAt))
			r.compareCalls(r.collectEndedCalls(), step.returnedCalls)
		}
	})
}

func (r *replay) logStep(format string, args ...any) {
	fmt.Fprintf(&r.trace, "at %v: %s\n", time.Since(storetest.Epoch), fmt.Sprintf(format, args...))
}

// recordError keeps the first error that is not nil.
func (r *replay) recordError(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *replay) coreRules() (rules []core.Rule) {
	for _, rule := range r.rules {
		rules = append(rules, rule.toCore())
	}
	return rules
}

func (r *replay) setRules(rules map[string]ruleSpec) {
	r.rules = rules
	r.recordError(r.limiter.SetRules(r.coreRules()))
}

// startCall submits call. Unless keepsRejectionCache is set, it first clears the Redis store's
// rejection cache by calling SetRules.
func (r *replay) startCall(call *scenarioCall) {
	if !r.keepsRejectionCache && r.client != nil {
		r.setRules(r.rules)
	}
	r.submitCall(call)
}

// submitCall invokes call in a new goroutine, and returns once the call has returned or is
// waiting.
func (r *replay) submitCall(call *scenarioCall) {
	ctx, cancel := context.WithCancel(context.Background())
	replayed := &replayCall{scenarioCall: call, rules: r.rules, startedAt: time.Now(), cancel: cancel, done: make(chan struct{})}
	r.calls[call.modelCall] = replayed
	r.pending = append(r.pending, replayed)
	go func() {
		defer close(replayed.done)
		replayed.actual = call.method.invoke(ctx, r.limiter, call.toCore())
		replayed.endedAt = time.Now()
	}()
	synctest.Wait()
}

// collectEndedCalls returns the calls that have ended since it was last called, and passes
// them to the oracle.
func (r *replay) collectEndedCalls() []*replayCall {
	synctest.Wait()
	ended := slices.DeleteFunc(slices.Clone(r.pending), func(call *replayCall) bool { return !call.hasEnded() })
	r.pending = slices.DeleteFunc(r.pending, (*replayCall).hasEnded)
	slices.SortStableFunc(ended, func(a, b *replayCall) int { return a.endedAt.Compare(b.endedAt) })
	for _, call := range ended {
		r.recordError(r.oracle.observeCall(call, r.rules))
	}
	return ended
}

// compareCalls checks that exactly the expected calls have ended, each at the time and with
// the result that the model predicted.
func (r *replay) compareCalls(ended []*replayCall, expected []*modelCall) {
	for _, call := range expected {
		if replayed := r.calls[call]; !slices.Contains(ended, replayed) {
			r.recordError(fmt.Errorf("%v did not return, expected decision %+v and error %w", replayed.scenarioCall, call.decision, call.err))
		}
	}
	for _, call := range ended {
		switch {
		case !slices.Contains(expected, call.modelCall) || !call.endedAt.Equal(call.returnedAt):
			r.recordError(fmt.Errorf("%v returned %+v at %v, expected %+v at %v", call.scenarioCall,
				call.actual.decision, call.endedAt, call.decision, call.returnedAt))
		case !errors.Is(call.actual.err, call.err):
			r.recordError(fmt.Errorf("%v: actual error %w, expected %w", call.scenarioCall, call.actual.err, call.err))
		case call.err == nil:
			for i := 0; i < len(call.actual.results) && !r.keepsRejectionCache; i++ {
				r.compareDecisions(call, call.actual.results[i], call.results[i])
			}
			r.compareDecisions(call, call.actual.decision, call.decision)
		}
	}
}

func (r *replay) compareDecisions(call *replayCall, actual, expected core.Decision) {
	if actual.Allowed != expected.Allowed || actual != expected && !r.keepsRejectionCache {
		r.recordError(fmt.Errorf("%v:\n  actual %+v\nexpected %+v", call.scenarioCall, actual, expected))
	}
}

func (r *replay) compareUsage(check checkSpec, expected int64) {
	actual, err := r.limiter.Usage(context.Background(), check.ruleName, check.key)
	r.recordError(err)
	if actual != expected {
		r.recordError(fmt.Errorf("usage: actual %d, expected %d", actual, expected))
	}
}

func (r *replay) resetKey(check checkSpec) {
	r.oracle.recordReset(check, r.pending)
	r.recordError(r.limiter.Reset(context.Background(), check.ruleName, check.key))
}

func (r *replay) settleCall(settled settlement) {
	r.oracle.recordSettlement(settled)
	r.recordError(settled.apply(r.calls[settled.call.modelCall].actual.reservation))
}

func (s settlement) apply(reservation *core.Reservation) error {
	if !s.isCancel {
		return reservation.Settle(context.Background(), s.cost, s.rules...)
	}
	return reservation.Cancel(context.Background(), requestSpec{checks: s.keptChecks}.toCore().Checks...)
}

func (r *replay) releaseCall(call *scenarioCall) {
	r.oracle.recordRelease(call)
	r.recordError(r.calls[call.modelCall].actual.reservation.Release(context.Background()))
}

// cleanUp cancels and releases every call, so that no waiter or lease renewal remains in the
// bubble.
func (r *replay) cleanUp() {
	for _, call := range r.pending {
		call.cancel()
	}
	for _, call := range r.calls {
		call.cancel()
		<-call.done
		if call.actual.reservation != nil {
			r.releaseCall(call.scenarioCall)
		}
	}
}

package property_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

// meterRule names a rule whose limit is never reached, so its usage counts the requests that
// were charged.
const meterRule = "meter"

// A waiterGroup is a scenario in which many requests wait at the same time. The order of two
// requests that wake together is unspecified, so the results are checked against invariants
// and not against the model.
type waiterGroup struct {
	*scenario
	requestSpecs []requestSpec
	replaySteps  []func(*replay)
	// hasNoCancellations disables cancellation. A canceled call's time slot can be reassigned to a
	// new call, which changes the order of admission.
	hasNoCancellations bool
}

func TestWaiters_SatisfyInvariants(t *testing.T) {
	checkOnEachStore(t, 2, func(t *rapid.T, provider storeProvider) {
		group := drawWaiterGroup(t)
		provider.runReplay(t, group.model.rules, func(r *replay) {
			r.logStep("rules %v", r.rules)
			for _, run := range group.replaySteps {
				run(r)
				r.collectEndedCalls()
			}
			group.drainWaiters(r)
			for i := 0; i < len(group.calls) && r.err == nil; i++ {
				r.recordError(group.checkCall(r, i))
			}
			group.checkFinalUsage(r)
		})
	})
}

func drawWaiterGroup(t *rapid.T) *waiterGroup {
	features := scenarioFeatures{
		algorithms: []algorithmKind{leakyBucket, inFlight, tokenBucket, slidingLog, fixedWindow, slidingWindow, leakyBucket},
		counts:     []int64{3, 2, 10, 5}, periods: []time.Duration{time.Second, 300 * time.Millisecond, 4 * time.Second},
	}
	group := &waiterGroup{
		scenario:           newScenario(t, features, drawOne(t, "rules", 2, 1, 3)),
		hasNoCancellations: drawOne(t, "no cancellations", true, false),
	}
	meter := limitSpec{algorithm: drawOne(t, "meter", fixedWindow, slidingLog, slidingWindow), count: ruletest.MaxCount, period: ruletest.MaxPeriod}
	group.model.setRule(ruleSpec{name: meterRule, algorithm: meter.algorithm, limits: planLimits{"": meter}})
	for range drawOne(t, "kinds", 1, 2, 4) {
		request := requestSpec{maxWait: drawOne(t, "wait", 10*time.Second, time.Second, 0), pace: true}
		for range drawOne(t, "checks", 1, 2, 3) {
			check := group.drawKey(t)
			check.cost = drawOne[int64](t, "cost", 1, 1, 2)
			if drawRarely(t, "custom") {
				check.customLimit = group.drawLimit(t, group.model.rules[check.ruleName].algorithm)
			}
			request.checks = append(request.checks, check)
		}
		if drawOne(t, "metered", true, false) {
			request.checks = append(request.checks, checkSpec{ruleName: meterRule, key: "x", cost: 1})
		}
		group.requestSpecs = append(group.requestSpecs, request)
	}
	group.drawSleep(t)
	for range 40 {
		drawOne(t, "action", group.drawArrivals, group.drawSleep, group.drawArrivals, group.drawCompletion)(t)
	}
	return group
}

func (g *waiterGroup) addReplayStep(description string, run func(*replay)) {
	g.replaySteps = append(g.replaySteps, func(r *replay) {
		r.logStep("%s", description)
		run(r)
	})
}

func (g *waiterGroup) drawArrivals(t *rapid.T) {
	request := drawOne(t, "kind", g.requestSpecs...)
	for range drawOne(t, "repeats", 1, 2, 5) {
		call := g.newCall(methodReserve, request)
		g.addReplayStep(call.String(), func(r *replay) { r.submitCall(call) })
	}
}

func (g *waiterGroup) drawSleep(t *rapid.T) {
	duration := drawOne(t, "sleep", 100*time.Millisecond, time.Microsecond, 333*time.Millisecond, time.Second)
	g.addReplayStep(fmt.Sprint("sleep ", duration), func(*replay) { time.Sleep(duration) })
}

// drawCompletion draws a step that releases an earlier call, or cancels it if it is still
// waiting.
func (g *waiterGroup) drawCompletion(t *rapid.T) {
	if call := g.drawEarlierCall(t, func(*scenarioCall) bool { return true }); call != nil {
		g.addReplayStep(fmt.Sprintf("release or cancel #%d", call.number), func(r *replay) {
			if replayed := r.calls[call.modelCall]; replayed.hasEnded() && replayed.actual.err == nil {
				r.releaseCall(call)
			} else if !g.hasNoCancellations {
				replayed.cancel()
			}
		})
	}
}

// drainWaiters releases the calls that have returned, once a second, until no call is waiting.
func (g *waiterGroup) drainWaiters(r *replay) {
	for deadline := time.Now().Add(time.Hour); r.err == nil; time.Sleep(time.Second) {
		r.collectEndedCalls()
		waitingCount := len(r.pending)
		for _, call := range g.calls {
			if replayed := r.calls[call.modelCall]; !slices.Contains(r.pending, replayed) && replayed.actual.err == nil {
				r.releaseCall(call)
			}
		}
		if waitingCount == 0 {
			return
		}
		if time.Now().After(deadline) {
			r.recordError(errors.New("some requests did not return within an hour"))
		}
	}
}

// checkCall checks that the call at index reported its wait correctly and waited no longer
// than MaxWait. If all calls are identical, have one limit and are never canceled, it also
// checks that they were admitted in order of arrival.
func (g *waiterGroup) checkCall(r *replay, index int) error {
	call := r.calls[g.calls[index].modelCall]
	switch waited := call.endedAt.Sub(call.startedAt); {
	case !g.hasNoCancellations && errors.Is(call.actual.err, context.Canceled):
		return nil
	case call.actual.err != nil:
		return call.actual.err
	case waited != call.actual.decision.Waited || call.maxWait > 0 && waited > call.maxWait:
		return fmt.Errorf("%v returned %+v after %v, expected that duration to equal Waited and not to exceed MaxWait",
			call.scenarioCall, call.actual.decision, waited)
	}
	limited := slices.DeleteFunc(call.mergedChecks(), func(check checkSpec) bool { return check.ruleName == meterRule })
	if !g.hasNoCancellations || !call.actual.decision.Allowed || len(limited) > 1 || len(g.requestSpecs) > 1 {
		return nil
	}
	for _, earlier := range g.calls[:index] {
		if earlierCall := r.calls[earlier.modelCall]; earlierCall.actual.decision.Allowed && earlierCall.endedAt.After(call.endedAt) {
			return fmt.Errorf("%v was admitted before #%d, which arrived earlier", call.scenarioCall, earlierCall.number)
		}
	}
	return nil
}

// checkFinalUsage checks that only allowed calls were charged, and that no lease remains.
func (g *waiterGroup) checkFinalUsage(r *replay) {
	var allowedCount int64
	for _, call := range r.calls {
		if call.actual.decision.Allowed && call.checks[len(call.checks)-1].ruleName == meterRule {
			allowedCount++
		}
	}
	r.compareUsage(checkSpec{ruleName: meterRule, key: "x"}, allowedCount)
	for name, rule := range r.rules {
		if rule.algorithm == inFlight {
			r.compareUsage(checkSpec{ruleName: name, key: "x"}, 0)
			r.compareUsage(checkSpec{ruleName: name, key: "y"}, 0)
		}
	}
}

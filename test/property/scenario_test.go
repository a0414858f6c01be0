package property_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

// A scenario is a random sequence of steps. Each step is applied to the model as it is drawn,
// so later draws can depend on the model's state, and is recorded for replay on a store.
type scenario struct {
	scenarioFeatures
	model        *referenceModel
	ruleNames    []string
	initialRules map[string]ruleSpec
	steps        []scenarioStep
	calls        []*scenarioCall
	lastDecision core.Decision
}

// A scenarioStep is one action, with the model's prediction of its outcome.
type scenarioStep struct {
	description   string
	run           func(*replay)
	endsAt        time.Time    // the model's time after the step
	returnedCalls []*modelCall // the calls that must return by endsAt
}

// A scenarioCall is a modelCall with the method that makes it and its number in the trace.
type scenarioCall struct {
	*modelCall
	number int
	method apiMethod
}

func newScenario(t *rapid.T, features scenarioFeatures, ruleCount int) *scenario {
	s := &scenario{scenarioFeatures: features, ruleNames: []string{"a", "b", "c"}[:ruleCount], model: newReferenceModel(storetest.Epoch)}
	for _, name := range s.ruleNames {
		s.model.setRule(s.drawRule(t, name, s.drawAlgorithm(t), storetest.Epoch))
	}
	s.initialRules = maps.Clone(s.model.rules)
	s.addStep(func(*replay) {}, "rules %v", s.model.rules)
	return s
}

func drawScenario(t *rapid.T, features scenarioFeatures) *scenario {
	s := newScenario(t, features, drawOne(t, "rules", 1, 2, 3))
	s.drawSteps(t, drawOne(t, "steps", 5, 20, 40, 40, 60))
	return s
}

// drawSteps draws stepCount steps from actions and from the default actions. Repeating an
// action makes it more likely.
func (s *scenario) drawSteps(t *rapid.T, stepCount int, actions ...func(*rapid.T)) {
	actions = append(actions,
		s.drawRequestStep, s.drawSleepStep, s.drawRequestStep, s.drawRequestStep, s.drawRequestStep,
		s.drawSleepStep, s.drawSettleStep, s.drawSettleStep, s.drawReleaseStep, s.drawPeekStep,
	)
	if s.hasWaits {
		actions = append(actions, s.drawCancelStep)
	}
	if s.hasLimitChanges {
		actions = append(actions, s.drawRuleChangeStep)
	}
	actions = append(actions, s.drawAdminStep)
	for range stepCount {
		if !s.model.isUnpredictable {
			actions[rapid.IntRange(0, len(actions)-1).Draw(t, "action")](t)
		}
	}
}

// addStep records a step that has been applied to the model, unless the model has become
// unpredictable. run performs the step on a real limiter, and format describes it in the
// trace.
func (s *scenario) addStep(run func(*replay), format string, args ...any) {
	s.model.advanceTime(0)
	if s.model.isUnpredictable {
		return
	}
	s.steps = append(s.steps, scenarioStep{fmt.Sprintf(format, args...), run, s.model.now, s.model.returnedCalls})
	for _, call := range s.model.returnedCalls {
		s.lastDecision = call.decision
	}
	s.model.returnedCalls = nil
}

func (s *scenario) drawRuleChangeStep(t *rapid.T) {
	rule := s.model.rules[drawOne(t, "rule", s.ruleNames...)]
	if drawRarely(t, "new algorithm") {
		rule.algorithm = s.drawAlgorithm(t)
	}
	s.model.setRule(s.drawRule(t, rule.name, rule.algorithm, s.model.now))
	rules := maps.Clone(s.model.rules)
	s.addStep(func(r *replay) { r.setRules(rules) }, "change %v", rules[rule.name])
}

// drawSleepStep draws a sleep, often one that ends at or just before the last decision's
// RetryAfter or ResetAfter.
func (s *scenario) drawSleepStep(t *rapid.T) {
	period := s.model.rules[drawOne(t, "rule", s.ruleNames...)].limits[drawOne(t, "plan", "", "", "pro")].period
	duration := drawOne(t, "sleep", period/7, period/100, s.lastDecision.RetryAfter, s.lastDecision.RetryAfter-time.Microsecond, time.Microsecond,
		period/2, s.lastDecision.ResetAfter, s.lastDecision.ResetAfter-time.Microsecond, period, time.Second, 11*time.Hour)
	duration = min(max(duration, 0), ruletest.MaxPeriod).Truncate(time.Microsecond)
	if s.model.hasActiveLeases() {
		duration = min(duration, 11*time.Second) // longer than a lease, but short enough to need few renewals
	}
	s.addSleep(duration)
}

func (s *scenario) addSleep(duration time.Duration) {
	s.model.advanceTime(duration)
	s.addStep(func(*replay) {}, "sleep %v", duration)
}

// drawKey draws a rule and a key. In a cluster, the two keys are in different hash slots of
// one master.
func (s *scenario) drawKey(t *rapid.T) checkSpec {
	return checkSpec{ruleName: drawOne(t, "rule", s.ruleNames...), key: drawOne(t, "key", "x", "x", "x", "y")}
}

// drawCheck draws a check whose cost is likely to be near a boundary of its limit. If isSimple
// is set, the check has no plan or custom limit.
func (s *scenario) drawCheck(t *rapid.T, plan string, isSimple bool) checkSpec {
	check := s.drawKey(t)
	rule := s.model.rules[check.ruleName]
	switch {
	case isSimple || !s.hasLimitChanges || !drawRarely(t, "overrides limit"):
	case drawOne(t, "custom", true, false):
		check.customLimit = s.drawOverride(t, rule.algorithm)
	default:
		check.plan = drawOne(t, "plan", "pro", "gold")
	}
	capacity := rule.limitFor(requestSpec{checks: []checkSpec{check}, plan: plan}.mergedChecks()[0], s.model.now).capacity()
	check.cost = drawOne(t, "cost", 1, 1, capacity/3+1, 2, capacity/2+1, capacity, 0, capacity+1)
	return check
}

// drawCall draws a method, and a request that the method can express.
func (s *scenario) drawCall(t *rapid.T) *scenarioCall {
	method := drawOne(t, "method", methodReserve, methodReserveInto, methodAllow, methodReserve, methodTake, methodTakeWithResults, methodWait)
	if method == methodWait && !s.hasWaits {
		method = methodAllow
	}
	var request requestSpec
	isSimple := method == methodAllow || method == methodWait
	checkCount := 1
	if !isSimple {
		request.plan = drawOne(t, "plan", "", "", "pro", "", "gold")
		checkCount = drawOne(t, "checks", 1, 1, 2, 3)
	}
	hasInFlightRule := false
	for range checkCount {
		check := s.drawCheck(t, request.plan, isSimple)
		request.checks = append(request.checks, check)
		hasInFlightRule = hasInFlightRule || s.model.rules[check.ruleName].algorithm == inFlight
	}
	if hasInFlightRule && !drawRarely(t, "keep method") {
		method = methodReserve
	}
	switch {
	case method == methodWait:
		request.maxWait = math.MaxInt64
	case !s.hasWaits || isSimple:
	case hasInFlightRule || s.model.hasActiveLeases():
		request.maxWait = drawOne(t, "wait", 0, 120*time.Millisecond, 2*time.Second)
	default:
		request.maxWait = drawOne(t, "wait", 0, 0, time.Hour, time.Second, 2*time.Millisecond, ruletest.MaxPeriod)
		request.pace = drawOne(t, "pace", false, true)
	}
	return s.newCall(method, request)
}

func (s *scenario) newCall(method apiMethod, request requestSpec) *scenarioCall {
	call := &scenarioCall{
		&modelCall{requestSpec: request, isReservation: method.isReservation(), isPeek: method == methodPeek},
		len(s.calls), method,
	}
	s.calls = append(s.calls, call)
	return call
}

func (c *scenarioCall) String() string {
	return fmt.Sprintf("#%d %s %v", c.number, c.method, c.requestSpec)
}

func (s *scenario) addCall(call *scenarioCall) {
	s.model.startCall(call.modelCall)
	s.addStep(func(r *replay) { r.startCall(call) }, "%v", call)
}

func (s *scenario) drawRequestStep(t *rapid.T) { s.addCall(s.drawCall(t)) }

func (s *scenario) drawPeekStep(t *rapid.T) {
	check := s.drawKey(t)
	if drawRarely(t, "usage") {
		expected := s.model.readUsage(check.ruleName, check.key)
		s.addStep(func(r *replay) { r.compareUsage(check, expected) }, "usage %s %s", check.ruleName, check.key)
		return
	}
	check.cost = 1
	s.addCall(s.newCall(methodPeek, requestSpec{checks: []checkSpec{check}, plan: drawOne(t, "plan", "", "pro")}))
}

// drawAdminStep draws a Block or a Reset.
func (s *scenario) drawAdminStep(t *rapid.T) {
	check := s.drawKey(t)
	if s.hasBlocks && drawOne(t, "block", false, true) {
		duration := drawOne(t, "length", time.Millisecond, time.Second, time.Minute, ruletest.MaxPeriod)
		s.model.blockKey(check.ruleName, check.key, duration)
		s.addStep(func(r *replay) {
			r.recordError(r.limiter.Block(context.Background(), check.ruleName, check.key, duration))
		}, "block %s %s for %v", check.ruleName, check.key, duration)
	} else if s.model.records[recordID{ruleName: check.ruleName, key: check.key, algorithm: inFlight}].used() == 0 {
		// A key with leases is never reset, because on Redis the next renewal restores them.
		s.model.resetKey(check.ruleName, check.key)
		s.addStep(func(r *replay) { r.resetKey(check) }, "reset %s %s", check.ruleName, check.key)
	}
}

// drawEarlierCall draws an earlier call for which matches is true, with a bias toward recent
// calls. It returns nil if there is none.
func (s *scenario) drawEarlierCall(t *rapid.T, matches func(*scenarioCall) bool) *scenarioCall {
	calls := slices.DeleteFunc(slices.Clone(s.calls), func(call *scenarioCall) bool { return !matches(call) })
	if len(calls) == 0 {
		return nil
	}
	return calls[len(calls)-1-rapid.IntRange(0, len(calls)-1).Draw(t, "age")]
}

func (c *scenarioCall) hasOpenCharges() bool { return c.isReservation && len(c.charges) > 0 }

// A settlement is a call to Settle for rules (all rules if nil), or a call to Cancel that
// keeps keptChecks.
type settlement struct {
	call       *scenarioCall
	cost       int64
	rules      []string
	isCancel   bool
	keptChecks []checkSpec
}

func (s settlement) covers(check checkSpec) bool {
	return (s.rules == nil || slices.Contains(s.rules, check.ruleName)) && !slices.ContainsFunc(s.keptChecks, check.hasSameKey)
}

func (s settlement) String() string {
	if s.isCancel {
		return fmt.Sprintf("cancel #%d except %v", s.call.number, s.keptChecks)
	}
	return fmt.Sprintf("settle #%d at %d %v", s.call.number, s.cost, s.rules)
}

func (s *scenario) drawSettlement(t *rapid.T, call *scenarioCall) settlement {
	chargedCost := call.checks[0].cost
	isPartial := drawRarely(t, "partial")
	if drawRarely(t, "cancel") {
		if isPartial {
			return settlement{call: call, isCancel: true, keptChecks: []checkSpec{s.drawKey(t)}}
		}
		return settlement{call: call, isCancel: true}
	}
	settled := settlement{call: call, cost: drawOne(t, "final cost", 0, 0, chargedCost/2, chargedCost+1, 3*chargedCost, math.MaxInt64)}
	if isPartial {
		settled.rules = []string{drawOne(t, "rule", s.ruleNames...)}
	}
	return settled
}

func (s *scenario) drawSettleStep(t *rapid.T) {
	if call := s.drawEarlierCall(t, (*scenarioCall).hasOpenCharges); call != nil {
		s.addSettlement(s.drawSettlement(t, call))
	}
}

func (s *scenario) addSettlement(settled settlement) {
	s.model.settleCall(settled.call.modelCall, settled.cost, settled.covers)
	s.addStep(func(r *replay) { r.settleCall(settled) }, "%v", settled)
}

func (s *scenario) drawCancelStep(t *rapid.T) {
	if call := s.drawEarlierCall(t, func(call *scenarioCall) bool { return slices.Contains(s.model.waitingCalls, call.modelCall) }); call != nil {
		s.model.cancelCall(call.modelCall)
		s.addStep(func(r *replay) { r.calls[call.modelCall].cancel() }, "cancel the context of #%d", call.number)
	}
}

func (s *scenario) drawReleaseStep(t *rapid.T) {
	if call := s.drawEarlierCall(t, (*scenarioCall).hasOpenCharges); call != nil {
		s.model.releaseCall(call.modelCall)
		s.addStep(func(r *replay) { r.releaseCall(call) }, "release #%d", call.number)
	}
}

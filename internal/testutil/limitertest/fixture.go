// Package limitertest wraps a [core.Limiter] for tests.
//
// A [Fixture] is for tests that run on every store, under the fake clock of testing/synctest.
// A [RedisLimiter] is for tests that supply their own Redis client.
package limitertest

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

// A Fixture is one application instance under test. Its Limiter is nil until Configure,
// UseRules or UseLimit is called. Methods that take no rule or key use the rule "r" and the
// key "k". Methods that return no error stop the test if the limiter returns one.
type Fixture struct {
	*testing.T
	*core.Limiter
	Backend storetest.Backend
	plan    string
}

// RunOnEachStore runs test on every store, each time in a synctest bubble with an empty backend.
func RunOnEachStore(t *testing.T, test func(f *Fixture)) {
	storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) { test(&Fixture{T: t, Backend: backend}) })
}

// RunCases is like RunOnEachStore, with a subtest for each of cases.
func RunCases[C any](t *testing.T, cases map[string]C, test func(f *Fixture, testCase C)) {
	storetest.RunOnEachEnvironment(t, func(t *testing.T, environment storetest.Environment) {
		for name, testCase := range cases {
			t.Run(name, func(t *testing.T) {
				environment.Run(t, func(t *testing.T, backend storetest.Backend) {
					test(&Fixture{T: t, Backend: backend}, testCase)
				})
			})
		}
	})
}

// RunAlgorithms is like RunOnEachStore, with a subtest for each of algorithms.
func RunAlgorithms(t *testing.T, algorithms []ruletest.Algorithm, test func(f *Fixture, newLimit ruletest.LimitFactory)) {
	cases := map[string]ruletest.LimitFactory{}
	for _, algorithm := range algorithms {
		cases[algorithm.Name] = algorithm.NewLimit
	}
	RunCases(t, cases, test)
}

// AssertNoError stops the test if err is not nil.
func (f *Fixture) AssertNoError(err error) {
	f.Helper()
	assert.NoError(f.T, err)
}

// Configure replaces the limiter with a new one. config.Store defaults to a new store on
// f.Backend, and config.Logger to a logger that discards its output.
func (f *Fixture) Configure(config core.Config) {
	f.Helper()
	if config.Store == nil {
		config.Store = f.Backend.NewStore()
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	var err error
	f.Limiter, err = core.New(config)
	f.AssertNoError(err)
}

// UseRules creates the limiter with rules, or calls SetRules if the limiter exists.
func (f *Fixture) UseRules(rules ...core.Rule) {
	f.Helper()
	if f.Limiter == nil {
		f.Configure(core.Config{Rules: rules})
	} else {
		f.AssertNoError(f.SetRules(rules))
	}
}

// UseLimit calls UseRules with one rule, "r", that has the given limit.
func (f *Fixture) UseLimit(limit core.Limit) {
	f.Helper()
	f.UseRules(core.Rule{Name: "r", Limit: limit})
}

// NewPeer returns another instance on the same backend, whose rule "r" has the given limit.
func (f *Fixture) NewPeer(limit core.Limit) *Fixture {
	peer := &Fixture{T: f.T, Backend: f.Backend}
	peer.UseLimit(limit)
	return peer
}

// WithPlan returns a fixture on the same limiter whose NewRequest and PeekRule use plan.
func (f *Fixture) WithPlan(plan string) *Fixture {
	return &Fixture{T: f.T, Limiter: f.Limiter, Backend: f.Backend, plan: plan}
}

// AdvanceTo advances the fake clock to elapsed after the start of the test.
func (f *Fixture) AdvanceTo(elapsed time.Duration) { f.SleepUntil(storetest.Epoch.Add(elapsed)) }

// SleepUntil advances the fake clock to target, and waits until all other goroutines block.
func (f *Fixture) SleepUntil(target time.Time) { synctest.Sleep(time.Until(target)) }

// NewRequest returns a request with the given cost. A cost of 0 makes the check Free.
func (f *Fixture) NewRequest(cost int64) core.Request {
	return core.Request{Checks: []core.Check{{Rule: "r", Key: "k", Cost: cost, Free: cost == 0}}, Plan: f.plan}
}

// NewRequestFor returns a request for one unit under each of rules, all for the key "k".
func NewRequestFor(rules ...string) (request core.Request) {
	for _, rule := range rules {
		request.Checks = append(request.Checks, core.Check{Rule: rule, Key: "k"})
	}
	return request
}

// NewResult wraps decision for assertions.
func (f *Fixture) NewResult(decision core.Decision) Result { return NewResult(f.T, decision) }

// TakeRequest calls Take.
func (f *Fixture) TakeRequest(request core.Request) Result {
	f.Helper()
	decision, err := f.Take(f.Context(), request)
	f.AssertNoError(err)
	return f.NewResult(decision)
}

// TakeCost calls Take with NewRequest(cost).
func (f *Fixture) TakeCost(cost int64) Result {
	f.Helper()
	return f.TakeRequest(f.NewRequest(cost))
}

// PeekRule calls PeekPlan, which reads the key's state under rule and charges nothing.
func (f *Fixture) PeekRule(rule string) Result {
	f.Helper()
	decision, err := f.PeekPlan(f.Context(), rule, "k", f.plan)
	f.AssertNoError(err)
	return f.NewResult(decision)
}

// ReserveAllowed calls Reserve, and asserts that request is allowed.
func (f *Fixture) ReserveAllowed(request core.Request) *core.Reservation {
	f.Helper()
	reservation, err := f.Reserve(f.Context(), request)
	f.AssertNoError(err)
	f.NewResult(reservation.Decision).AssertAllowed()
	return reservation
}

// ReserveAndRelease calls Reserve and then Release. Unlike TakeRequest, it also works for
// in-flight rules.
func (f *Fixture) ReserveAndRelease(request core.Request) Result {
	f.Helper()
	reservation, err := f.Reserve(f.Context(), request)
	f.AssertNoError(err)
	f.AssertNoError(reservation.Release(f.Context()))
	return f.NewResult(reservation.Decision)
}

// BlockKey calls Block.
func (f *Fixture) BlockKey(duration time.Duration) {
	f.Helper()
	f.AssertNoError(f.Block(f.Context(), "r", "k", duration))
}

// AssertAllowedCount sends requestCount requests of one unit in sequence, and asserts that
// exactly expected of them are allowed.
func (f *Fixture) AssertAllowedCount(requestCount, expected int) {
	f.Helper()
	allowedCount := 0
	for range requestCount {
		if f.TakeCost(1).Allowed {
			allowedCount++
		}
	}
	assert.Equal(f.T, "allowed requests", allowedCount, expected)
}

// AssertWaitRejected takes the results of Wait or WaitN, and asserts that err is
// [core.ErrRefused] and that the decision names the rule "r".
func (f *Fixture) AssertWaitRejected(decision core.Decision, err error) Result {
	f.Helper()
	assert.ErrorIs(f.T, err, core.ErrRefused)
	return f.NewResult(decision).AssertRule("r")
}

package conformance_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
)

// recordDecisions observes the limiter's decisions. drainEvents returns those since its last
// call, as a comma-separated list of "rule: reason".
func recordDecisions(f *limitertest.Fixture) (drainEvents func() string) {
	var events []string
	f.Observe(core.Observer{Decision: func(decision core.Decision) {
		name := decision.Rule
		if decision.Shadow {
			name += " (shadow)"
		}
		events = append(events, fmt.Sprintf("%s: %v", name, decision.Reason))
	}})
	return func() string {
		defer func() { events = nil }()
		return strings.Join(events, ", ")
	}
}

func TestShadow_ReportsWithoutRejecting(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		var log bytes.Buffer
		f.Configure(core.Config{
			Rules:  []core.Rule{{Name: "r", Limit: newLimit(2, time.Minute), Shadow: true}},
			Logger: slog.New(slog.NewTextHandler(&log, nil)),
		})
		drainEvents := recordDecisions(f)
		f.AssertAllowedCount(5, 5)
		assert.Equal(f.T, "shadow rejections", strings.Count(drainEvents(), "r (shadow): limit exceeded"), 3)
		assert.Equal(f.T, "log lines", strings.Count(log.String(), "would have rejected"), 1)
		f.TakeCost(99).AssertAllowed().AssertLimit(core.NoLimit)
	})
}

func TestShadow_LeavesDecisionToEnforcedRule(t *testing.T) {
	limitertest.RunAlgorithms(t, ruletest.BurstAlgorithms, func(f *limitertest.Fixture, newLimit ruletest.LimitFactory) {
		f.UseRules(core.Rule{Name: "trial", Limit: newLimit(2, time.Minute), Shadow: true, Lockout: time.Hour},
			core.Rule{Name: "r", Limit: newLimit(4, time.Minute)})
		request := limitertest.NewRequestFor("trial", "r")
		request.Results = make([]core.Decision, 2)
		for i := range int64(4) {
			f.TakeRequest(request).AssertAllowed().AssertRule("r").AssertRemaining(3 - i)
			assert.Equal(f.T, "Allowed of the shadow rule", request.Results[0].Allowed, i < 2)
		}
		f.TakeRequest(request).AssertExceeded().AssertRule("r")
	})
}

func TestShadow_DelaysNothing(t *testing.T) {
	limitertest.RunCases(t, onePerSecondLimits, func(f *limitertest.Fixture, limit core.Limit) {
		f.UseRules(core.Rule{Name: "r", Limit: limit, Shadow: true})
		for range 3 {
			f.StartWaiter(time.Minute).AssertEndsAt(0).AssertAllowed()
		}
	})
}

func TestObserver_IsNotifiedOncePerRule(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		f.UseRules(core.Rule{Name: "r", Limit: core.FixedWindow(1, time.Second), Lockout: time.Hour},
			core.Rule{Name: "site", Limit: core.SlidingLog(9, time.Second)})
		var roundTrips atomic.Int64
		f.Observe(core.Observer{StoreCall: func(int, time.Duration, error) { roundTrips.Add(1) }})
		drainEvents := recordDecisions(f)

		f.TakeRequest(limitertest.NewRequestFor("r", "site"))
		assert.Equal(f.T, "events of an allowed request", drainEvents(), "r: allowed, site: allowed")
		assert.Equal(f.T, "Redis was called", roundTrips.Load() > 0, f.Backend.Client != nil)
		f.PeekRule("r")
		assert.Equal(f.T, "events of a peek", drainEvents(), "")
		f.StartWaiter(time.Second).AssertEndsAt(time.Second)
		assert.Equal(f.T, "events of a request that waited", drainEvents(), "r: allowed")
		f.TakeRequest(limitertest.NewRequestFor("r", "site"))
		assert.Equal(f.T, "events of a rejected request", drainEvents(), "r: locked out")
	})
}

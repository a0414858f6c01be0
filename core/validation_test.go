package core_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/limitertest"
	"github.com/ratelimit/ratelimit/internal/testutil/ruletest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

// listInvalidFields returns "rule.field" for every RuleError in err.
func listInvalidFields(err error) (fields []string) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			fields = append(fields, listInvalidFields(err)...)
		}
	} else if ruleError, ok := errors.AsType[*core.RuleError](err); ok {
		fields = append(fields, ruleError.Rule+"."+ruleError.Field)
	}
	return fields
}

func TestNew_ReportsAllValidationErrors(t *testing.T) {
	validLimit := core.FixedWindow(1, time.Second)
	now := time.Now()
	longName := strings.Repeat("x", 65)
	_, err := core.New(core.Config{MaxWaiters: -1, Store: core.NewMemoryStore(core.MaxKeys(0)), Rules: []core.Rule{
		{Name: "fine", Limit: validLimit},
		{Name: "FINE", Limit: validLimit},
		{},
		{Name: longName, Limit: validLimit},
		{Name: "a\nb", Limit: validLimit},
		{Name: "numbers", Limit: core.TokenBucket(-1, 0, -1)},
		{Name: "plans", Limit: validLimit, Plans: map[string]core.Limit{"": validLimit, "other": core.SlidingLog(1, time.Second), "unset": {}}},
		{Name: "ranges", Limit: validLimit, Schedule: []core.Range{
			{When: core.Between(now, now), Limit: core.FixedWindow(-1, time.Second)},
			{When: core.EveryDay("9am", "17:00", time.UTC), Limit: validLimit},
			{When: core.EveryDay("09:00", "17:00", nil), Limit: validLimit},
			{When: core.EveryDay("09:00", "09:00", time.UTC), Limit: validLimit},
			{},
		}},
		{Name: "policies", Limit: validLimit, Lockout: -time.Second, OnFailure: 9},
	}})
	expected := []string{
		"FINE.Name", ".Name", ".Limit", longName + ".Name", "a\nb.Name", "numbers.Limit", "numbers.Limit", "numbers.Limit",
		`plans.Plans["other"]`, `plans.Plans["unset"]`, `plans.Plans[""]`,
		"ranges.Schedule[0].Limit", "ranges.Schedule[0].When", "ranges.Schedule[1].When", "ranges.Schedule[2].When",
		"ranges.Schedule[3].When", "ranges.Schedule[4].When", "ranges.Schedule[4]", "policies.Lockout", "policies.OnFailure",
	}
	if actual := listInvalidFields(err); !slices.Equal(actual, expected) {
		t.Fatalf("actual %q\nexpected %q", actual, expected)
	}
	for _, text := range []string{"MaxWaiters", "MaxKeys", `rule "numbers": Limit: TokenBucket(-1, 0s, -1)`, "Rules[2]: Name"} {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q is missing from:\n%v", text, err)
		}
	}
}

func TestNew_RejectsOutOfRangeLimits(t *testing.T) {
	for limit, expected := range map[core.Limit]string{
		core.FixedWindow(ruletest.MaxCount+1, time.Second): "count",
		core.InFlight(-1): "count",
		core.SlidingWindow(1, time.Millisecond-storetest.Tick):     "period",
		core.SlidingLog(1, ruletest.MaxPeriod+storetest.Tick):      "period",
		core.FixedWindow(1, time.Second/3):                         "whole microseconds",
		core.TokenBucket(1, time.Second, ruletest.MaxCount+1):      "burst",
		core.LeakyBucket(1, time.Second, -1):                       "queue",
		core.TokenBucket(1, ruletest.MaxPeriod, 50):                "50 years",
		core.LeakyBucket(1, ruletest.MaxPeriod, ruletest.MaxCount): "50 years",
		core.DailyQuota(1, nil):                                    "time zone",
	} {
		_, err := core.New(core.Config{Rules: []core.Rule{{Name: "r", Limit: limit}}})
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%v: actual %v, expected an error about %q", limit, err, expected)
		}
	}
}

func TestSetRules_FailureKeepsRulesAndNotifiesObserver(t *testing.T) {
	f := &limitertest.Fixture{T: t}
	rule := core.Rule{Name: "r", Limit: core.FixedWindow(3, time.Hour)}
	f.Configure(core.Config{Store: core.NewMemoryStore(), Rules: []core.Rule{rule}})
	var observedErrors []error
	f.Observe(core.Observer{Reload: func(err error) { observedErrors = append(observedErrors, err) }})
	f.AssertNoError(f.Require("r"))
	assert.ErrorIs(t, f.Require("typo"), core.ErrUnknownRule)

	failures := []error{
		f.SetRules(nil),
		f.SetRules([]core.Rule{{Name: "r", Limit: core.Unlimited()}, {Name: "unset"}}),
		f.SetRules([]core.Rule{{Name: "renamed", Limit: rule.Limit}}),
		f.LoadRules(func() ([]core.Rule, error) { return nil, errors.New("no such file") }),
	}
	assert.Equal(t, "a reload succeeded", slices.Contains(failures, nil), false)
	f.TakeCost(1).AssertAllowed().AssertLimit(3)
	f.UseRules(rule)
	assert.Equal(t, "the observer received each result", slices.Equal(observedErrors, append(failures, nil)), true)
}

func TestNew_CopiesRules(t *testing.T) {
	limitertest.RunOnEachStore(t, func(f *limitertest.Fixture) {
		plans := map[string]core.Limit{"pro": core.DailyQuota(5, time.UTC)}
		f.UseRules(core.Rule{Name: "r", Limit: core.DailyQuota(1, time.UTC), Plans: plans})
		plans["pro"] = core.Unlimited()
		f.AdvanceTo(48 * time.Hour) // the limit is resolved again on a new day
		f.WithPlan("pro").TakeCost(1).AssertLimit(5)
	})
}

func TestTake_InvalidRequestChargesNothing(t *testing.T) {
	type requestCase struct {
		request  core.Request
		expected error
	}
	validChecks := limitertest.NewRequestFor("r").Checks
	limitertest.RunCases(t, map[string]requestCase{
		"no checks":       {core.Request{}, core.ErrInvalidRequest},
		"too many checks": {core.Request{Checks: slices.Repeat(validChecks, core.MaxChecks+1)}, core.ErrInvalidRequest},
		"negative wait":   {core.Request{Checks: validChecks, MaxWait: -1}, core.ErrInvalidRequest},
		"negative cost":   {core.Request{Checks: []core.Check{validChecks[0], {Rule: "r", Cost: -1}}}, core.ErrInvalidRequest},
		"wrong results":   {core.Request{Checks: validChecks, Results: make([]core.Decision, 2)}, core.ErrInvalidRequest},
		"unknown rule":    {limitertest.NewRequestFor("r", "typo"), core.ErrUnknownRule},
	}, func(f *limitertest.Fixture, testCase requestCase) {
		f.UseLimit(core.FixedWindow(1, time.Second))
		decision, err := f.Take(context.Background(), testCase.request)
		assert.ErrorIs(f.T, err, testCase.expected)
		assert.Equal(f.T, "decision", decision, core.Decision{})
		f.TakeCost(1).AssertAllowed()
	})
}

func TestNewRedisStore_ReportsAllValidationErrors(t *testing.T) {
	var client *redis.Client
	_, err := core.New(core.Config{Store: core.NewRedisStore(client, core.Prefix("{"), core.Timeout(0), core.Instances(0))})
	for _, expected := range []string{"client is nil", "Prefix", "Timeout", "Instances"} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("actual %v, expected it to mention %q", err, expected)
		}
	}
}

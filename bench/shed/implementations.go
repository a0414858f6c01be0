package main

import (
	"context"
	"regexp"
	"slices"
	"sync/atomic"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"

	"github.com/ratelimit/ratelimit/shed"
)

// An admitFunc returns nil to reject a request, or a function to call when the admitted request
// ends.
type admitFunc func(route string) (done func())

// An implementation is a limiter with its default settings. Only the static limiter uses
// staticLimit.
type implementation struct {
	name  string
	build func(staticLimit int) admitFunc
}

const shedName = "shed"

var unlimited = implementation{"No limiter", func(int) admitFunc { return func(string) func() { return func() {} } }}

// selectImplementations returns the implementations whose names match the -only flag.
func selectImplementations() []implementation {
	pattern := must(regexp.Compile(*implementationPattern))
	return slices.DeleteFunc([]implementation{
		{shedName, newShed},
		{"failsafe-go", newFailsafe},
		{"Gradient2", func(int) admitFunc { return newNetflix(limit.NewDefaultGradient2Limit("", nil, nil)) }},
		{"Vegas", func(int) admitFunc { return newNetflix(limit.NewDefaultVegasLimit("", nil, nil)) }},
		{"Best static limit", newStatic},
		unlimited,
	}, func(impl implementation) bool { return !pattern.MatchString(impl.name) })
}

func newShed(int) admitFunc {
	s := shed.New(shed.Config{})
	return func(route string) func() {
		ticket, ok := s.Admit(shed.Normal)
		if !ok {
			return nil
		}
		return func() { ticket.Done(route) }
	}
}

func newFailsafe(int) admitFunc {
	l := adaptivelimiter.NewWithDefaults[any]()
	return func(string) func() {
		permit, ok := l.TryAcquirePermit()
		if !ok {
			return nil
		}
		return permit.Record
	}
}

// newNetflix returns a go-concurrency-limits limiter for algorithm, with the sample window settings
// of limiter.NewDefaultLimiterWithDefaults.
func newNetflix(algorithm core.Limit) admitFunc {
	l := must(limiter.NewDefaultLimiter(algorithm, 1e9, 1e9, 1e5, 100,
		strategy.NewSimpleStrategy(algorithm.EstimatedLimit()), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance))
	return func(string) func() {
		listener, ok := l.Acquire(context.Background())
		if !ok {
			return nil
		}
		return listener.OnSuccess
	}
}

func newStatic(staticLimit int) admitFunc {
	var inFlightCount atomic.Int64
	release := func() { inFlightCount.Add(-1) }
	return func(string) func() {
		if inFlightCount.Add(1) > int64(staticLimit) {
			release()
			return nil
		}
		return release
	}
}

package gate

import (
	"slices"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/requestkey"
)

// readRequest returns one check for each rule binding, or no checks if the request is
// skipped. It uses the capacity of checks, which must be empty.
//
// Every callback that reads the request runs here, before requestState.begin copies
// the request, so the handler sees their changes. On return, source.Request is the
// request as the callbacks left it.
func (g *Gate[C]) readRequest(checks []core.Check, adapter Adapter[C], source *requestkey.Source[C], buffers *requestBuffers) []core.Check {
	var recorder *formRecorder
	if g.hasRequestCallbacks {
		recorder = startFormRecorder(source.Request)
	}
	if !g.shouldSkip(source) {
		checks = g.buildChecks(checks, adapter, source, buffers)
	}
	if g.hasRequestCallbacks {
		source.Request = adapter.Request(source.CallbackArg)
	}
	if recorder != nil {
		recorder.restoreBody(source.Request)
	}
	return checks
}

func (g *Gate[C]) shouldSkip(source *requestkey.Source[C]) bool {
	for _, skipFunc := range g.skipFuncs {
		if skipFunc(source.CallbackArg) {
			return true
		}
	}
	return len(g.skipNetworks) > 0 && g.skipNetworks.Contains(g.keyBuilder.ClientAddr(source))
}

func (g *Gate[C]) buildChecks(checks []core.Check, adapter Adapter[C], source *requestkey.Source[C], buffers *requestBuffers) []core.Check {
	checks = slices.Grow(checks, len(g.bindings))[:len(g.bindings)]
	for i := range g.bindings {
		binding := &g.bindings[i]
		if binding.strategy.NeedsRoute() {
			source.Router = adapter
		}
		check := &checks[i]
		check.Rule = binding.rule
		check.Key = g.keyBuilder.Build(&binding.strategy, source, &buffers.formatter.Arena)
		check.Cost = 1
	}
	for _, option := range g.costOptions {
		cost := option.getValue(source.CallbackArg)
		for _, i := range option.bindingIndexes {
			checks[i].Cost = cost
			checks[i].Free = cost == 0
		}
	}
	for _, option := range g.planOptions {
		plan := option.getValue(source.CallbackArg)
		for _, i := range option.bindingIndexes {
			checks[i].Plan = plan
		}
	}
	for _, option := range g.limitOptions {
		limit := option.getValue(source.CallbackArg)
		for _, i := range option.bindingIndexes {
			checks[i].Limit = limit
		}
	}
	return checks
}

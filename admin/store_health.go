package admin

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// storeHealth describes the limiter's store. Calls, FailedCalls, MeanLatency and
// DegradedDecisions cover the last activity.Window. The fields that end in Total cover
// the limiter's lifetime.
type storeHealth struct {
	Kind           string `json:"kind"` // "memory" or "redis"
	Healthy        bool   `json:"healthy"`
	MemoryKeys     int64  `json:"memory_keys"`
	EvictionsTotal int64  `json:"evictions_total"`

	FailingServers         int       `json:"failing_servers"`
	Calls                  int64     `json:"calls"`
	FailedCalls            int64     `json:"failed_calls"`
	MeanLatency            seconds   `json:"mean_call_seconds"`
	DegradedDecisions      int64     `json:"degraded_decisions"`
	PendingWriteBacks      int64     `json:"pending_write_backs"`
	DroppedWriteBacksTotal int64     `json:"dropped_write_backs_total"`
	LastError              string    `json:"last_error,omitempty"`
	LastErrorTime          time.Time `json:"last_error_time,omitzero"`
}

func (h *handler) getStoreHealth(ctx context.Context, rules []core.Rule, degradedCount int64) storeHealth {
	isReachable := h.probeStore(ctx, rules)
	stats := h.limiter.Stats()
	calls := h.tracker.StoreCalls()
	health := storeHealth{
		Kind:                   "memory",
		Healthy:                isReachable && stats.OpenBreakers == 0,
		MemoryKeys:             stats.MemoryKeys,
		EvictionsTotal:         stats.Evictions,
		FailingServers:         stats.OpenBreakers,
		Calls:                  calls.Count.Total(),
		FailedCalls:            calls.Failed.Total(),
		MeanLatency:            toSeconds(calls.MeanLatency),
		DegradedDecisions:      degradedCount,
		PendingWriteBacks:      stats.PendingWriteBacks,
		DroppedWriteBacksTotal: stats.DroppedWriteBacks,
	}
	// The limiter does not expose its store, but only Redis makes round trips or fails.
	if calls.HasAny || !health.Healthy {
		health.Kind = "redis"
	}
	if calls.LastError != nil {
		health.LastError = calls.LastError.Error()
		health.LastErrorTime = calls.LastErrorAt.UTC()
	}
	return health
}

// probeStore queries the store, so that its health is known even without traffic. It
// uses the first rule that is not unlimited, or the first rule if all are unlimited.
func (h *handler) probeStore(ctx context.Context, rules []core.Rule) (isReachable bool) {
	index := max(slices.IndexFunc(rules, func(rule core.Rule) bool { return rule.Limit != core.Unlimited() }), 0)
	// Peek reports a store failure through Degraded. An error has another cause.
	decision, _ := h.limiter.Peek(ctx, rules[index].Name, probeKey)
	return !decision.Degraded
}

package core

import (
	"context"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/ruleset"
)

// Block rejects the key's requests under the rule as [Blocked], on every instance and on every
// plan. The block lasts for d, which must be from 1 ms to 366 days, or until [Limiter.Reset]. Block
// never shortens an existing block, and the key keeps its usage.
func (l *Limiter) Block(ctx context.Context, rule, key string, d time.Duration) error {
	r := l.findRule(rule)
	if r == nil {
		return newUnknownRuleError(rule)
	}
	if !ruleset.IsValidPeriod(d) {
		return fmt.Errorf("%w: the block duration %v is not from 1ms to 366 days", ErrInvalidRequest, d)
	}
	var defaultLimit algorithm.Limit
	r.ResolveLimit(&defaultLimit, new(ruleset.LimitSpec), "", l.clock.CalendarNow())

	// A block is stored in the key's record, which every request reads anyway. It is written to the
	// record of every algorithm, so that it still applies if the rule's algorithm changes.
	tasks := []operation.Task{r.BlockMarker.NewTask(operation.OpBlock)}
	for _, a := range algorithm.All {
		limit := a.PlaceholderLimit()
		if a == defaultLimit.Algorithm && defaultLimit.Capacity > 0 {
			limit = defaultLimit // so that the key's usage is not migrated to the placeholder's rate
		}
		tasks = append(tasks, r.Counter(a).NewTask(operation.OpBlock, key, limit, 0))
	}
	for i := range tasks {
		tasks[i].BlockDuration = micros.FromDuration(d)
	}
	defer r.BlockMarker.Invalidate()
	return l.adjust(ctx, tasks)
}

// Reset deletes the key's usage under the rule, and ends its lockout or block. Other instances may
// continue to reject the key for up to 100 ms.
func (l *Limiter) Reset(ctx context.Context, rule, key string) error {
	r := l.findRule(rule)
	if r == nil {
		return newUnknownRuleError(rule)
	}
	var counters []*operation.Counter
	for _, a := range algorithm.All {
		counters = append(counters, r.Counter(a), r.Counter(a).Provisional)
	}
	counters = append(counters, r.Lockouts)

	tasks := make([]operation.Task, len(counters))
	for i, counter := range counters {
		tasks[i] = counter.NewTask(operation.OpReset, key, algorithm.Unlimited.PlaceholderLimit(), 0)
		l.waiters.DropUnassignedSlots(tasks[i].ID)
	}
	return l.adjust(ctx, tasks)
}

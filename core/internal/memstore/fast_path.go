package memstore

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// tryConsumeInPlace is the fast path for the most common task: an OpConsume on an unexpired key
// that was last charged under the same rate and has no record extension. It reports whether t was
// such a task. If not, it has changed nothing. entry is the key's, or nil, and shard is locked.
func tryConsumeInPlace(shard *shard, entry *tableSlot, t *operation.Task, now micros.Time) bool {
	if entry == nil || entry.Expires() <= now || !t.AddsUsage() || !t.IsPending() || !t.Limit.IsActiveAt(now) {
		return false
	}
	var history *algorithm.History
	if entry.HasAttachment() {
		attachment := shard.Attachment(entry)
		if attachment.extension != nil {
			return false
		}
		history = &attachment.history
	}
	state, hasSameRate := t.Limit.AdvanceState(entry.Value.Expand(entry.Expires()), history, now)
	if !hasSameRate {
		return false
	}

	var priority keytable.EvictionPriority
	if state.Used <= t.MaxUsageToAdmit() {
		state = t.Limit.ChargeState(state, history, now, t.Cost)
		t.Outcome = operation.Allowed
		t.Charged = true
		t.Now = now
		t.State = state
		priority = t.EvictionPriorityForUsage(state.Used)
	} else { // the task is rejected, or reserves a time slot
		record := algorithm.Record{State: state, History: history}
		t.Evaluate(&record, now)
		t.Commit(&record)
		state = record.State
		priority = t.EvictionPriority(&record)
	}
	entry.Value = state.Compact()
	shard.Update(entry, state.Expires, priority)
	return true
}

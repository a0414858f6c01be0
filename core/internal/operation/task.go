package operation

import "github.com/ratelimit/ratelimit/core/internal/micros"

// A Task is an operation, the route that it takes through the store, and its result.
type Task struct {
	Operation
	Result
	Route Route
}

// A Route says which part of a store executes a task.
type Route uint8

const (
	// RouteStore executes the task in memory or in Redis.
	RouteStore Route = iota
	// RouteFallback hands the task to the Redis store's local fallback, without contacting Redis.
	RouteFallback
	// RouteSkip does not execute the task. It stays Undecided, and rejects nothing.
	RouteSkip
)

// IsPending reports whether the task has yet to be executed in memory or sent to Redis.
func (t *Task) IsPending() bool {
	return t.Outcome == Undecided && !t.Delivery.Failed() && t.Route == RouteStore
}

// RejectsRequest reports whether the task keeps its request from being admitted.
func (t *Task) RejectsRequest() bool {
	return (t.Outcome == Stale || t.Outcome.IsRejection() && !t.NonEnforcing) && !t.Kind.IsAdjustment()
}

// IsSlotAvailable reports whether the usage in the result leaves a time slot within MaxWait.
func (t *Task) IsSlotAvailable() bool {
	return t.CanReserveSlot() && !t.HasOverflow && t.State.Used <= t.MaxUsageToQueue() &&
		t.Limit.DrainTime(t.State, t.MaxUsageToAdmit()) <= t.MaxWait
}

// RetryAfter returns how long after Now a rejected task can succeed. That is RequiredWait, unless the
// task was rejected only because a leaky bucket's queue was full: it then needs only a free
// position in the queue.
func (t *Task) RetryAfter() micros.Duration {
	if t.Outcome == Rejected && t.Limit.IsLeakyBucket && t.Cost > 0 && t.State.Used > t.MaxUsageToQueue() && t.RequiredWait <= t.MaxWait {
		return min(t.Limit.DrainTime(t.State, t.MaxUsageToQueue()), t.RequiredWait)
	}
	return t.RequiredWait
}

// IsAdmitted reports whether no task rejects the request.
func IsAdmitted(tasks []Task) bool {
	for i := range tasks {
		if tasks[i].RejectsRequest() {
			return false
		}
	}
	return true
}

// HasRejection reports whether any task was rejected, including a NonEnforcing one.
func HasRejection(tasks []Task) bool {
	for i := range tasks {
		if tasks[i].Outcome.IsRejection() {
			return true
		}
	}
	return false
}

// FindStoreTimeIfStale returns the store's time if a task is Stale, and otherwise 0.
func FindStoreTimeIfStale(tasks []Task) micros.Time {
	for i := range tasks {
		if tasks[i].Outcome == Stale {
			return tasks[i].Now
		}
	}
	return 0
}

// FindByRuleAndKey returns the first task for the rule and key, or nil.
func FindByRuleAndKey(tasks []Task, rule, key string) *Task {
	for i := range tasks {
		if t := &tasks[i]; t.Counter.Rule == rule && t.Key == key {
			return t
		}
	}
	return nil
}

// CopyAsPeeks returns a copy of the tasks in which each OpConsume is an OpPeek.
func CopyAsPeeks(tasks []Task) []Task {
	peeks := make([]Task, len(tasks))
	for i := range tasks {
		peeks[i] = tasks[i]
		if tasks[i].Kind == OpConsume {
			peeks[i].Operation = tasks[i].WithKind(OpPeek)
		}
	}
	return peeks
}

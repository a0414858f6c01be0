package operation

import "github.com/ratelimit/ratelimit/core/internal/algorithm"

// IsLockout reports whether the operation addresses a key's lockout instead of its usage.
func (o *Operation) IsLockout() bool { return o.Limit.Algorithm == algorithm.Lockout }

// FindLockout returns the lockout task that has the same CheckIndex as usageTask, or nil if it has
// none.
func FindLockout(tasks []Task, usageTask *Task) *Task {
	for i := range tasks {
		if t := &tasks[i]; t.CheckIndex == usageTask.CheckIndex && t.IsLockout() && !t.Kind.IsAdjustment() {
			return t
		}
	}
	return nil
}

// TriggersLockout reports whether usageTask exceeded the limit of a rule that has a
// lockout, and its key was not found to be locked out already.
func TriggersLockout(tasks []Task, usageTask *Task) bool {
	if usageTask.Outcome != Rejected || !usageTask.AddsUsage() || usageTask.Estimated {
		return false
	}
	lockout := FindLockout(tasks, usageTask)
	return lockout != nil && (lockout.Outcome == Allowed || lockout.Route == RouteSkip && lockout.Outcome == Undecided)
}

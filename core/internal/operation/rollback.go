package operation

import "github.com/ratelimit/ratelimit/core/internal/algorithm"

// ChargeReceipt returns the receipt of the task's charge.
func (t *Task) ChargeReceipt() algorithm.Receipt { return algorithm.NewReceipt(t.Now, t.State) }

// RollbackKind returns the kind of adjustment that reverses the operation's charge.
func (o *Operation) RollbackKind() Kind {
	switch {
	case o.Limit.UsesLeases:
		return OpReleaseLease
	case o.CanReserveSlot():
		return OpCancelSlot
	}
	return OpRefund
}

// BuildRollback returns the adjustment that reverses the task's charge.
func (t *Task) BuildRollback() Operation {
	rollback := t.WithKind(t.RollbackKind())
	rollback.Receipt = t.ChargeReceipt()
	rollback.ChargedLocally = t.Degraded
	return rollback
}

// AppendRollback appends a task for the adjustment rollback. If the rule has a lockout, it also
// appends a refund of the same units from any lockout that the charge contributed to.
func AppendRollback(tasks []Task, rollback *Operation) []Task {
	tasks = append(tasks, Task{Operation: *rollback})
	lockouts := rollback.Counter.Lockouts
	if lockouts == nil || rollback.Kind == OpReleaseLease {
		return tasks
	}
	lockoutRefund := lockouts.NewSiblingTask(OpRefund, rollback, lockouts.LockoutLimit, rollback.Cost)
	lockoutRefund.Receipt = algorithm.NewLockoutReceipt(rollback.Receipt.At, rollback.Limit.ChargeExpiry(rollback.Receipt))
	return append(tasks, lockoutRefund)
}

// BuildRollbackTasks returns the adjustments that reverse every charge that the tasks made, or nil.
func BuildRollbackTasks(tasks []Task) []Task {
	var rollbacks []Task
	for i := range tasks {
		if tasks[i].Charged {
			rollback := tasks[i].BuildRollback()
			rollbacks = AppendRollback(rollbacks, &rollback)
		}
	}
	return rollbacks
}

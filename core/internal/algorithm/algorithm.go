// Package algorithm is the arithmetic of the limits. It takes no locks and reads no
// clock. Package lua implements the same arithmetic for Redis, in the file that ScriptName names.
//
// A [Limit] is an [Algorithm] with its parameters. A [State] is one key's usage under one
// rate, and a [Record] is everything that is stored for the key. Stores work on records:
// they call [Record.Open] to bring one up to the current time, and then charge or refund it.
package algorithm

import (
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/internal/scriptconst"
)

// These bounds keep every number below 2^53, where Lua's arithmetic is exact too.
const (
	// MinPeriod is the shortest period of a limit.
	MinPeriod = micros.Millisecond
	// MaxPeriod is the longest period of a limit: 366 days.
	MaxPeriod = 366 * 24 * 60 * micros.Minute
	// MaxCount bounds a limit's count, burst and queue length.
	MaxCount = 1_000_000_000_000
	// MaxUsage bounds a key's usage, which forced charges can raise above the limit.
	MaxUsage = scriptconst.MaxUsage
)

// An Algorithm is one way of counting usage.
type Algorithm struct {
	arithmetic
	Name       string // the name of its constructor in package core
	ScriptName string // the name of its file in package lua
	KeyTag     string // the end of its Redis keys, and therefore part of the stored format

	IsBucket          bool // usage drains at a constant rate, so a future time slot can be reserved
	IsLeakyBucket     bool // usage is a queue of reserved time slots, as in a leaky bucket
	RequiresZeroUsage bool // a request is admitted at once only if the usage is 0
	IsSliding         bool // usage has a History
	IsQuota           bool // usage ends on a calendar date
	UsesLeases        bool // usage is concurrency slots, which count until they are released
}

// Unlimited is never charged. Its records hold only blocks.
var Unlimited = &Algorithm{arithmetic: fixedWindow{}, Name: "Unlimited", ScriptName: "fixed_window", KeyTag: "un"}

// All lists the algorithms that a rule can use.
var All = []*Algorithm{FixedWindow, SlidingWindow, SlidingLog, TokenBucket, LeakyBucket, DailyQuota, MonthlyQuota, InFlight, Unlimited}

// arithmetic is what each algorithm implements. The methods take and return states by
// value, because a pointer that passes through an interface moves its target to the heap.
// Only the sliding algorithms use the History.
type arithmetic interface {
	// advance returns the state as of now. s must be unused or not yet expired. ok is
	// false if s was stored under a rate other than r.
	advance(s State, h *History, r Rate, now micros.Time) (advanced State, ok bool)
	// migrateState converts a state that was stored under another rate to limit l, as of now.
	migrateState(s State, h *History, l Limit, now micros.Time) State
	// timeUntilUsage returns how long after now the usage falls to targetUsage.
	timeUntilUsage(s State, h *History, r Rate, now micros.Time, targetUsage int64) micros.Duration
	// charge adds units that were used at the given time.
	charge(s State, h *History, r Rate, at micros.Time, units int64) State
	// refund subtracts units of an earlier charge, as far as they still count.
	refund(s State, h *History, r Rate, charge Receipt, units int64) State
}

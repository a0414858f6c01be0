package core

import (
	"math"
	"time"
)

// NoLimit is a [Decision]'s Limit and Remaining when no limit applied.
const NoLimit = math.MaxInt64

// A Decision is the result of a request. If the request had several rules, it is that of the most
// restrictive one: the rule that rejects for longest or, if none rejects, has the least remaining.
type Decision struct {
	Allowed bool
	// Reason says why the request was rejected.
	Reason Reason
	// Degraded means that Redis was failing, and a [FailurePolicy] decided.
	Degraded bool
	// Shadow marks the decision of a shadow rule, which did not affect the request. It is set only
	// where each rule has its own decision: in Request.Results and for an [Observer].
	Shadow bool

	Rule string
	Key  string
	// Limit is the most units that can be in use: a window's count, a token bucket's burst, or a
	// leaky bucket's queue length plus one.
	Limit int64
	// Window is the time in which Limit units are allowed. It is 0 for [InFlight].
	Window time.Duration
	// Remaining is how many more units would be allowed now. For a [LeakyBucket], it counts the time
	// slots within the request's maximum wait.
	Remaining int64
	// Used is how many units count against the key now. It can be above Limit.
	Used int64
	// RetryAfter is the time until the same request can be allowed. It is 0 if the request was allowed
	// or never can be. In a Degraded decision it is at most one minute. For [InFlight] it is always 50
	// ms.
	RetryAfter time.Duration
	// ResetAfter is the time until the whole limit is available again. It is 0 for [InFlight].
	ResetAfter time.Duration
	// Waited is how long the request was delayed.
	Waited time.Duration
}

// IsInFlight reports whether the decision is that of an [InFlight] limit, whose Limit counts
// concurrent requests instead of units in a Window. It is false for any limit of 0.
func (d Decision) IsInFlight() bool { return d.Limit > 0 && d.Limit != NoLimit && d.Window == 0 }

// Tighter reports whether d is more restrictive than other. Of the decisions of a request's rules,
// the most restrictive one is the request's.
func (d Decision) Tighter(other Decision) bool {
	switch {
	case d.Allowed != other.Allowed:
		return !d.Allowed
	case d.Reason.isPermanent() != other.Reason.isPermanent():
		return d.Reason.isPermanent()
	case d.RetryAfter != other.RetryAfter:
		return d.RetryAfter > other.RetryAfter
	case d.Remaining != other.Remaining:
		return d.Remaining < other.Remaining
	}
	return d.ResetAfter > other.ResetAfter
}

// A Reason says why a request was rejected. It is 0 if the request was allowed.
type Reason uint8

const (
	// Exceeded means that the key has exhausted its limit for now.
	Exceeded Reason = iota + 1
	// NeverFits means that the cost is above the whole limit, both now and after each of the next 12
	// boundaries in the rule's schedule, so a retry cannot succeed.
	NeverFits
	// LockedOut means that the rule's Lockout applies to the key.
	LockedOut
	// Unavailable means that Redis is failing, and either the rule's policy is [FailDeny] or the
	// cost is above the share of the limit that [Instances] gives this process.
	Unavailable
	// Blocked means that the key has been blocked by [Limiter.Block].
	Blocked
	// Closed means that the limit is 0, both now and after each of the next 12 boundaries in the
	// rule's schedule.
	Closed
)

// String returns the reason as text, such as "limit exceeded".
func (r Reason) String() string {
	switch r {
	case Exceeded:
		return "limit exceeded"
	case NeverFits:
		return "cost can never fit the limit"
	case LockedOut:
		return "locked out"
	case Unavailable:
		return "rate limiter unavailable"
	case Blocked:
		return "blocked"
	case Closed:
		return "closed"
	}
	return "allowed"
}

// isPermanent reports whether a retry cannot succeed.
func (r Reason) isPermanent() bool { return r == NeverFits || r == Closed }

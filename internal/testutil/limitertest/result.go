package limitertest

import (
	"fmt"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// A Result is a decision with assertions that can be chained. Every assertion also fails if
// the decision is Degraded, so a broken Redis store cannot pass a test through its fallback.
type Result struct {
	t *testing.T
	core.Decision
}

// NewResult wraps decision for assertions that report to t.
func NewResult(t *testing.T, decision core.Decision) Result { return Result{t, decision} }

// Assert fails the test unless condition is true. expectation is formatted with [fmt.Sprint].
func (r Result) Assert(condition bool, expectation ...any) Result {
	r.t.Helper()
	if !condition || r.Degraded {
		r.t.Errorf("actual %+v, expected %s and not Degraded", r.Decision, fmt.Sprint(expectation...))
	}
	return r
}

// AssertAllowed asserts that the request was allowed, with no Reason and no RetryAfter.
func (r Result) AssertAllowed() Result {
	r.t.Helper()
	return r.Assert(r.Allowed && r.Reason == 0 && r.RetryAfter == 0, "Allowed")
}

// AssertRejected asserts that the request was rejected for the given reason.
func (r Result) AssertRejected(reason core.Reason) Result {
	r.t.Helper()
	return r.Assert(!r.Allowed && r.Reason == reason, "a rejection with Reason ", reason)
}

// AssertExceeded asserts that the request was rejected with [core.Exceeded].
func (r Result) AssertExceeded() Result {
	r.t.Helper()
	return r.AssertRejected(core.Exceeded)
}

// AssertRetryAfter asserts that RetryAfter equals expected.
func (r Result) AssertRetryAfter(expected time.Duration) Result {
	r.t.Helper()
	return r.Assert(r.RetryAfter == expected, "RetryAfter ", expected)
}

// AssertResetAfter asserts that ResetAfter equals expected.
func (r Result) AssertResetAfter(expected time.Duration) Result {
	r.t.Helper()
	return r.Assert(r.ResetAfter == expected, "ResetAfter ", expected)
}

// AssertRemaining asserts that Remaining equals expected.
func (r Result) AssertRemaining(expected int64) Result {
	r.t.Helper()
	return r.Assert(r.Remaining == expected, "Remaining ", expected)
}

// AssertUsed asserts that Used equals expected.
func (r Result) AssertUsed(expected int64) Result {
	r.t.Helper()
	return r.Assert(r.Used == expected, "Used ", expected)
}

// AssertLimit asserts that Limit equals expected.
func (r Result) AssertLimit(expected int64) Result {
	r.t.Helper()
	return r.Assert(r.Limit == expected, "Limit ", expected)
}

// AssertRule asserts that Rule equals expected.
func (r Result) AssertRule(expected string) Result {
	r.t.Helper()
	return r.Assert(r.Rule == expected, "Rule ", expected)
}

package operation

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
)

// A Counter is a set of records, one for each key. A rule has a usage counter for each
// algorithm, and the related counters that the fields below refer to.
type Counter struct {
	Rule      string
	OnFailure FailurePolicy
	// KeySuffix follows the key in the name of its Redis key.
	KeySuffix string
	Namespace keytable.Namespace

	// Lockouts has the lockouts of a usage counter's keys. It is nil if the rule has no lockout.
	Lockouts *Counter
	// LockoutLimit is the limit of a counter of lockouts. Its Period is the lockout's duration.
	LockoutLimit algorithm.Limit
	// Provisional counts the requests of a usage counter's rule that reserved a time slot under another
	// rule; see package wait. A charge stays until it expires, unless the reservation is rolled back.
	Provisional *Counter
}

// A FailurePolicy says how a counter's operations are decided while Redis is failing.
type FailurePolicy uint8

// The policies are documented in package core.
const (
	FailLocal FailurePolicy = iota
	FailAllow
	FailDeny
)

// NewCounter returns the counter whose Redis keys end in the rule's name and keyTag.
func NewCounter(rule, keyTag string, onFailure FailurePolicy) *Counter {
	keySuffix := "}:" + rule + ":" + keyTag
	return &Counter{Rule: rule, OnFailure: onFailure, KeySuffix: keySuffix, Namespace: keytable.NewNamespace(rule, keySuffix)}
}

// NewTask returns a pending task for one of the counter's keys.
func (c *Counter) NewTask(kind Kind, key string, limit algorithm.Limit, cost int64) Task {
	return Task{Counter: c, Key: key, ID: c.Namespace.ID(key), Limit: limit, Cost: cost, Kind: kind}
}

// NewSiblingTask is NewTask for the key and check of an operation on another counter.
func (c *Counter) NewSiblingTask(kind Kind, sibling *Operation, limit algorithm.Limit, cost int64) Task {
	return Task{
		Counter: c, Limit: limit, Cost: cost, Kind: kind,
		Key: sibling.Key, IsKeyEscaped: sibling.IsKeyEscaped, ID: c.Namespace.SiblingID(sibling.ID, sibling.Counter.Namespace),
		CheckIndex: sibling.CheckIndex, NonEnforcing: sibling.NonEnforcing,
	}
}

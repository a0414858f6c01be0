// Package activity records a limiter's decisions and Redis calls during the last
// [Window], in a bounded amount of memory for each rule.
package activity

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// A Tracker observes one limiter. It is safe for concurrent use.
type Tracker struct {
	// recordersByRule points to an immutable map, which each reload replaces.
	recordersByRule atomic.Pointer[map[string]*ruleRecorders]
	_               [cacheLineBytes]byte // prevents false sharing between recordersByRule and calls
	calls           callRecorder

	limiter *core.Limiter
	start   time.Time // the start of every bucketClock

	mu        sync.Mutex // serializes reloads and guards reloadErr
	reloadErr error
}

// ruleRecorders samples rejections separately, so that a rare rejection is recorded
// even when most allowed decisions are skipped.
type ruleRecorders struct{ allowed, rejected decisionRecorder }

// Track returns a Tracker that observes lim for the rest of lim's lifetime.
func Track(lim *core.Limiter) *Tracker {
	t := &Tracker{limiter: lim, start: time.Now()}
	t.calls.clock.start = t.start
	t.recordersByRule.Store(&map[string]*ruleRecorders{})
	lim.Observe(core.Observer{
		Decision:  func(decision core.Decision) { t.observeDecision(&decision) },
		StoreCall: t.calls.recordCall,
		Reload:    t.recordReload,
	})
	t.recordReload(nil)
	return t
}

func (t *Tracker) observeDecision(decision *core.Decision) {
	recorders := t.findRecorders(decision.Rule)
	if recorders == nil {
		return // a concurrent reload has added or removed the rule
	}
	if decision.Allowed {
		recorders.allowed.sampleDecision(decision)
	} else {
		recorders.rejected.sampleDecision(decision)
	}
}

func (t *Tracker) findRecorders(rule string) *ruleRecorders { return (*t.recordersByRule.Load())[rule] }

// recordReload stores the result of a reload. It creates recorders for new rules, and
// drops the recorders of removed rules.
func (t *Tracker) recordReload(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reloadErr = err
	recordersByRule := map[string]*ruleRecorders{}
	for _, rule := range t.limiter.Rules() {
		recorders := t.findRecorders(rule.Name)
		if recorders == nil {
			recorders = &ruleRecorders{}
			recorders.allowed.clock.start = t.start
			recorders.rejected.clock.start = t.start
		}
		recordersByRule[rule.Name] = recorders
	}
	t.recordersByRule.Store(&recordersByRule)
}

// RuleStats returns the statistics of a rule, or zero values for an unknown rule.
func (t *Tracker) RuleStats(rule string) (allowed, rejected OutcomeStats) {
	recorders := t.findRecorders(rule)
	if recorders == nil {
		return OutcomeStats{}, OutcomeStats{}
	}
	return recorders.allowed.getStats(rule), recorders.rejected.getStats(rule)
}

// KeyStats returns the rejections of key under rule, and the key's last decision. Of two
// decisions less than a second apart, it may return the earlier. Both results are zero
// if the key is not tracked.
func (t *Tracker) KeyStats(rule, key string) (rejections Series, last LastDecision) {
	recorders := t.findRecorders(rule)
	if recorders == nil {
		return Series{}, LastDecision{}
	}
	_, lastAllowed := recorders.allowed.getKeyStats(key)
	rejections, lastRejected := recorders.rejected.getKeyStats(key)
	if lastRejected.At.After(lastAllowed.At) {
		return rejections, lastRejected
	}
	return rejections, lastAllowed
}

// StoreCalls returns the statistics of the round trips to Redis.
func (t *Tracker) StoreCalls() StoreCalls { return t.calls.getSnapshot() }

// ReloadError returns the error of the last rules reload, or nil if it succeeded.
func (t *Tracker) ReloadError() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.reloadErr
}

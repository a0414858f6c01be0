package core

import (
	"time"

	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// An Observer receives a limiter's events, for metrics; package promlimit implements one. Any of
// its functions may be nil. They are called concurrently while requests are being decided, so they
// must return quickly.
type Observer struct {
	// Decision receives the decision of each rule. For an allowed request, it is called for every
	// rule. For a rejected request, it is called for the rules that rejected it, including shadow
	// rules that would have.
	Decision func(Decision)
	// StoreCall is called for each round trip to Redis, with the number of requests that it carried.
	StoreCall func(requests int, latency time.Duration, err error)
	// Reload receives the result of each SetRules and LoadRules.
	Reload func(err error)
}

// Observe adds an observer. It cannot be removed.
func (l *Limiter) Observe(o Observer) {
	l.observers.Add(o)
	if o.StoreCall != nil {
		l.store.observeCalls(o.StoreCall)
	}
}

func (l *Limiter) hasObservers() bool { return l.observers.All() != nil }

func (l *Limiter) notifyReload(err error) {
	for _, observer := range l.observers.All() {
		if observer.Reload != nil {
			observer.Reload(err)
		}
	}
}

func (l *Limiter) notifyDecision(d *Decision) {
	observers := l.observers.All()
	for i := range observers {
		if observers[i].Decision != nil {
			observers[i].Decision(*d)
		}
	}
}

// reportDecisions passes the decisions of a request's rules to the observers, and logs rejections
// by shadow rules.
func (l *Limiter) reportDecisions(tasks []operation.Task, requestDecision *Decision) {
	hasObservers := l.hasObservers()
	for i := range tasks {
		t := &tasks[i]
		if !hasObservers && !t.NonEnforcing || t.IsLockout() {
			continue
		}
		var d Decision
		buildRuleDecision(tasks, t, &d)
		if d.Allowed && !requestDecision.Allowed {
			continue
		}
		if !d.Shadow {
			d.Waited = requestDecision.Waited
		} else if !d.Allowed {
			l.logShadowRejection(&d)
		}
		l.notifyDecision(&d)
	}
}

func (l *Limiter) logShadowRejection(d *Decision) {
	if rule := l.findRule(d.Rule); rule != nil && rule.ShadowLog.Allow() {
		l.Logger().Info("ratelimit: a shadow rule would have rejected a request (logged at most once a minute)",
			"rule", d.Rule, "key", d.Key, "reason", d.Reason.String())
	}
}

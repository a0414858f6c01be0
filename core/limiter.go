package core

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/observerlist"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/wait"
	"github.com/ratelimit/ratelimit/internal/validation"
)

// Config describes a [Limiter]. Only Rules is required.
type Config struct {
	Rules []Rule
	// Store keeps the usage. The default is a new [MemoryStore].
	Store Store
	// MaxWaiters bounds the requests that wait at the same time under each rule. Beyond it, the
	// last request in the longest queue is rejected. The default is 100,000.
	MaxWaiters int
	// Logger receives messages about outages and likely misconfiguration. The default is [slog.Default].
	Logger *slog.Logger
}

const defaultMaxWaiters = 100_000

// A Limiter decides requests by its rules. It is safe for concurrent use, does not need to be
// closed, and runs no goroutine while it is idle.
//
// Use Allow to reject a request that does not fit now, and Wait to delay it. Use Take for several
// rules or a plan. Use Reserve if the actual cost is known only afterwards, or a rule is [InFlight].
type Limiter struct {
	rules atomic.Pointer[ruleSet]
	store Store
	storeBinding
	waiters   *wait.Registry
	observers observerlist.List[Observer]
	logger    *slog.Logger

	mu            sync.Mutex // serializes changes to rules, and guards requiredRules
	requiredRules map[string]bool
}

// New returns a limiter, or every validation error in the configuration; see [RuleError]. It does
// not contact Redis.
func New(config Config) (*Limiter, error) {
	l := &Limiter{store: config.Store, logger: config.Logger, requiredRules: map[string]bool{}}
	if l.store == nil {
		l.store = NewMemoryStore()
	}
	binding, storeErr := l.store.bind(config.Logger)
	if storeErr != nil {
		binding, _ = NewMemoryStore().bind(nil) // so that the rules can be validated too
	}
	l.storeBinding = binding
	l.waiters = wait.NewRegistry(l.executor, cmp.Or(config.MaxWaiters, defaultMaxWaiters))
	l.rules.Store(new(ruleSet))

	var errs validation.Errors
	errs.Add(l.SetRules(config.Rules))
	errs.AddIf(config.MaxWaiters < 0, "ratelimit: MaxWaiters %d is negative", config.MaxWaiters)
	errs.Add(storeErr)
	if errs != nil {
		return nil, errs.Err()
	}
	return l, nil
}

// Logger returns the logger that the limiter and its middleware write to.
func (l *Limiter) Logger() *slog.Logger { return cmp.Or(l.logger, slog.Default()) }

// Allow is AllowN with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, rule, key string) (d Decision, err error) {
	err = l.allow(ctx, rule, key, 1, &d) // calling AllowN would copy the decision once more
	return d, err
}

// AllowN charges n units to the key if they fit now. It never waits. A cost of 0 charges nothing.
// It is allowed in the same cases as a check with Check.Free.
func (l *Limiter) AllowN(ctx context.Context, rule, key string, n int64) (d Decision, err error) {
	err = l.allow(ctx, rule, key, n, &d)
	return d, err
}

func (l *Limiter) allow(ctx context.Context, rule, key string, cost int64, d *Decision) error {
	isDecided := l.fastPathStore != nil && l.tryFastAllow(ctx, rule, key, cost, d)
	if isDecided {
		return nil
	}
	return l.decideOne(ctx, Check{Rule: rule, Key: key, Cost: cost, Free: cost == 0}, modeTake, d)
}

// Wait is WaitN with a cost of 1.
func (l *Limiter) Wait(ctx context.Context, rule, key string) (Decision, error) {
	return l.WaitN(ctx, rule, key, 1)
}

// WaitN blocks until n units fit, and charges them. If they cannot fit before the context's
// deadline, or the queue is full, it returns [ErrRefused] without waiting. It also returns
// ErrRefused if the capacity that it waited for does not become available in time. If the context
// ends during the wait, it cancels its reservation and returns the context's error. A nil error
// therefore means that the work may proceed.
func (l *Limiter) WaitN(ctx context.Context, rule, key string, n int64) (Decision, error) {
	d, err := l.Take(ctx, Request{Checks: []Check{{Rule: rule, Key: key, Cost: n, Free: n == 0}}, MaxWait: math.MaxInt64})
	if err == nil && !d.Allowed {
		err = fmt.Errorf("%w by rule %q: %v", ErrRefused, d.Rule, d.Reason)
	}
	return d, err
}

// Take decides a request under several rules atomically: it charges all of them or none.
func (l *Limiter) Take(ctx context.Context, req Request) (d Decision, err error) {
	var tasks [1]operation.Task
	rule := l.tryFastRequest(ctx, &tasks, &req, &d)
	if rule == nil {
		err = l.take(ctx, &req, &d)
	}
	return d, err
}

// take is separate from Take so that the fast path does not have to zero the buffer.
func (l *Limiter) take(ctx context.Context, req *Request, d *Decision) error {
	var buffer [inlineTaskCount]operation.Task
	_, _, err := l.decide(ctx, buffer[:0], req, modeTake, d)
	return err
}

// Peek returns the decision that Allow would make, and charges nothing.
func (l *Limiter) Peek(ctx context.Context, rule, key string) (Decision, error) {
	return l.PeekPlan(ctx, rule, key, "")
}

// PeekPlan is Peek for a key on one of the rule's Plans.
func (l *Limiter) PeekPlan(ctx context.Context, rule, key, plan string) (d Decision, err error) {
	err = l.decideOne(ctx, Check{Rule: rule, Key: key, Plan: plan}, modePeek, &d)
	return d, err
}

// Usage returns the units that are stored for the key under the rule, whichever limit they were
// charged under. Peek, in contrast, reports only the units that its own limit's window still
// counts. Usage returns [ErrUnavailable] if Redis does not reply.
func (l *Limiter) Usage(ctx context.Context, rule, key string) (units int64, err error) {
	r := l.findRule(rule)
	if r == nil {
		return 0, newUnknownRuleError(rule)
	}
	var reads []operation.Task
	for _, a := range algorithm.All {
		if a == r.Algorithm || r.Algorithm == nil {
			widestLimit := a.NewLimit(1, algorithm.MaxPeriod, algorithm.MaxUsage) // counts all that is stored
			reads = append(reads, r.Counter(a).NewTask(operation.OpRead, key, widestLimit, 0))
		}
	}
	err = l.executor.Execute(ctx, reads)
	if err != nil {
		return 0, err
	}
	for i := range reads {
		if reads[i].Degraded {
			return 0, l.newUnavailableError(rule)
		}
		units += reads[i].State.Used
	}
	return units, nil
}

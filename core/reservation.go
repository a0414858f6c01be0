package core

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// A Reservation is a decision whose charges can still be corrected. It also holds the request's
// [InFlight] concurrency slots until Release. It is safe for concurrent use. If the request was
// rejected, its methods do nothing.
type Reservation struct {
	Decision

	limiter      *Limiter
	needsRelease bool // does not change once Reserve has returned

	mu           sync.Mutex // guards the fields below
	charges      []charge   // those that have not been settled or released
	inlineCharge [1]charge  // backs charges for a request with one check
	renewalTimer *time.Timer
}

// leaseRenewalInterval lets two renewals in a row fail before a lease expires.
const leaseRenewalInterval = algorithm.LeaseDuration * 3 / 10

// Reserve is Take for a request whose charges may have to be corrected or released afterwards.
// Because it charges first, concurrent requests cannot exceed the limit while the work is in progress.
func (l *Limiter) Reserve(ctx context.Context, req Request) (*Reservation, error) {
	r := new(Reservation)
	if err := l.ReserveInto(ctx, req, r); err != nil {
		return nil, err
	}
	return r, nil
}

// ReserveInto is Reserve for a caller that provides the Reservation, which saves an allocation.
// r must be the zero value.
func (l *Limiter) ReserveInto(ctx context.Context, req Request, r *Reservation) error {
	r.limiter = l
	r.charges = r.inlineCharge[:0]
	var tasks [1]operation.Task
	rule := l.tryFastRequest(ctx, &tasks, &req, &r.Decision)
	if rule == nil {
		return l.reserve(ctx, &req, r)
	}
	if r.Allowed {
		r.charges = r.inlineCharge[:]
		r.charges[0].record(&tasks[0], rule, &req)
	}
	return nil
}

func (l *Limiter) reserve(ctx context.Context, req *Request, r *Reservation) error {
	var buffer [inlineTaskCount]operation.Task
	tasks, rules, err := l.decide(ctx, buffer[:0], req, modeReserve, &r.Decision)
	if err != nil || !r.Allowed {
		return err
	}
	if len(req.Checks) > len(r.inlineCharge) {
		r.charges = make([]charge, 0, len(req.Checks))
	}
	for i := range tasks {
		// An OpConsume of cost 0 is recorded too, because Settle can raise its cost.
		if t := &tasks[i]; t.Kind == operation.OpConsume && t.Outcome == operation.Allowed && (t.Charged || !t.Limit.UsesLeases) {
			r.charges = append(r.charges, charge{})
			r.charges[len(r.charges)-1].record(t, rules.Find(t.Counter.Rule), req)
		}
	}
	r.needsRelease = slices.ContainsFunc(r.charges, charge.isLease)
	if r.needsRelease && l.executor.IsRemote() {
		r.mu.Lock()
		r.renewalTimer = time.AfterFunc(leaseRenewalInterval.ToStd(), r.renewLeases)
		r.mu.Unlock()
	}
	return nil
}

// Refund refunds the charges under the named rules, or under all rules if none is named. It is
// Settle with a cost of 0.
func (r *Reservation) Refund(ctx context.Context, rules ...string) error {
	return r.Settle(ctx, 0, rules...)
}

// Settle replaces the charges under the named rules, or under all rules if none is named, with the
// actual cost. Each rule is settled once, and later calls do not change it.
//
// A higher cost is charged even if that exceeds the limit, and the key is then rejected until its
// usage is below the limit again. A lower cost refunds only units that still count: it never
// credits a later window, and a bucket deducts what it has refilled since the charge.
func (r *Reservation) Settle(ctx context.Context, cost int64, rules ...string) error {
	if cost < 0 {
		return fmt.Errorf("%w: the cost %d is negative", ErrInvalidRequest, cost)
	}
	for _, name := range rules {
		if !r.isKnownRule(name) {
			return newUnknownRuleError(name)
		}
	}
	return r.settleMatching(ctx, min(cost, algorithm.MaxUsage), func(c *charge) bool {
		return !c.isLease() && (len(rules) == 0 || slices.Contains(rules, c.rule.Name))
	})
}

// isKnownRule reports whether the limiter has the rule, or had it when the request was charged.
func (r *Reservation) isKnownRule(name string) bool {
	if r.limiter == nil || r.limiter.findRule(name) != nil {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.charges, func(c charge) bool { return c.rule.Name == name })
}

// Cancel is for an allowed request that will not be served after all. It refunds the charges that
// have not been settled, except those with the Rule and Key of a check in keep.
func (r *Reservation) Cancel(ctx context.Context, keep ...Check) error {
	return r.settleMatching(ctx, 0, func(c *charge) bool {
		return !c.isLease() && !slices.ContainsFunc(keep, func(kept Check) bool { return kept.Rule == c.rule.Name && kept.Key == c.key })
	})
}

// NeedsRelease reports whether the request acquired an [InFlight] concurrency slot. If it did not,
// Release does nothing.
func (r *Reservation) NeedsRelease() bool { return r.needsRelease }

// Release frees the request's concurrency slots, which stay occupied until then. Call it, usually
// with defer, whenever a rule may be [InFlight]. If Redis is unreachable, the release is written
// back when it returns.
func (r *Reservation) Release(ctx context.Context) error {
	return r.settleMatching(ctx, 0, func(c *charge) bool { return c.isLease() })
}

// settleMatching removes the matching charges from the reservation, and settles them at cost.
func (r *Reservation) settleMatching(ctx context.Context, cost int64, matches func(*charge) bool) error {
	var buffer [inlineChargeCount]charge
	return r.limiter.settle(ctx, r.removeCharges(buffer[:0], matches), cost)
}

// removeCharges moves the matching charges from the reservation to taken, and returns taken.
func (r *Reservation) removeCharges(removed []charge, matches func(*charge) bool) []charge {
	r.mu.Lock()
	defer r.mu.Unlock()
	remaining := r.charges[:0]
	for i := range r.charges {
		if c := &r.charges[i]; matches(c) {
			removed = append(removed, *c)
		} else {
			remaining = append(remaining, *c)
		}
	}
	r.charges = remaining
	if r.renewalTimer != nil && !slices.ContainsFunc(remaining, charge.isLease) {
		r.renewalTimer.Stop()
	}
	return removed
}

// renewLeases holds r.mu during the call to Redis, so that it cannot recreate a lease that a
// concurrent Release has just deleted.
func (r *Reservation) renewLeases() {
	r.mu.Lock()
	defer r.mu.Unlock()
	var renewals []operation.Task
	for i := range r.charges {
		if c := &r.charges[i]; c.isLease() {
			renewal := c.counter().NewTask(operation.OpRenewLease, c.key, c.algorithm.PlaceholderLimit(), 1)
			renewal.Receipt = c.receipt
			renewals = append(renewals, renewal)
		}
	}
	if renewals != nil {
		r.renewalTimer.Reset(leaseRenewalInterval.ToStd())
		_ = r.limiter.adjust(context.Background(), renewals) // if Redis is failing, the store writes them back later
	}
}

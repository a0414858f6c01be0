package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/response"
)

// Decision returns the most restrictive decision of the middleware instances that the
// request with context ctx has passed through. Its Waited is their total delay, and its
// Degraded is true if any decision was degraded. ok is false if there is no decision.
func Decision(ctx context.Context) (combined core.Decision, ok bool) {
	for state := findRequestState(ctx); state != nil; state = state.outer {
		if !state.hasDecision() {
			continue
		}
		totalWaited := combined.Waited + state.decision.Waited
		isDegraded := combined.Degraded || state.decision.Degraded
		if decision := state.currentDecision(); !ok || decision.Tighter(combined) {
			combined = decision
			ok = true
		}
		combined.Waited = totalWaited
		combined.Degraded = isDegraded
	}
	return combined, ok
}

// currentDecision returns the combined decision of this instance's rules, adjusted for
// any rollback.
func (s *requestState) currentDecision() core.Decision {
	if s.rolledBackScope() == rollbackNone || s.decision.Limit == core.NoLimit {
		return s.decision
	}
	strictest := core.Decision{Allowed: true, Remaining: core.NoLimit}
	for i := range s.info.rules {
		if result := s.currentResult(i); !result.Shadow && result.Tighter(strictest) {
			strictest = result
		}
	}
	return strictest
}

// Decisions returns the decision of each rule binding in each middleware instance that
// the request with context ctx has passed through, outermost first.
func Decisions(ctx context.Context) []core.Decision {
	return findRequestState(ctx).appendResults(nil, response.NoHeaders)
}

// appendResults appends the current results of the outer instances, outermost first,
// and then those of s, which may be nil. It omits any instance whose header style does
// not include requiredStyle.
func (s *requestState) appendResults(results []core.Decision, requiredStyle response.HeaderStyle) []core.Decision {
	if s == nil {
		return results
	}
	results = s.outer.appendResults(results, requiredStyle)
	if s.hasDecision() && s.info.headerStyle.Includes(requiredStyle) {
		for i := range s.info.rules {
			results = append(results, s.currentResult(i))
		}
	}
	return results
}

// Settle replaces the charges of the request with context ctx by cost, under the named
// rules in every middleware instance that admitted it. If rules is empty, it settles
// the rules that have a Cost option in the innermost instance that has such an option.
func Settle(ctx context.Context, cost int64, rules []string) error {
	if len(rules) == 0 {
		return settleInnermost(ctx, cost)
	}
	var errs []error
	for _, rule := range rules {
		wasCharged := false
		for state := findRequestState(ctx); state != nil; state = state.outer {
			if state.decision.Allowed && slices.Contains(state.info.rules, rule) && state.retainRecord() {
				errs = append(errs, state.record.reservation.Settle(ctx, cost, rule))
				wasCharged = true
			}
		}
		if !wasCharged {
			errs = append(errs, fmt.Errorf("%w: there is nothing to settle, because no middleware instance charged the request under the rule %q", core.ErrInvalidRequest, rule))
		}
	}
	return errors.Join(errs...)
}

func settleInnermost(ctx context.Context, cost int64) error {
	state := findRequestState(ctx)
	for state != nil && len(state.info.rulesWithCost) == 0 {
		state = state.outer
	}
	if state == nil || !state.decision.Allowed {
		return fmt.Errorf("%w: there is nothing to settle, because the innermost middleware instance with a Cost option, if any, did not charge the request", core.ErrInvalidRequest)
	}
	return state.record.reservation.Settle(ctx, cost, state.info.rulesWithCost...)
}

package gate

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/response"
)

// A rollbackScope selects the rule bindings whose charges are rolled back.
type rollbackScope = int32

const (
	rollbackNone rollbackScope = iota
	// rollbackExceptByIP keeps the charges of ByIP bindings. They protect the work
	// between middleware instances, such as authentication, which has already been done.
	rollbackExceptByIP
	rollbackAll
)

// RollBackCharges refunds everything that outer middleware instances charged for r, and
// corrects their rate-limit headers in w. It is for middleware that rejects a request
// for a reason unrelated to the client, such as overload. ctx is r's context.
func RollBackCharges(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	state := findRequestState(ctx).matchRequest(header, r)
	if state != nil && state.innerTransitionCount.Load() == innerNotEntered {
		state.rollBack(rollbackAll)
		state.rollBackOuter(rollbackAll)
		state.rewriteHeaders(header, new(response.Formatter))
	}
}

// rollBackOuter rolls back the outer instances, innermost first, and reports whether it reached
// any. It stops at an instance whose next handler has already been called once for this request, as
// happens under middleware that retries. The earlier attempt may have been served, so that instance
// keeps its charges.
func (s *requestState) rollBackOuter(scope rollbackScope) bool {
	outer := s.outer
	for ; outer != nil && outer.innerTransitionCount.Load() == innerFirstPass; outer = outer.outer {
		outer.rollBack(scope)
	}
	return outer != s.outer
}

// rollBack refunds this instance's charges within scope.
func (s *requestState) rollBack(scope rollbackScope) {
	if !s.decision.Allowed {
		return
	}
	var buffer [4]core.Check
	keptChecks := buffer[:0]
	for i := range s.info.rules {
		if !s.info.isInScope(scope, i) {
			result := s.originalResult(i)
			keptChecks = append(keptChecks, core.Check{Rule: result.Rule, Key: result.Key})
		}
	}
	if len(keptChecks) < len(s.info.rules) && s.retainRecord() {
		s.record.rolledBack.Store(scope)
		_ = s.record.reservation.Cancel(s, keptChecks...) // the store logs its own failures
	}
}

func (s *requestState) rolledBackScope() rollbackScope {
	if !s.ownsRecord() {
		return rollbackNone
	}
	return s.record.rolledBack.Load()
}

func (info *middlewareInfo) isInScope(scope rollbackScope, bindingIndex int) bool {
	return scope == rollbackAll || scope == rollbackExceptByIP && !info.isByIP[bindingIndex]
}

// originalResult returns a binding's decision as the limiter returned it.
func (s *requestState) originalResult(bindingIndex int) *core.Decision {
	if !s.ownsRecord() || s.record.results == nil {
		return &s.decision
	}
	return &s.record.results[bindingIndex]
}

// currentResult returns a binding's decision without the units that were rolled back.
// It adjusts a copy, because other goroutines may be reading the original.
func (s *requestState) currentResult(bindingIndex int) core.Decision {
	result := *s.originalResult(bindingIndex)
	scope := s.rolledBackScope()
	if scope == rollbackNone || !result.Allowed || result.Limit == core.NoLimit || result.IsInFlight() {
		return result
	}
	// Bindings with the same rule and key share one charge, which is refunded only if
	// all of them are in scope.
	var refundedUnits int64
	for i := range s.info.rules {
		if other := s.originalResult(i); other.Rule == result.Rule && other.Key == result.Key {
			if !s.info.isInScope(scope, i) {
				return result
			}
			refundedUnits += s.record.cost(i)
		}
	}
	result.Used = max(result.Used-refundedUnits, 0)
	result.Remaining = min(result.Remaining+refundedUnits, result.Limit)
	if result.Used == 0 {
		result.ResetAfter = 0
	}
	return result
}

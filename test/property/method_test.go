package property_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/ratelimit/ratelimit/core"
)

// An apiMethod is a way to call the limiter. The variants without Results can use the memory
// store's fast path.
type apiMethod string

const (
	methodAllow           apiMethod = "Allow"
	methodWait            apiMethod = "Wait"
	methodPeek            apiMethod = "Peek"
	methodTake            apiMethod = "Take"
	methodTakeWithResults apiMethod = "Take with Results"
	methodReserveInto     apiMethod = "ReserveInto"
	methodReserve         apiMethod = "Reserve with Results"
)

func (m apiMethod) isReservation() bool { return m == methodReserve || m == methodReserveInto }

// A callResult holds everything that an apiMethod returns.
type callResult struct {
	decision    core.Decision
	results     []core.Decision
	reservation *core.Reservation
	err         error
}

// invoke calls the method on limiter. It checks that Wait returns core.ErrRefused exactly when
// it rejects, and then drops that error, which the model does not produce.
func (m apiMethod) invoke(ctx context.Context, limiter *core.Limiter, request core.Request) (result callResult) {
	if m == methodTakeWithResults || m == methodReserve {
		result.results = make([]core.Decision, len(request.Checks))
		request.Results = result.results
	}
	switch check := request.Checks[0]; {
	case m == methodAllow && check.Cost == 1:
		result.decision, result.err = limiter.Allow(ctx, check.Rule, check.Key)
	case m == methodAllow:
		result.decision, result.err = limiter.AllowN(ctx, check.Rule, check.Key, check.Cost)
	case m == methodWait && check.Cost == 1:
		result.decision, result.err = limiter.Wait(ctx, check.Rule, check.Key)
	case m == methodWait:
		result.decision, result.err = limiter.WaitN(ctx, check.Rule, check.Key, check.Cost)
	case m == methodPeek:
		result.decision, result.err = limiter.PeekPlan(ctx, check.Rule, check.Key, request.Plan)
	case m == methodReserve:
		result.reservation, result.err = limiter.Reserve(ctx, request)
	case m == methodReserveInto:
		result.reservation = new(core.Reservation)
		result.err = limiter.ReserveInto(ctx, request, result.reservation)
	default:
		result.decision, result.err = limiter.Take(ctx, request)
	}
	if result.reservation != nil {
		result.decision = result.reservation.Decision
	}
	switch isRejected := m == methodWait && result.decision.Reason != 0; {
	case isRejected != errors.Is(result.err, core.ErrRefused):
		result.err = fmt.Errorf("Wait must return ErrRefused exactly when it rejects: decision %+v, error %v", result.decision, fmt.Sprint(result.err))
	case isRejected:
		result.err = nil
	}
	return result
}

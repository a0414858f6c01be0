package gate

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/response"
)

// writeRejection rolls back the outer instances and responds instead of the handler.
// err is the limiter's error, or nil if the limiter rejected the request.
func (g *Gate[C]) writeRejection(adapter Adapter[C], state *requestState, c C, buffers *requestBuffers, err error) {
	if state.rollBackOuter(rollbackExceptByIP) {
		state.rewriteHeaders(state.responseHeader, &buffers.formatter)
	} else if err == nil {
		state.setHeaders(&buffers.formatter)
	}
	response.SetRejectionHeaders(state.responseHeader, state.decision.RetryAfter)
	status := state.selectStatus(err)
	adapter.Abort(state.writer, &state.request, c, status, func(w http.ResponseWriter, c C) { g.writeBody(w, state, c, status, err) })
}

func (s *requestState) selectStatus(err error) int {
	switch {
	case err == nil:
		return response.RejectionStatus(s.decision.Reason)
	case s.Err() != nil: // the client disconnected, or the request's deadline passed
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// writeBody calls the OnError or OnReject callback, or writes the default body if the
// relevant one is not set. A rejection due to an unavailable store counts as an error.
func (g *Gate[C]) writeBody(w http.ResponseWriter, state *requestState, c C, status int, err error) {
	decision := &state.decision
	switch {
	case err != nil && g.onError != nil:
		g.onError(w, c, err)
	case err != nil:
		if status == http.StatusInternalServerError && g.errorLogThrottle.Allow() {
			g.limiter.Logger().Error("ratelimit: the rate limit check failed (logged at most once a minute)", "cause", err)
		}
		response.WriteError(w, status)
	case decision.Reason == core.Unavailable && g.onError != nil:
		g.onError(w, c, fmt.Errorf("%w: rule %q rejects the request until the store is available", core.ErrUnavailable, decision.Rule))
	case decision.Reason != core.Unavailable && g.onReject != nil:
		g.onReject(w, c, *decision)
	default:
		var buffer [4]string
		g.rejectionWriter.Write(w, decision.Reason, state.listRejectingRules(buffer[:0]))
	}
}

// listRejectingRules returns the names of the rules that rejected the request, the most
// restrictive first. It uses the capacity of rules, which must be empty.
func (s *requestState) listRejectingRules(rules []string) []string {
	rules = append(rules, s.decision.Rule)
	for i := range s.info.rules {
		if result := s.originalResult(i); !result.Allowed && !result.Shadow && !slices.Contains(rules, result.Rule) {
			rules = append(rules, result.Rule)
		}
	}
	return rules
}

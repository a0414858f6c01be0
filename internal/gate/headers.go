package gate

import (
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/response"
)

// setHeaders sets the response's rate-limit headers. The legacy headers describe the
// most restrictive decision of this instance and the outer ones. The IETF headers list
// the rules of all of them.
func (s *requestState) setHeaders(formatter *response.Formatter) {
	if s.sendsLegacyHeaders(&s.decision) && !s.hasStricterOuterDecision() {
		formatter.SetLegacyHeaders(s.responseHeader, &s.decision, s.decidedAtUnixNano, &s.legacyValues)
	}
	if s.info.headerStyle.Includes(response.IETFHeaders) {
		s.setIETFHeaders(s.responseHeader, formatter)
	}
}

// rewriteHeaders sets the headers of this instance and all outer ones again, after a
// rollback. It writes only to header. An outer instance's header map may belong to
// another goroutine, as under http.TimeoutHandler, which later copies header over it.
func (s *requestState) rewriteHeaders(header http.Header, formatter *response.Formatter) {
	var strictest core.Decision
	var strictestState *requestState
	for state := s; state != nil; state = state.outer {
		decision := state.currentDecision()
		if state.hasDecision() && state.sendsLegacyHeaders(&decision) && (strictestState == nil || decision.Tighter(strictest)) {
			strictest = decision
			strictestState = state
		}
	}
	if strictestState != nil {
		formatter.SetLegacyHeaders(header, &strictest, strictestState.decidedAtUnixNano, new(response.LegacyValues))
	}
	s.setIETFHeaders(header, formatter)
}

// sendsLegacyHeaders reports whether this instance would describe decision in the
// legacy headers.
func (s *requestState) sendsLegacyHeaders(decision *core.Decision) bool {
	return s.info.headerStyle.Includes(response.LegacyHeaders) && response.HasHeaderValues(decision)
}

// hasStricterOuterDecision reports whether an outer instance has already set the legacy
// headers from a more restrictive decision.
func (s *requestState) hasStricterOuterDecision() bool {
	for outer := s.outer; outer != nil; outer = outer.outer {
		if outer.hasDecision() && outer.sendsLegacyHeaders(&outer.decision) && outer.decision.Tighter(s.decision) {
			return true
		}
	}
	return false
}

func (s *requestState) setIETFHeaders(header http.Header, formatter *response.Formatter) {
	var buffer [4]core.Decision
	formatter.SetIETFHeaders(header, s.appendResults(buffer[:0], response.IETFHeaders))
}

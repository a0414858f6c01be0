package gate

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/response"
	"github.com/ratelimit/ratelimit/internal/timeoutmark"
)

// A requestState is the state of one request in one middleware instance. It is also the
// context of the request that the next handler receives, and it contains that request,
// so that all three take one allocation. The handler may keep the context, so a
// requestState can outlive its request and is never reused.
type requestState struct {
	context.Context // the incoming request's

	request        http.Request // the copy that the next handler receives
	responseHeader http.Header  // writer.Header(); matchRequest compares its identity
	info           *middlewareInfo
	outer          *requestState // the same request's state in the next outer instance, or nil
	record         *chargeRecord // nil if the request was skipped
	legacyValues   response.LegacyValues
	writer         http.ResponseWriter
	wait           *waitState // nil unless the limiter considered delaying the request
	resolvedClient netip.Addr // the result of Gate.resolveClient

	decision          core.Decision // the combined decision of this instance's rules
	decidedAtUnixNano int64
	timeoutMark       timeoutmark.Mark // only the outermost state's mark is used
	// innerTransitionCount counts how often the request has entered or left the next
	// inner instance. See innerNotEntered and innerFirstPass.
	innerTransitionCount atomic.Int32
	ownership            atomic.Int32 // the recordOwnership of record
}

// requestStateKey is the context key of the innermost *requestState.
type requestStateKey struct{}

// findRequestState returns the innermost state in ctx, or nil.
func findRequestState(ctx context.Context) *requestState {
	state, _ := ctx.Value(requestStateKey{}).(*requestState)
	return state
}

// Value implements context.Context.
func (s *requestState) Value(key any) any {
	switch key.(type) {
	case requestStateKey:
		return s
	case timeoutmark.Key:
		if outerMark := s.Context.Value(key); outerMark != nil {
			return outerMark
		}
		return &s.timeoutMark
	}
	return s.Context.Value(key)
}

// String prevents a logged context from printing the request's headers, which may
// contain credentials.
func (s *requestState) String() string { return fmt.Sprint(s.Context) + ".WithRateLimit" }

// begin copies r into s.request, with s as the copy's context.
func (s *requestState) begin(r *http.Request) {
	s.Context = r.Context()
	s.request = *r.WithContext(s)
	if s.outer != nil {
		s.outer.innerTransitionCount.Add(1)
	}
}

// finish releases the request's resources after the handler returns or panics.
// original is the request that was passed to begin.
func (s *requestState) finish(original *http.Request, buffers *requestBuffers) {
	if s.record != nil {
		s.closeRecord(buffers)
	}
	bufferPool.Put(buffers)
	if s.outer != nil && !s.canInnerStillReject() {
		s.outer.innerTransitionCount.Add(1)
	}
	if s.wait != nil && s.wait.body != nil {
		s.wait.body.release()
	}
	// The server deletes uploaded files, and outer middleware reads the route pattern,
	// through the original request. Each field is written only if it has changed,
	// because other goroutines may be reading that request.
	if original.MultipartForm != s.request.MultipartForm {
		original.MultipartForm = s.request.MultipartForm
	}
	if original.Pattern != s.request.Pattern {
		original.Pattern = s.request.Pattern
	}
}

// hasDecision reports false if the request was skipped or the limiter returned an error.
func (s *requestState) hasDecision() bool { return s.decision.Allowed || s.decision.Reason != 0 }

// Values of requestState.innerTransitionCount.
const (
	innerNotEntered = 0 // the request has not reached the inner instance
	innerFirstPass  = 1 // the request is inside the inner instance for the first time
)

// canInnerStillReject reports whether an inner instance may still reject the request. That
// is possible even after this instance has returned, because http.TimeoutHandler leaves
// the inner handlers running in another goroutine.
func (s *requestState) canInnerStillReject() bool {
	switch s.innerTransitionCount.Load() {
	case innerNotEntered: // if the context has ended, that goroutine may not have reached the inner instance yet
		return s.Err() != nil && (s.decision.Allowed || s.record == nil)
	case innerFirstPass:
		return true
	}
	return false
}

package gate

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/requestkey"
	"github.com/ratelimit/ratelimit/internal/waitnotify"
)

// inlineRuleCount is the largest number of rule bindings whose checks and results need
// no allocations of their own.
const inlineRuleCount = 3

// Serve applies the rate limits to a request. It then either calls the next handler or
// writes a rejection, both through adapter.
func (g *Gate[C]) Serve(adapter Adapter[C], w http.ResponseWriter, r *http.Request, c C) {
	buffers := bufferPool.Get().(*requestBuffers)
	header := w.Header()
	contextState := findRequestState(r.Context())
	outer := contextState.matchRequest(header, r)
	source := requestkey.Source[C]{Request: r, CallbackArg: c}
	if contextState != nil || g.resolver.TrustsAny() {
		source.ResolvedClient = g.resolveClient(r, contextState, outer != nil)
	}

	var checkBuffer [inlineRuleCount]core.Check
	formBeforeCallbacks := r.MultipartForm
	checks := g.readRequest(checkBuffer[:0], adapter, &source, buffers)
	r = source.Request
	if r.MultipartForm != formBeforeCallbacks && r.MultipartForm != nil {
		defer removeUploadedFiles(r.MultipartForm)
	}

	isSkipped := len(checks) == 0
	var state *requestState
	switch {
	case !isSkipped:
		// The combined decision omits shadow rules, so a single shadow rule needs its
		// own result too.
		needsResults := len(checks) > 1 || g.limiter.IsShadow(checks[0].Rule)
		state = newRequestState(&g.info, buffers, needsResults)
	case source.ResolvedClient.IsValid() || len(g.costOptions) > 0:
		// The skipped request still needs a state. Inner instances inherit its client,
		// and without a state, Settle would correct an outer instance's cost instead.
		state = new(requestState)
	default:
		bufferPool.Put(buffers)
		adapter.CallNext(w, r, c, false)
		return
	}
	state.info = &g.info
	state.outer = outer
	state.writer = w
	state.responseHeader = header
	state.resolvedClient = source.ResolvedClient
	state.begin(r)
	defer state.finish(r, buffers)
	if isSkipped {
		adapter.CallNext(w, &state.request, c, false)
		return
	}

	err := g.reserve(state, checks)
	if !state.decision.Allowed {
		g.writeRejection(adapter, state, c, buffers, err)
		return
	}
	state.setHeaders(&buffers.formatter)
	hasRefundOptions := len(g.refundOptions) > 0
	status, statusExplicit := adapter.CallNext(w, &state.request, c, hasRefundOptions)
	if hasRefundOptions {
		g.applyRefunds(state, status, statusExplicit)
	}
}

// reserve calls the limiter, which may delay the request, and stores the decision in
// state. If it returns an error, state.decision remains the zero value.
func (g *Gate[C]) reserve(state *requestState, checks []core.Check) error {
	record := state.record
	for i := range record.costs {
		record.costs[i] = checks[i].Cost
	}
	var decidedAt time.Time
	request := core.Request{
		Checks:    checks,
		MaxWait:   g.maxWait,
		Pace:      true,
		Results:   record.results,
		OnWait:    state.beginWait,
		DecidedAt: &decidedAt,
	}
	err := g.limiter.ReserveInto(waitContext{state}, request, &record.reservation)
	if state.wait != nil {
		state.wait.restartTimeouts(&state.request)
	}
	if err != nil {
		return err
	}
	state.decision = record.reservation.Decision
	state.decidedAtUnixNano = decidedAt.UnixNano()
	if state.decision.Waited > 0 {
		waitnotify.Report(state.writer)
	}
	return nil
}

// applyRefunds runs the RefundIf options on the status that Adapter.CallNext returned.
func (g *Gate[C]) applyRefunds(state *requestState, status int, statusExplicit bool) {
	// A handler that wrote nothing because its client disconnected did not succeed.
	if status == 0 || !statusExplicit && state.Err() != nil {
		return
	}
	for _, option := range g.refundOptions {
		if option.shouldRefund(status) {
			_ = state.record.reservation.Refund(state, option.rules...) // the store logs its own failures
		}
	}
}

// Package shedgate is the load-shedding request flow that the net/http and gin adapters
// share. An adapter calls [Gate.ShouldSkip] and [Gate.Admit], runs the handler, and
// then ends the [Admission]. The type parameter C is the argument of the user's
// callbacks: *http.Request or *gin.Context.
package shedgate

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/gate"
	"github.com/ratelimit/ratelimit/internal/response"
	"github.com/ratelimit/ratelimit/internal/validation"
	"github.com/ratelimit/ratelimit/shed"
)

// maxRetryAfterSeconds is the largest Retry-After of a shed request.
const maxRetryAfterSeconds = 3

// An Aborter responds instead of the next handler; see [gate.Adapter].
type Aborter[C any] interface {
	Abort(w http.ResponseWriter, r *http.Request, c C, status int, respond func(http.ResponseWriter, C))
}

// A Gate is one load-shedding middleware instance. Skip, Priority, Route and OnShed
// implement the adapters' options, where they are documented in full.
type Gate[C any] struct {
	shedder     *shed.Shedder
	skipFuncs   []func(C) bool
	getPriority func(C) shed.Priority
	getRoute    func(C) string
	onShed      func(http.ResponseWriter, C)

	errs validation.Errors
}

// New returns a gate. It panics with all the validation errors if shedder or any of the
// options is invalid.
func New[C any, O ~func(*Gate[C])](shedder *shed.Shedder, options []O) *Gate[C] {
	g := &Gate[C]{shedder: shedder, onShed: func(w http.ResponseWriter, _ C) { response.WriteOverloaded(w) }}
	g.errs.AddIf(shedder == nil, "ratelimit: Shed: the shedder is nil")
	for _, option := range options {
		g.errs.AddIf(option == nil, "ratelimit: Shed: an option is nil")
		if option != nil {
			option(g)
		}
	}
	if err := g.errs.Err(); err != nil {
		panic(err)
	}
	return g
}

// Skip adds a predicate for requests that bypass the shedder.
func (g *Gate[C]) Skip(shouldSkip func(C) bool) {
	g.errs.AddIf(shouldSkip == nil, "ratelimit: ShedSkip: the function is nil")
	g.skipFuncs = append(g.skipFuncs, shouldSkip)
}

// Priority sets the function that returns a request's priority.
func (g *Gate[C]) Priority(getPriority func(C) shed.Priority) {
	g.errs.AddIf(getPriority == nil, "ratelimit: ShedPriority: the function is nil")
	g.errs.AddIf(g.getPriority != nil, "ratelimit: ShedPriority is given twice")
	g.getPriority = getPriority
}

// Route sets the function whose result overrides the router's route pattern.
func (g *Gate[C]) Route(getRoute func(C) string) {
	g.errs.AddIf(getRoute == nil, "ratelimit: ShedRoute: the function is nil")
	g.errs.AddIf(g.getRoute != nil, "ratelimit: ShedRoute is given twice")
	g.getRoute = getRoute
}

// OnShed replaces the default response to a shed request.
func (g *Gate[C]) OnShed(respond func(http.ResponseWriter, C)) {
	g.errs.AddIf(respond == nil, "ratelimit: OnShed: the function is nil")
	g.onShed = respond
}

// ShouldSkip reports whether the request bypasses the shedder.
func (g *Gate[C]) ShouldSkip(c C) bool {
	for _, skipFunc := range g.skipFuncs {
		if skipFunc(c) {
			return true
		}
	}
	return false
}

// Admit reports whether the shedder admits the request. If not, it refunds the charges
// of outer rate-limiting middleware, and responds through aborter.
func (g *Gate[C]) Admit(aborter Aborter[C], w http.ResponseWriter, r *http.Request, c C) (Admission, bool) {
	priority := shed.Normal
	if g.getPriority != nil {
		priority = g.getPriority(c)
	}
	admission := Admission{request: r}
	if g.getRoute != nil {
		admission.customRoute = g.getRoute(c)
	}
	var isAdmitted bool
	admission.ticket, isAdmitted = g.shedder.Admit(priority)
	if !isAdmitted {
		gate.RollBackCharges(r.Context(), w, r)
		response.SetRejectionHeaders(w.Header(), pickRetryAfter())
		aborter.Abort(w, r, c, http.StatusServiceUnavailable, g.onShed)
	}
	return admission, isAdmitted
}

// pickRetryAfter returns a random delay, so that clients that were rejected at the same
// time do not all retry at the same time.
func pickRetryAfter() time.Duration {
	return time.Duration(1+rand.IntN(maxRetryAfterSeconds)) * time.Second
}

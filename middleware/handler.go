package middleware

import (
	"log/slog"
	"net/http"
	"sync"

	"github.com/ratelimit/ratelimit/internal/gate"
)

// A handler is the rate-limiting http.Handler. It implements [gate.Adapter] for
// net/http.
type handler struct {
	gate     *gate.Gate[*http.Request]
	next     http.Handler
	logger   func() *slog.Logger
	warnOnce sync.Once
}

// A router is a ServeMux, or a type that embeds a ServeMux.
type router interface {
	Handler(r *http.Request) (h http.Handler, pattern string)
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.gate.Serve(h, w, r, r) }

func (*handler) Request(r *http.Request) *http.Request { return r }

// Route returns the pattern that the innermost of the routers after h would match. If
// no router follows h, it returns the pattern that an outer router has set in r.
func (h *handler) Route(r *http.Request) (method, pattern string) {
	pattern = r.Pattern
	hasInnerRouter := false
	for next := h.next; ; {
		switch inner := next.(type) {
		case *handler:
			next = inner.next
			continue
		case router:
			if r.Method == http.MethodConnect {
				return "", "" // on a CONNECT redirect, ServeMux returns the client's path as the pattern
			}
			next, pattern = inner.Handler(r)
			hasInnerRouter = true
			continue
		}
		break
	}
	if pattern == "" && !hasInnerRouter {
		h.warnOnce.Do(func() {
			h.logger().Warn("ratelimit: ByAPI found no route pattern, so all routes share one key; register the middleware inside the router or directly around a ServeMux, or use ByAPIFunc")
		})
	}
	return "", pattern
}

func (h *handler) CallNext(w http.ResponseWriter, r, _ *http.Request, needsStatus bool) (status int, statusExplicit bool) {
	if !needsStatus {
		h.next.ServeHTTP(w, r)
		return 0, false
	}
	writer := &statusWriter{ResponseWriter: w, status: http.StatusOK, ctx: r.Context()}
	h.next.ServeHTTP(writer, r)
	return writer.status, writer.statusExplicit
}

func (h *handler) Abort(w http.ResponseWriter, r, _ *http.Request, status int, respond func(http.ResponseWriter, *http.Request)) {
	writer := &statusWriter{ResponseWriter: w, status: status, ctx: r.Context()}
	respond(writer, r)
	writer.startResponse()
}

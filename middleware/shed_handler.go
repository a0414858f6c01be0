package middleware

import (
	"bufio"
	"net"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/shedgate"
)

// A shedHandler is the load-shedding http.Handler.
type shedHandler struct {
	gate    *shedGate
	next    http.Handler
	aborter handler // only its Abort method is used
}

func (h *shedHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if h.gate.ShouldSkip(r) {
		h.next.ServeHTTP(w, r)
		return
	}
	admission, admitted := h.gate.Admit(&h.aborter, w, r, r)
	if !admitted {
		return
	}
	writer := &shedWriter{statusWriter{ResponseWriter: w, status: http.StatusOK, ctx: r.Context()}, admission, r}
	hasReturned := false
	defer func() {
		if !hasReturned {
			writer.Discard()
		}
	}()
	h.next.ServeHTTP(writer, r)
	writer.complete()
	hasReturned = true
}

// A shedRouter is a shedHandler that wraps a router. It exposes the router, so that
// ByAPI in outer middleware can still find the route pattern.
type shedRouter struct {
	*shedHandler
	router
}

// findInnerRouter returns next as a router, skipping any rate-limiting handlers around
// it. It returns nil if there is no router.
func findInnerRouter(next http.Handler) router {
	for {
		rateLimiter, isRateLimiter := next.(*handler)
		if !isRateLimiter {
			inner, _ := next.(router)
			return inner
		}
		next = rateLimiter.next
	}
}

// A shedWriter releases the request's permit early if the handler flushes, upgrades or
// hijacks the connection, because such a response can stay open indefinitely.
type shedWriter struct {
	statusWriter
	shedgate.Admission
	request *http.Request
}

func (w *shedWriter) complete() { w.Complete(w.status, w.request.Pattern) }

func (w *shedWriter) WriteHeader(status int) {
	w.statusWriter.WriteHeader(status)
	if status == http.StatusSwitchingProtocols {
		w.Discard()
	}
}

func (w *shedWriter) Flush() { _ = w.FlushError() }

func (w *shedWriter) FlushError() error {
	w.complete()
	return w.statusWriter.FlushError()
}

func (w *shedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.Discard()
	return w.statusWriter.Hijack()
}

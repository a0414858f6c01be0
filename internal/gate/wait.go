package gate

import (
	"net/http"
	"time"
)

// handlerTimeoutDivisor reserves a quarter of a server timeout for the handler, if that
// timeout cannot be suspended while the request waits.
const handlerTimeoutDivisor = 4

// A waitState manages a request's connection while the limiter delays the request. It
// ensures that the delay does not count against the server's ReadTimeout and
// WriteTimeout, and that the server detects a client that disconnects.
//
// Errors from setting a deadline are ignored. They occur only if the connection is
// closed, which also cancels the request's context.
type waitState struct {
	deadline time.Time      // the latest admission time; set only by waitContext.Deadline
	server   *http.Server   // set by beginWait
	conn     deadlineSetter // nil if other middleware hides the server's ResponseWriter
	body     *readAheadBody // nil unless the request is HTTP/1 and has a body
}

// A deadlineSetter is the server's own ResponseWriter, which controls the connection's
// deadlines.
type deadlineSetter interface {
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// findDeadlineSetter unwraps w until it finds a deadlineSetter. It returns nil if a
// wrapper has no Unwrap method.
func findDeadlineSetter(w http.ResponseWriter) deadlineSetter {
	for {
		switch writer := w.(type) {
		case deadlineSetter:
			return writer
		case interface{ Unwrap() http.ResponseWriter }:
			w = writer.Unwrap()
		default:
			return nil
		}
	}
}

// findServer returns the server that received the request, or nil.
func (s *requestState) findServer() *http.Server {
	server, _ := s.Context.Value(http.ServerContextKey).(*http.Server)
	return server
}

// beginWait clears the connection's write deadline. If the request has an HTTP/1 body, it starts to
// read that ahead, under the existing read deadline; for any other body it clears the read deadline
// too. The limiter calls it before the request first sleeps.
func (s *requestState) beginWait() {
	server := s.findServer()
	if server == nil {
		return
	}
	if s.wait == nil {
		s.wait = new(waitState)
	}
	wait := s.wait
	wait.server = server
	wait.conn = findDeadlineSetter(s.writer)
	if wait.conn != nil && server.WriteTimeout > 0 {
		_ = wait.conn.SetWriteDeadline(time.Time{})
	}
	switch {
	case !hasBody(&s.request):
	case s.request.ProtoMajor == 1:
		wait.body = startReadAhead(&s.request)
	case wait.conn != nil && server.ReadTimeout > 0:
		_ = wait.conn.SetReadDeadline(time.Time{})
	}
}

// restartTimeouts runs when the wait has ended. It stops reading ahead, and restarts the
// server's timeouts from the current time.
func (w *waitState) restartTimeouts(r *http.Request) {
	if w.conn != nil && w.server.ReadTimeout > 0 && hasBody(r) {
		deadline := time.Now().Add(w.server.ReadTimeout)
		isFormParsed := r.MultipartForm != nil || len(r.PostForm) > 0
		if w.body == nil {
			_ = w.conn.SetReadDeadline(deadline)
		} else if !isFormParsed { // a parsed form has already been read from the connection
			w.body.setReadDeadline(w.conn, deadline)
		}
	}
	if w.body != nil {
		w.body.stop()
	}
	if w.conn != nil && w.server.WriteTimeout > 0 {
		_ = w.conn.SetWriteDeadline(time.Now().Add(w.server.WriteTimeout))
	}
}

// A waitContext is the context that the limiter receives. If the server's timeouts
// cannot be suspended, it reports an earlier deadline than the request's own. The
// limiter then rejects a request that would be admitted too late to get a response.
type waitContext struct{ *requestState }

// Deadline implements context.Context.
func (c waitContext) Deadline() (time.Time, bool) {
	deadline, hasDeadline := c.Context.Deadline()
	timeout := c.findUnsuspendableTimeout()
	if timeout == 0 {
		return deadline, hasDeadline
	}
	if c.wait == nil {
		maxWait := timeout - timeout/handlerTimeoutDivisor - c.sumOuterDelays()
		c.wait = &waitState{deadline: time.Now().Add(maxWait)}
	}
	if !hasDeadline || c.wait.deadline.Before(deadline) {
		return c.wait.deadline, true
	}
	return deadline, true
}

// sumOuterDelays returns how long the outer instances have delayed the request since
// the server's timeouts last started.
func (s *requestState) sumOuterDelays() time.Duration {
	var total time.Duration
	for outer := s.outer; outer != nil; outer = outer.outer {
		if outer.wait != nil && outer.wait.conn != nil {
			break // that instance restarted the timeouts
		}
		total += outer.decision.Waited
	}
	return total
}

// findUnsuspendableTimeout returns the shortest server timeout that would keep running
// during a wait because the connection's deadlines are inaccessible. It returns 0 if
// there is none.
func (s *requestState) findUnsuspendableTimeout() time.Duration {
	server := s.findServer()
	if server == nil || findDeadlineSetter(s.writer) != nil {
		return 0
	}
	timeout := max(server.WriteTimeout, 0)
	if server.ReadTimeout > 0 && hasBody(&s.request) && (timeout == 0 || server.ReadTimeout < timeout) {
		timeout = server.ReadTimeout
	}
	return timeout
}

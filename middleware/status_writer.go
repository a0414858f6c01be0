package middleware

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
)

// A statusWriter records a response's status, and sends a default status if the handler
// sets none. It forwards flushing, hijacking and ReadFrom to the writer that it wraps.
type statusWriter struct {
	http.ResponseWriter
	status     int
	hasStarted bool
	ctx        context.Context // the request's
	// statusExplicit is false if the handler wrote nothing. It is also false for a 200
	// without a body after the client has disconnected, because routers such as gin write
	// that status on behalf of a handler that wrote nothing.
	statusExplicit bool
}

func (w *statusWriter) WriteHeader(status int) {
	if !w.hasStarted && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		w.status = status
		w.hasStarted = true
		w.statusExplicit = status != http.StatusOK || w.ctx.Err() == nil
	}
	w.ResponseWriter.WriteHeader(status)
}

// startResponse sends the default status unless the response has already started.
func (w *statusWriter) startResponse() {
	// A 200 stays implicit, so that the wrapped writer can still detect the content type.
	if !w.hasStarted && w.status != http.StatusOK {
		w.ResponseWriter.WriteHeader(w.status)
	}
	w.hasStarted = true
}

func (w *statusWriter) Write(body []byte) (int, error) {
	w.startResponse()
	w.statusExplicit = w.statusExplicit || len(body) > 0
	return w.ResponseWriter.Write(body)
}

func (w *statusWriter) ReadFrom(body io.Reader) (int64, error) {
	w.startResponse()
	w.statusExplicit = true
	return io.Copy(w.ResponseWriter, body)
}

func (w *statusWriter) Flush() { _ = w.FlushError() }

func (w *statusWriter) FlushError() error {
	w.startResponse()
	w.statusExplicit = true
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *statusWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil && !w.hasStarted {
		w.status = http.StatusSwitchingProtocols
		w.hasStarted = true
		w.statusExplicit = true
	}
	return conn, buffered, err
}

func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

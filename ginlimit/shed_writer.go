package ginlimit

import (
	"bufio"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/internal/shedgate"
)

// runAdmittedHandlers runs the remaining handlers, and ends the admission even if they
// panic.
func runAdmittedHandlers(c *gin.Context, admission shedgate.Admission) {
	w := &shedWriter{c.Writer, admission, c.FullPath()}
	c.Writer = w
	status := 0
	defer func() {
		if c.Writer == gin.ResponseWriter(w) {
			c.Writer = w.ResponseWriter
		}
		if status == 0 {
			w.Discard()
		} else {
			w.Complete(status, w.pattern)
		}
	}()
	status, _ = adapter{}.CallNext(w, c.Request, c, true)
}

// A shedWriter releases the request's permit early if the handler flushes, upgrades or
// hijacks the connection, because such a response can stay open indefinitely.
type shedWriter struct {
	gin.ResponseWriter
	shedgate.Admission
	pattern string
}

func (w *shedWriter) WriteHeader(status int) {
	w.ResponseWriter.WriteHeader(status)
	if status == http.StatusSwitchingProtocols {
		w.Discard()
	}
}

func (w *shedWriter) Flush() {
	w.Complete(w.Status(), w.pattern)
	w.ResponseWriter.Flush()
}

func (w *shedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.Discard()
	return w.ResponseWriter.Hijack()
}

func (w *shedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

package gate

import (
	"bytes"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
)

// maxFormBytes is the most that is recorded. It equals net/http's own limit on a
// URL-encoded form.
const maxFormBytes = 10 << 20

// A formRecorder wraps a form's body and records the bytes that the user's callbacks
// read. Request.FormValue consumes the body as a side effect, but the handler may need
// the raw bytes, for example to verify a signature or to proxy the request.
type formRecorder struct {
	io.ReadCloser // the original body

	recorded   []byte
	reachedEOF bool
	isStopped  bool // set after maxFormBytes or restoreBody
}

// startFormRecorder replaces r.Body with a recorder and returns it. It returns nil
// unless r has an unparsed form whose declared length is at most maxFormBytes.
func startFormRecorder(r *http.Request) *formRecorder {
	if !hasBody(r) || r.ContentLength > maxFormBytes || r.PostForm != nil {
		return nil
	}
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	mediaType = strings.TrimSpace(mediaType)
	if !strings.EqualFold(mediaType, "application/x-www-form-urlencoded") && !strings.EqualFold(mediaType, "multipart/form-data") {
		return nil
	}
	recorder := &formRecorder{ReadCloser: r.Body}
	r.Body = recorder
	return recorder
}

func hasBody(r *http.Request) bool {
	return r.Body != nil && r.Body != http.NoBody && r.ContentLength != 0
}

func (f *formRecorder) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	if f.isStopped || len(f.recorded)+n > maxFormBytes {
		f.stop()
	} else {
		f.recorded = append(f.recorded, p[:n]...)
		f.reachedEOF = err == io.EOF
	}
	return n, err
}

// restoreBody makes r.Body readable from its start again, and stops recording. If a
// callback has replaced r.Body, the callback is assumed to have restored it, unless
// form parsing has consumed the replacement too.
func (f *formRecorder) restoreBody(r *http.Request) {
	isStillBody := r.Body == io.ReadCloser(f)
	switch {
	case len(f.recorded) > 0 && f.reachedEOF && (isStillBody || r.PostForm != nil):
		r.Body = io.NopCloser(bytes.NewReader(f.recorded))
	case len(f.recorded) > 0 && isStillBody:
		r.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(f.recorded), f.ReadCloser), f.ReadCloser}
	case isStillBody:
		r.Body = f.ReadCloser
	}
	f.stop()
}

func (f *formRecorder) stop() {
	f.recorded = nil
	f.isStopped = true
}

// removeUploadedFiles deletes the temporary files of a form that a callback parsed. The
// server does not delete them if the callback received a copy of the server's request.
func removeUploadedFiles(form *multipart.Form) { _ = form.RemoveAll() }

package admin

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
)

// refreshIntervalSeconds is the auto-refresh interval. page.html states it too.
const refreshIntervalSeconds = "5"

// A responder writes the response to one request, as HTML or JSON. It ignores errors
// from writing the body, which mean that the client has disconnected.
type responder struct {
	w      http.ResponseWriter
	isJSON bool
	nonce  string // allows the inline style sheet under the Content-Security-Policy
}

// newResponder selects the format, and sets the headers that every response has.
func newResponder(w http.ResponseWriter, r *http.Request) *responder {
	accept := r.Header.Get("Accept")
	prefersJSON := strings.Contains(accept, jsonMediaType) && !strings.Contains(accept, "text/html")
	out := &responder{w: w, isJSON: prefersJSON || r.URL.Query().Get("format") == "json", nonce: rand.Text()}
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy",
		"default-src 'none'; style-src 'nonce-"+out.nonce+"'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	return out
}

func (out *responder) writeHeader(status int, contentType string) {
	if status == http.StatusMethodNotAllowed {
		out.w.Header().Set("Allow", "GET, HEAD, POST")
	}
	out.w.Header().Set("Content-Type", contentType)
	out.w.WriteHeader(status)
}

// writeError responds with only the message of err, as JSON or plain text.
func (out *responder) writeError(err error) {
	if out.isJSON {
		out.writeJSON(getStatusCode(err), map[string]string{"error": err.Error()})
		return
	}
	out.writeHeader(getStatusCode(err), "text/plain; charset=utf-8")
	_, _ = out.w.Write([]byte(err.Error() + "\n"))
}

func (out *responder) writeJSON(status int, value any) {
	out.writeHeader(status, jsonMediaType)
	encoder := json.NewEncoder(out.w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value)
}

func (out *responder) writePage(status int, data pageData) {
	data.Nonce = out.nonce
	if data.AutoRefresh {
		out.w.Header().Set("Refresh", refreshIntervalSeconds)
	}
	out.writeHeader(status, "text/html; charset=utf-8")
	_ = getPageTemplate().Execute(out.w, data)
}

// writeRedirect keeps link relative. http.Redirect would resolve link against the
// request's path, from which http.StripPrefix may have removed a prefix.
func (out *responder) writeRedirect(link string) {
	out.w.Header().Set("Location", link)
	out.w.WriteHeader(http.StatusSeeOther)
}

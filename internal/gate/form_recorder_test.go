package gate

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

const formBody = "user=ann&password=secret"

func newFormRequest() *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(formBody))
	r.Header.Set("Content-Type", "Application/X-WWW-Form-URLEncoded ; charset=utf-8")
	return r
}

func TestFormRecorder_RestoresBody(t *testing.T) {
	for name, test := range map[string]struct {
		callback func(*http.Request)
		expected string
	}{
		"not read":    {func(*http.Request) {}, formBody},
		"partly read": {func(r *http.Request) { _, _ = r.Body.Read(make([]byte, 3)) }, formBody},
		"parsed":      {func(r *http.Request) { r.FormValue("user") }, formBody},
		"replaced": {func(r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			r.Body = io.NopCloser(strings.NewReader("replacement"))
		}, "replacement"},
	} {
		r := newFormRequest()
		recorder := startFormRecorder(r)
		test.callback(r)
		recorder.restoreBody(r)
		if actual, err := io.ReadAll(r.Body); string(actual) != test.expected || err != nil {
			t.Errorf("%s: body = %q with error %v, expected %q", name, actual, err, test.expected)
		}
	}
}

func TestStartFormRecorder_IgnoresOtherBodies(t *testing.T) {
	for name, modify := range map[string]func(*http.Request){
		"JSON":           func(r *http.Request) { r.Header.Set("Content-Type", "application/json") },
		"empty":          func(r *http.Request) { r.Body = http.NoBody },
		"too large":      func(r *http.Request) { r.ContentLength = maxFormBytes + 1 },
		"already parsed": func(r *http.Request) { r.FormValue("user") },
	} {
		r := newFormRequest()
		modify(r)
		if startFormRecorder(r) != nil {
			t.Errorf("%s: startFormRecorder returned a recorder, expected nil", name)
		}
	}
}

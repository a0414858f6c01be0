package middleware_test

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/middleware"
)

func TestByAPI_FindsRoutePattern(t *testing.T) {
	limit := middleware.Limit(core.FixedWindow(0, time.Hour), middleware.ByAPI(),
		middleware.OnReject(func(w http.ResponseWriter, _ *http.Request, d core.Decision) { fmt.Fprint(w, d.Key) }))
	newMux := func(h http.Handler, patterns ...string) *http.ServeMux {
		mux := http.NewServeMux()
		for _, pattern := range patterns {
			mux.Handle(pattern, h)
		}
		return mux
	}
	notFound := http.NotFoundHandler()
	appMux := newMux(notFound, "GET /v1/orders/{id}", "/dirs/{name}/", "/any/{id}")
	for _, test := range []struct {
		app               http.Handler
		request, expected string
	}{
		{newMux(limit(notFound), "GET /v1/orders/{id}"), "GET /v1/orders/7", "api:GET /v1/orders/{id}"},
		{limit(appMux), "HEAD /v1/orders/7", "api:GET /v1/orders/{id}"},
		{limit(newMux(appMux, "/v1/")), "GET /v1/orders/7", "api:GET /v1/orders/{id}"},
		{newMux(limit(appMux), "/v1/"), "GET /v1/orders/7", "api:GET /v1/orders/{id}"},
		{limit(appMux), "MADEUP /any/7", "api:/any/{id}"},
		{limit(appMux), "GET /dirs/7", "api:/dirs/{name}/"},
		{limit(appMux), "GET /x/../dirs/7", "api:/dirs/{name}/"},
		{limit(appMux), "CONNECT /dirs/7", "api:unmatched"},
		{limit(appMux), "POST /v1/orders/7", "api:unmatched"},
	} {
		method, path, _ := strings.Cut(test.request, " ")
		w := httptest.NewRecorder()
		test.app.ServeHTTP(w, httptest.NewRequest(method, path, nil))
		if actual := w.Body.String(); actual != test.expected {
			t.Errorf("%s has key %q, expected %q", test.request, actual, test.expected)
		}
	}
}

func TestByAPI_WarnsOnceWithoutRouter(t *testing.T) {
	var log bytes.Buffer
	limiter, err := core.New(core.Config{
		Rules:  []core.Rule{{Name: "r", Limit: core.FixedWindow(9, time.Hour)}},
		Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	if err != nil {
		t.Fatal(err)
	}
	app := middleware.New(limiter, middleware.Rule("r", middleware.ByAPI()))(http.NotFoundHandler())
	for range 3 {
		app.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}
	if warningCount := strings.Count(log.String(), "ByAPIFunc"); warningCount != 1 {
		t.Errorf("logged %d warnings, expected 1: %s", warningCount, &log)
	}
}

// The server deletes uploaded files only if it finds the form on the original request.
func TestHandler_CopiesPatternAndFormToOriginalRequest(t *testing.T) {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	if err := form.WriteField("a", "b"); err != nil || form.Close() != nil {
		t.Fatal(err)
	}
	r := httptest.NewRequest(http.MethodPost, "/upload", &body)
	r.Header.Set("Content-Type", form.FormDataContentType())

	mux := http.NewServeMux()
	mux.HandleFunc("POST /upload", func(_ http.ResponseWriter, r *http.Request) { r.FormValue("a") })
	middleware.Limit(core.FixedWindow(1, time.Hour), middleware.ByIP())(mux).ServeHTTP(httptest.NewRecorder(), r)
	if r.MultipartForm == nil || r.Pattern != "POST /upload" {
		t.Errorf("MultipartForm = %v and Pattern = %q, expected both to be set", r.MultipartForm, r.Pattern)
	}
}

func TestRefundIf_ReceivesFinalStatus(t *testing.T) {
	for expected, handler := range map[int]http.HandlerFunc{
		http.StatusOK: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, io.LimitReader(strings.NewReader("hello"), 5))
			if err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Hour)); err != nil {
				t.Error(err)
			}
		},
		http.StatusForbidden: func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusForbidden)
			w.(http.Flusher).Flush()
		},
		http.StatusSwitchingProtocols: func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := w.(http.Hijacker).Hijack()
			if err != nil {
				panic(err)
			}
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
			conn.Close()
		},
	} {
		observedStatus := make(chan int, 1)
		limit := middleware.Limit(core.FixedWindow(1, time.Hour), middleware.ByIP(),
			middleware.RefundIf(func(status int) bool { observedStatus <- status; return false }))
		server := httptest.NewServer(limit(handler))
		response, err := server.Client().Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if actual := <-observedStatus; actual != expected || response.StatusCode != expected {
			t.Errorf("RefundIf received %d and the client received %d, expected %d", actual, response.StatusCode, expected)
		}
		server.Close()
	}
}

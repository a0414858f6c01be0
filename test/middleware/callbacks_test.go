package middleware_test

import (
	"bytes"
	"context"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

const urlEncodedType = "application/x-www-form-urlencoded"

// newCallbackConfigs returns one configuration for each kind of callback that receives
// the request. Each calls read from that callback.
func newCallbackConfigs(read func(*http.Request)) map[string]Middleware {
	readThenReturnEmpty := func(r *http.Request) string { read(r); return "" }
	return map[string]Middleware{
		"key":         {Rule("r", Combine(Global, ByFunc("f", readThenReturnEmpty)))},
		"Plan":        {Rule("r", ByIP), Plan(readThenReturnEmpty)},
		"Cost":        {Rule("r", ByIP), Cost(func(r *http.Request) int64 { read(r); return 1 })},
		"CustomLimit": {Rule("r", ByIP), CustomLimit(func(r *http.Request) core.Limit { read(r); return core.Limit{} })},
		"Skip":        {Rule("r", ByIP), Skip(func(r *http.Request) bool { read(r); return false })},
		"skipped":     {Rule("r", ByIP), Skip(func(r *http.Request) bool { read(r); return true })},
	}
}

func readAndRestore(r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
}

func peekAndRestore(r *http.Request) {
	start, _ := io.ReadAll(io.LimitReader(r.Body, 3))
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(start), r.Body))
}

func readForm(r *http.Request) { r.FormValue("user") }

func sendPost(ctx context.Context, app http.Handler, path, contentType, body string) *httptest.ResponseRecorder {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, path, strings.NewReader(body))
	w := httptest.NewRecorder()
	r.Header.Set("Content-Type", contentType)
	app.ServeHTTP(w, r)
	return w
}

func buildMultipartBody(t *testing.T) (contentType, body string) {
	var text strings.Builder
	form := multipart.NewWriter(&text)
	file, err := form.CreateFormFile("file", "a.txt")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := file.Write(bytes.Repeat([]byte("x"), 9000)); err != nil || form.WriteField("password", "secret") != nil || form.Close() != nil {
		t.Fatal("the form could not be written")
	}
	return form.FormDataContentType(), text.String()
}

func echoBody(c HandlerContext) { _, _ = io.Copy(c, c.Request.Body) }

func TestCallbacks_LeaveBodyReadable(t *testing.T) {
	multipartType, multipartBody := buildMultipartBody(t)
	bodies := map[string]string{urlEncodedType: "user=ann&password=secret", multipartType: multipartBody, "application/json": `{"user":"ann"}`}
	readers := map[string]func(*http.Request){
		"FormValue": readForm, "read and restore": readAndRestore, "peek and restore": peekAndRestore,
		"restore, then FormValue": func(r *http.Request) { readAndRestore(r); readForm(r) },
	}
	RunOnEachAdapter(t, func(t *testing.T, newApp AppFactory) {
		limiter := NewMemoryLimiter(t, SingleRule(core.FixedWindow(1e6, Day))...)
		for readerName, read := range readers {
			for callbackName, m := range newCallbackConfigs(read) {
				rawBodyApp := newApp(limiter, echoBody, m, m)
				parsedFormApp := newApp(limiter, func(c HandlerContext) { _, _ = io.WriteString(c, c.Request.FormValue("password")) }, m, m)
				for contentType, body := range bodies {
					if actual := sendPost(t.Context(), rawBodyApp, "/a", contentType, body).Body.String(); actual != body {
						t.Errorf("%s in %s, %s: body = %.40q, expected the request's body", readerName, callbackName, contentType, actual)
					}
					if actual := sendPost(t.Context(), parsedFormApp, "/a", contentType, body).Body.String(); actual != "secret" && contentType != "application/json" {
						t.Errorf("%s in %s, %s: password = %q, expected secret", readerName, callbackName, contentType, actual)
					}
				}
			}
		}
	})
}

func TestCallbacks_UploadedFilesAreRemoved(t *testing.T) {
	contentType, body := buildMultipartBody(t)
	dir := t.TempDir()
	for _, name := range []string{"TMPDIR", "TMP"} {
		t.Setenv(name, dir)
	}
	for adapter, newWrapper := range WrapperFactories {
		for callbackName, m := range newCallbackConfigs(func(r *http.Request) { _ = r.ParseMultipartForm(1) }) {
			app := stripPrefix(newWrapper(NewMemoryLimiter(t, SingleRule(core.FixedWindow(1, Day))...), m)(NewHandler(func(c HandlerContext) {
				if file, _, err := c.Request.FormFile("file"); err == nil {
					defer file.Close()
					_, _ = io.Copy(c, file)
				}
			})))
			response := sendPost(t.Context(), app, "/v1/a", contentType, body)
			sendPost(t.Context(), app, "/v1/a", contentType, body) // rejected, unless skipped
			if remainingFiles, err := os.ReadDir(dir); response.Body.Len() != 9000 || len(remainingFiles) > 0 || err != nil {
				t.Fatalf("%s, %s: the handler read %d bytes, and %d files remain, expected 9000 and 0: %v", adapter, callbackName, response.Body.Len(), len(remainingFiles), err)
			}
		}
	}
}

var loginRule = core.Rule{Name: "r", Limit: core.SlidingLog(5, time.Minute), Lockout: 15 * time.Minute}

func TestRefundIf_KeepsChargeAfterDisconnect(t *testing.T) {
	loginConfig := Middleware{Rule("r", ByIP), RefundIfStatus(200)}
	newNetHTTPAroundGinApp := func(limiter *core.Limiter, handle func(HandlerContext), configs ...Middleware) http.Handler {
		return NewNetHTTPWrapper(limiter, configs[0])(NewGinApp(limiter, handle))
	}
	for name, newApp := range map[string]AppFactory{"net-http": NewNetHTTPApp, "gin": NewGinApp, "net-http around gin": newNetHTTPAroundGinApp} {
		t.Run(name, func(t *testing.T) {
			storetest.RunOnEachStore(t, func(t *testing.T, store storetest.Backend) {
				var successCount, failureCount int
				app := newApp(store.NewLimiter(t, loginRule), func(c HandlerContext) {
					<-c.Request.Context().Done()
					if IsPathB(c.Request) {
						successCount++
						_, _ = io.WriteString(c, "logged in")
					} else {
						failureCount++
					}
				}, loginConfig)
				for _, path := range []string{"/b", "/a"} {
					for range 12 {
						ctx, cancel := context.WithCancel(t.Context())
						time.AfterFunc(100*time.Millisecond, cancel)
						SendGet(ctx, app, path)
					}
				}
				if successCount != 12 || failureCount != 5 {
					t.Errorf("the handler ran for %d successful and %d failed logins, expected 12 and 5", successCount, failureCount)
				}
			})
		})
	}
}

func TestRejection_IsNotCacheable(t *testing.T) {
	addCacheHeaders := newTransformWrapper(func(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, *http.Request) {
		for name, value := range map[string]string{"Cache-Control": "public, max-age=60", "CDN-Cache-Control": "max-age=60", "X-Accel-Expires": "60"} {
			w.Header().Set(name, value)
		}
		return w, r
	})
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		for _, responseOption := range []Option{WithAllHeaders, rejectWithKey, OnError(func(http.ResponseWriter, *http.Request, error) {})} {
			app := addCacheHeaders(newApp(store.NewLimiter(t, SingleRule(core.FixedWindow(1, time.Minute))...), HandleByHeaders, Middleware{Rule("r", ByIP), Cost(IntHeaderValue("Cost")), responseOption}))
			time.Sleep(time.Minute)
			noCacheHeaders := []string{"Cache-Control: no-store", "CDN-Cache-Control: ", "X-Accel-Expires: "}
			for _, s := range []Step{
				{Request: []string{"Cost: 1"}, Status: 200, Headers: []string{"Cache-Control: public, max-age=60", "X-Accel-Expires: 60"}},
				{Request: []string{"Cost: 1"}, Status: 429, Headers: noCacheHeaders},
				{Request: []string{"Cost: -1"}, Status: 500, Headers: noCacheHeaders},
			} {
				if err := s.Run(t, app); err != nil {
					t.Error(err)
				}
			}
		}
	})
}

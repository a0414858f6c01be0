package admin_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/shed"
)

const blockForm = "action=block&rule=api&key=uid:9&duration=1h"

func (f fixture) assertNoChange() {
	f.Helper()
	if !f.takeRepeatedly(1, core.Check{Rule: "api", Key: "uid:9"}).Allowed || f.log.Len() > 0 {
		f.Errorf("expected no change and an empty log; actual log:\n%s", f.log)
	}
}

func TestNew_ReportsAllValidationErrors(t *testing.T) {
	page, err := admin.New(nil, admin.Config{Shedders: map[string]*shed.Shedder{"web": nil}})
	for _, expected := range []string{"the limiter is nil", "needs Authorize", `Shedders["web"]`} {
		if page != nil || err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("actual error %v, expected it to contain %q", err, expected)
		}
	}
}

func TestAuthorize_RejectsReadsAndChanges(t *testing.T) {
	f := newFixture(t, nil, admin.Config{Authorize: func(*http.Request) bool { return false }})
	for _, r := range []*http.Request{newGetRequest(""), newGetRequest("format=json"), newGetRequest("rule=typo"), newPostRequest(blockForm)} {
		if w := f.sendRequest(r); w.Code != http.StatusForbidden || strings.Contains(w.Body.String(), "api") {
			t.Errorf("actual %d %s, expected 403 without rule names", w.Code, w.Body)
		}
	}
	f.assertNoChange()
}

func TestAuthorize_MayReadForm(t *testing.T) {
	f := newFixture(t, nil, admin.Config{Authorize: func(r *http.Request) bool { return r.FormValue("token") == "t" }})
	if found := fetchJSON[keyStatus](f, newPostRequest(blockForm+"&token=t")); !found.Stored {
		t.Errorf("actual %+v, expected a stored block", found)
	}
}

func TestHandler_ExplainsInvalidRequests(t *testing.T) {
	f := newMemoryFixture(t)
	for _, testCase := range []struct {
		request *http.Request
		status  int
		message string
	}{
		{withHeader(newPostRequest(blockForm), "Sec-Fetch-Site", "cross-site"), 403, "cross-origin"},
		{withHeader(newPostRequest(blockForm), "Origin", "https://other.test"), 403, "cross-origin"},
		{newGetRequest(blockForm), 405, "block needs POST"},
		{httptest.NewRequest(http.MethodDelete, "/?"+blockForm, nil), 405, "POST to change"},
		{newGetRequest("rule=typo"), 400, "rule: there is no rule named"},
		{newGetRequest("key=a&plan=gold"), 400, "plan: "},
		{newGetRequest("key=a&rule=login&plan=pro"), 400, "plan: "},
		{newGetRequest("key=%22a"), 400, "key: a key that starts with a quote"},
		{newGetRequest("key=%zz"), 400, "percent-encoded"},
		{newGetRequest("format=xml"), 400, "format: "},
		{newGetRequest("header=X-Key&secret=s"), 400, "secret: send it in the body"},
		{newPostRequest("action=ban&key=uid:9"), 400, "action: "},
		{newPostRequest("rule=api&key=uid:9"), 400, "action: the field is missing"},
		{newPostRequest("action=reset&rule=api"), 400, "key: the field is missing"},
		{newPostRequest("action=reset&key=uid:9"), 400, "rule: the field is missing"},
		{newPostRequest("action=block&rule=api&key=uid:9"), 400, "duration: "},
		{newPostRequest("action=block&rule=api&key=uid:9&duration=30"), 400, "duration: "},
		{newPostRequest("action=block&rule=api&key=uid:9&duration=-1h"), 400, "366 days"},
		{newPostRequest("action=block&rule=api&key=uid:9&duration=9000h"), 400, "366 days"},
		{newPostRequest("secret=s"), 400, "header: "},
		{newPostRequest("header=X-Key&secret=+"), 400, "secret: the value is blank"},
		{newPostRequest(blockForm + strings.Repeat("0", 1<<20)), 400, "larger than 1 MiB"},
		{withHeader(newPostRequest(blockForm), "Content-Type", "text/plain"), 400, "Content-Type must be"},
		{withHeader(newPostRequest(`{"duration": 30}`), "Content-Type", "application/json"), 400, "values are strings"},
	} {
		body, _ := io.ReadAll(testCase.request.Body)
		for _, accept := range []string{"text/html", "application/json"} {
			r := withHeader(testCase.request.Clone(t.Context()), "Accept", accept)
			r.Body = io.NopCloser(strings.NewReader(string(body)))
			if w := f.sendRequest(r); w.Code != testCase.status || !strings.Contains(w.Body.String(), testCase.message) || w.Header().Get("Cache-Control") != "no-store" {
				t.Errorf("%v %.60s: actual %d %.200s, expected %d with %q and Cache-Control: no-store", r.URL, body, w.Code, w.Body, testCase.status, testCase.message)
			}
		}
	}
	f.assertNoChange()
}

func TestHandler_SetsContentSecurityPolicy(t *testing.T) {
	header := newMemoryFixture(t).sendRequest(newGetRequest("")).Header()
	policy := header.Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none';") || strings.Contains(policy, "unsafe") || !strings.Contains(policy, "frame-ancestors 'none'") {
		t.Errorf("actual headers %v, expected a policy that forbids external resources and framing", header)
	}
}

func TestHandler_WorksAtAnyPath(t *testing.T) {
	f := newMemoryFixture(t)
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Any("/gin/exact", gin.WrapH(f.page))
	router.Any("/gin/tree/*rest", gin.WrapH(f.page))
	mux := http.NewServeMux()
	mux.Handle("/gin/", router)
	mux.Handle("/exact", f.page)
	mux.Handle("/a/tree/", f.page)
	mux.Handle("/stripped/", http.StripPrefix("/stripped", f.page))
	mux.Handle("/bare", http.StripPrefix("/bare", f.page))
	server := httptest.NewTestServer(t, mux)
	client := server.Client()

	for _, path := range []string{"/exact", "/a/tree/", "/a/tree", "/stripped/", "/stripped", "/bare", "/gin/exact", "/gin/exact/", "/gin/tree/", "/gin/tree"} {
		response, err := client.Post(server.URL+path, "application/x-www-form-urlencoded", strings.NewReader(blockForm))
		if err != nil {
			t.Fatal(err)
		}
		page, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if !strings.Contains(string(page), "Block saved under api") || strings.Contains(string(page), `="/`) {
			t.Errorf("%s redirected to %v with status %s, expected a confirmation page with relative links", path, response.Request.URL, response.Status)
		}
	}
}

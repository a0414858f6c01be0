package admin_test

import (
	"encoding/json"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

var testRules = []core.Rule{
	{Name: "api", Limit: core.FixedWindow(2, time.Hour), Plans: map[string]core.Limit{"pro": core.FixedWindow(10, time.Hour)}},
	{Name: "login", Limit: core.SlidingLog(1, time.Minute), Lockout: time.Hour},
	{Name: "open", Limit: core.Unlimited()},
	{Name: "uploads", Limit: core.InFlight(1)},
	{Name: "trial", Limit: core.FixedWindow(1, time.Hour), Shadow: true},
}

func authorizeAll(*http.Request) bool { return true }

// A fixture is a limiter with its admin page and its log output.
type fixture struct {
	*testing.T
	lim  *core.Limiter
	page http.Handler
	log  *strings.Builder
}

func newFixture(t *testing.T, store core.Store, config admin.Config) fixture {
	t.Helper()
	log := &strings.Builder{}
	lim, err := core.New(core.Config{Store: store, Rules: testRules, Logger: slog.New(slog.NewTextHandler(log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	page, err := admin.New(lim, config)
	if err != nil {
		t.Fatal(err)
	}
	return fixture{t, lim, page, log}
}

func newMemoryFixture(t *testing.T) fixture {
	return newFixture(t, nil, admin.Config{Authorize: authorizeAll})
}

func runOnEachStore(t *testing.T, test func(f fixture, backend storetest.Backend)) {
	storetest.RunOnEachStore(t, func(t *testing.T, backend storetest.Backend) {
		test(newFixture(t, backend.NewStore(), admin.Config{Authorize: authorizeAll}), backend)
	})
}

// takeRepeatedly makes count requests with check, and returns the last decision.
func (f fixture) takeRepeatedly(count int, check core.Check) (d core.Decision) {
	f.Helper()
	for range count {
		var err error
		d, err = f.lim.Take(f.Context(), core.Request{Checks: []core.Check{check}})
		if err != nil {
			f.Fatal(err)
		}
	}
	return d
}

func encodeForm(pairs ...string) string {
	fields := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		fields.Set(pairs[i], pairs[i+1])
	}
	return fields.Encode()
}

func newGetRequest(query string) *http.Request {
	return httptest.NewRequest(http.MethodGet, "/?"+query, nil)
}

func newPostRequest(body string) *http.Request {
	return withHeader(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)), "Content-Type", "application/x-www-form-urlencoded")
}

func withHeader(r *http.Request, header, value string) *http.Request {
	r.Header.Set(header, value)
	return r
}

func (f fixture) sendRequest(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	f.page.ServeHTTP(w, r)
	return w
}

// assertPageContains checks that the response to r is a complete page that contains all
// of texts, and returns its HTML source.
func (f fixture) assertPageContains(r *http.Request, texts ...string) string {
	f.Helper()
	source := f.sendRequest(r).Body.String()
	_, body, _ := strings.Cut(html.UnescapeString(source), "<body>")
	for _, text := range append(texts, "</html>") {
		if !strings.Contains(body, text) {
			f.Errorf("expected %q in the page:\n%s", text, body)
		}
	}
	return source
}

type keySummary struct {
	Rule, Key, Reason string
	Count             int64
	Shadow            bool
	Truncated         bool `json:"cut"`
}

type ruleStatus struct {
	Rule, Reason    string
	Stored, Allowed bool
	Used, Limit     int64
	LimitFrom       string  `json:"limit_from"`
	RetryAfter      float64 `json:"retry_after_seconds"`
}

type overview struct {
	Store struct {
		Kind      string
		Healthy   bool
		Degraded  int64  `json:"degraded_decisions"`
		LastError string `json:"last_error"`
	}
	Rules []struct {
		Name     string
		Allowed  int64
		Rejected int64 `json:"refused"`
	}
	MostRejected []keySummary `json:"most_refused"`
	MostAllowed  []keySummary `json:"heaviest"`
}

type keyStatus struct {
	Key    string
	Stored bool
	Rules  []ruleStatus
}

func fetchJSON[T any](f fixture, r *http.Request) (decoded T) {
	f.Helper()
	w := f.sendRequest(withHeader(r, "Accept", "application/json"))
	err := json.Unmarshal(w.Body.Bytes(), &decoded)
	if err != nil || w.Code != http.StatusOK {
		f.Fatalf("actual %d %s, expected 200 with valid JSON: %v", w.Code, w.Body, err)
	}
	return decoded
}

func (f fixture) assertRuleStatus(r *http.Request, expected ruleStatus) {
	f.Helper()
	actual := fetchJSON[keyStatus](f, r)
	if len(actual.Rules) != 1 || actual.Rules[0] != expected || actual.Stored != expected.Stored {
		f.Errorf("actual   %+v\nexpected %+v", actual, expected)
	}
}

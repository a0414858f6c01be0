package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

func init() { gin.SetMode(gin.ReleaseMode) }

type fixture struct {
	*testing.T
	lim    *core.Limiter
	router http.Handler
}

// runOnEachStore runs test on every store, with the fake clock at midnight on 1 February 2027.
func runOnEachStore(t *testing.T, test func(fixture)) {
	storetest.RunOnEachStore(t, func(t *testing.T, b storetest.Backend) {
		time.Sleep(time.Until(time.Date(2027, time.February, 1, 0, 0, 0, 0, time.UTC)))
		lim := b.NewLimiter(t, rules...)
		test(fixture{t, lim, newRouter(lim)})
	})
}

// assertStatus sends a request and checks its status. The method is POST if form is not empty.
func (f fixture) assertStatus(expectedStatus int, apiKey, path, form string) *httptest.ResponseRecorder {
	f.Helper()
	r := httptest.NewRequest(http.MethodGet, path, strings.NewReader(form))
	if form != "" {
		r.Method = http.MethodPost
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	r.Header.Set("X-API-Key", apiKey)
	w := httptest.NewRecorder()
	f.router.ServeHTTP(w, r)
	if w.Code != expectedStatus {
		f.Fatalf("%s: status %d with body %s, expected %d", path, w.Code, w.Body, expectedStatus)
	}
	return w
}

func (f fixture) assertUsage(apiKey string, expectedCalls, expectedTokens int64) {
	f.Helper()
	body := f.assertStatus(200, apiKey, "/v1/usage", "").Body.Bytes()
	var report map[string]struct{ Used, Limit int64 }
	err := json.Unmarshal(body, &report)
	if err != nil || report["calls"].Used != expectedCalls || report["tokens"].Used != expectedTokens || report["calls"].Limit != customers[apiKey].monthlyCalls {
		f.Errorf("usage is %s, expected %d calls and %d tokens", body, expectedCalls, expectedTokens)
	}
}

func TestRateLimit_IsPerCustomer(t *testing.T) {
	runOnEachStore(t, func(f fixture) {
		for range 10 {
			f.assertStatus(200, "hobby-key", "/v1/models", "")
			f.assertStatus(200, "acme-key", "/v1/models", "")
		}
		f.assertStatus(429, "hobby-key", "/v1/models", "")
		f.assertStatus(200, "acme-key", "/v1/models", "")
		f.assertStatus(401, "guess", "/v1/models", "")
		f.assertStatus(429, "expired-key", "/v1/models", "")
		f.assertUsage("acme-key", 11, 0)
		f.assertUsage("expired-key", 0, 0)
	})
}

func TestTokenQuota_SettlesAndResetsOnBillingDay(t *testing.T) {
	runOnEachStore(t, func(f fixture) {
		f.assertStatus(200, "hobby-key", "/v1/complete", "prompt=hello")
		f.assertStatus(400, "hobby-key", "/v1/complete", "prompt=")
		f.assertUsage("hobby-key", 1, 10)

		f.assertStatus(200, "hobby-key", "/v1/complete", "prompt="+strings.Repeat("a", 2000))
		f.assertStatus(429, "hobby-key", "/v1/complete", "prompt=hello")
		f.assertUsage("hobby-key", 2, 4010)

		time.Sleep(time.Until(time.Date(2027, time.February, 12, 17, 59, 59, 0, time.UTC)))
		if retryAfter := f.assertStatus(429, "hobby-key", "/v1/complete", "prompt=hello").Header().Get("Retry-After"); retryAfter != "1" {
			f.Errorf("Retry-After is %q, expected \"1\"", retryAfter)
		}
		time.Sleep(time.Second)
		f.assertStatus(200, "hobby-key", "/v1/complete", "prompt=hello")
		f.assertUsage("hobby-key", 1, 10)
	})
}

func TestBlock_DoesNotConsumeQuota(t *testing.T) {
	runOnEachStore(t, func(f fixture) {
		f.assertStatus(200, "acme-key", "/v1/models", "")
		if err := f.lim.Block(f.Context(), "rate", "org:acme", time.Hour); err != nil {
			f.Fatal(err)
		}
		f.assertStatus(429, "acme-key", "/v1/models", "")
		time.Sleep(time.Hour)
		f.assertUsage("acme-key", 1, 0)
	})
}

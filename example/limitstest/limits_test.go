package limitstest

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/middleware"
)

// newHandler builds the application under test. Replace it with your own constructor.
func newHandler() http.Handler {
	limitLogins := middleware.Limit(core.SlidingLog(5, time.Hour), middleware.ByIP())
	login := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })

	mux := http.NewServeMux()
	mux.Handle("POST /login", limitLogins(login))
	return mux
}

func TestLogin_AllowsFivePerHourPerClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := newHandler() // A limiter must be created inside synctest.Test to use its clock.

		for range 5 {
			assertStatus(t, sendLogin(handler, "192.0.2.1"), http.StatusOK)
		}
		response := sendLogin(handler, "192.0.2.1")
		assertStatus(t, response, http.StatusTooManyRequests)
		if actual := response.Header().Get("Retry-After"); actual != "3600" {
			t.Errorf("Retry-After is %q, expected %q", actual, "3600")
		}

		// Another client has a separate count.
		assertStatus(t, sendLogin(handler, "192.0.2.2"), http.StatusOK)

		// The first client is rejected until a full hour has passed.
		synctest.Sleep(time.Hour - time.Second)
		assertStatus(t, sendLogin(handler, "192.0.2.1"), http.StatusTooManyRequests)
		synctest.Sleep(time.Second)
		assertStatus(t, sendLogin(handler, "192.0.2.1"), http.StatusOK)
	})
}

func sendLogin(handler http.Handler, clientIP string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(http.MethodPost, "/login", nil)
	request.RemoteAddr = clientIP + ":40000"
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, request)
	return response
}

func assertStatus(t *testing.T, response *httptest.ResponseRecorder, expected int) {
	t.Helper()
	if response.Code != expected {
		t.Fatalf("status is %d, expected %d", response.Code, expected)
	}
}

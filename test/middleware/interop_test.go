package middleware_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
)

// These tests verify the manual's advice on combining rate limits with other middleware.

func TestTimeoutHandler_InnerMiddlewareTracksHandler(t *testing.T) {
	for _, isInside := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			limiter := NewMemoryLimiter(t, core.Rule{Name: "slots", Limit: core.InFlight(1)}, core.Rule{Name: "r", Limit: core.FixedWindow(9, Day)})
			stack := []Wrapper{addTimeoutHandler, NewNetHTTPWrapper(limiter, Middleware{Rule("slots", Global), Rule("r", Global), RefundIfStatus(503)})}
			if !isInside {
				slices.Reverse(stack)
			}
			w := SendGet(t.Context(), applyWrappers(NewHandler(func(HandlerContext) { time.Sleep(2 * time.Hour) }), stack...))
			holdsSlot := GetUsage(t, limiter, "slots", "global") == 1
			isCharged := GetUsage(t, limiter, "r", "global") == 1
			hasHeaders := w.Header().Get("X-RateLimit-Limit") != ""
			if w.Code != 503 || holdsSlot != isInside || isCharged != isInside || hasHeaders == isInside {
				t.Errorf("isInside = %v: status = %d, holdsSlot = %v, isCharged = %v, hasHeaders = %v", isInside, w.Code, holdsSlot, isCharged, hasHeaders)
			}
			time.Sleep(Day)
		})
	}
}

func TestCORS_OuterMiddlewareCoversRejections(t *testing.T) {
	cors := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Access-Control-Allow-Origin", "*")
			if r.Method != http.MethodOptions {
				next.ServeHTTP(w, r)
			}
		})
	}
	for _, isOutside := range []bool{true, false} {
		stack := []Wrapper{cors, NewNetHTTPWrapper(NewMemoryLimiter(t, SingleRule(core.FixedWindow(1, Day))...), Middleware{Rule("r", ByIP)})}
		if !isOutside {
			slices.Reverse(stack)
		}
		app := applyWrappers(NewHandler(DoNothing), stack...)
		app.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodOptions, "/a", nil))
		first := SendGet(t.Context(), app)
		rejection := SendGet(t.Context(), app)
		if (first.Code == 200) != isOutside || rejection.Code != 429 || (rejection.Header().Get("Access-Control-Allow-Origin") != "") != isOutside {
			t.Errorf("isOutside = %v: status = %d, then %d with headers %v", isOutside, first.Code, rejection.Code, rejection.Header())
		}
	}
}

func TestGin_CountsAnyAndHandleContext(t *testing.T) {
	limiter := NewMemoryLimiter(t, orgExportAndIPRules...)
	app := gin.New()
	app.Use(ginlimit.New(limiter, ginlimit.Rule("ip", ginlimit.Global())))
	group := app.Group("/", ginlimit.New(limiter, ginlimit.Rule("org", ginlimit.ByAPI()), ginlimit.Rule("export", ginlimit.ByAPIFunc((*gin.Context).FullPath))))
	group.Any("/a", func(*gin.Context) {})
	app.GET("/b", func(c *gin.Context) {
		c.Request.URL.Path = "/a"
		app.HandleContext(c)
	})
	SendGet(t.Context(), app, "/b")
	sendPost(t.Context(), app, "/a", "text/plain", "")
	actual := []int64{GetUsage(t, limiter, "ip", "global"), GetUsage(t, limiter, "org", "api:GET /a"), GetUsage(t, limiter, "org", "api:POST /a"), GetUsage(t, limiter, "export", "api:/a")}
	if expected := []int64{3, 1, 1, 2}; !slices.Equal(actual, expected) {
		t.Errorf("the counts are %v, expected %v", actual, expected)
	}
}

func TestReverseProxy_CombinesOrClearsHeaders(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if IsPathB(r) {
			w.WriteHeader(http.StatusEarlyHints)
		}
		w.Header().Set("X-RateLimit-Limit", "5000")
	}))
	defer upstream.Close()
	target, err := url.Parse(upstream.URL)
	if err != nil {
		t.Fatal(err)
	}
	deleteLimitHeader := func(r *http.Response) error { r.Header.Del("X-RateLimit-Limit"); return nil }
	for _, test := range []struct {
		path     string
		modify   func(*http.Response) error
		expected []string
	}{{"/a", nil, []string{"9", "5000"}}, {"/a", deleteLimitHeader, []string{"9"}}, {"/b", deleteLimitHeader, nil}} {
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.ModifyResponse = test.modify
		app := NewNetHTTPWrapper(NewMemoryLimiter(t, SingleRule(core.FixedWindow(9, Day))...), Middleware{Rule("r", ByIP)})(proxy)
		if actual := SendGet(t.Context(), app, test.path).Header().Values("X-RateLimit-Limit"); !slices.Equal(actual, test.expected) {
			t.Errorf("%s: the limit is %q, expected %q", test.path, actual, test.expected)
		}
	}
}

package acceptance

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/gin-gonic/gin"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/middleware"
)

func authorizeAll(*http.Request) bool { return true }

// startTwoInstances starts two servers that share one Redis. The first uses net/http and serves the
// admin page under a stripped prefix. The second uses gin.
func startTwoInstances(t *testing.T) (first, second *httptest.Server) {
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr})
	t.Cleanup(func() { _ = client.Close() })
	newInstance := func() (*core.Limiter, http.Handler) {
		lim, err := core.New(core.Config{
			Store: core.NewRedisStore(client, core.Timeout(time.Minute)),
			Rules: []core.Rule{{Name: "api", Limit: core.FixedWindow(2, time.Hour)}},
		})
		assertNoError(t, err)
		page, err := admin.New(lim, admin.Config{Authorize: authorizeAll})
		assertNoError(t, err)
		return lim, page
	}
	getUserID := func(r *http.Request) string { return r.Header.Get("X-User") }

	lim, page := newInstance()
	mux := http.NewServeMux()
	mux.Handle("/ops/limits/", http.StripPrefix("/ops/limits", page))
	mux.Handle("/by-user", middleware.New(lim, middleware.Rule("api", middleware.ByUID(getUserID)))(helloHandler))
	mux.Handle("/by-key", middleware.New(lim, middleware.Rule("api", middleware.ByHeader("X-API-Key")))(helloHandler))

	lim, page = newInstance()
	router := gin.New()
	router.Any("/limits", gin.WrapH(page))
	router.GET("/by-key", ginlimit.New(lim, ginlimit.Rule("api", ginlimit.ByHeader("X-API-Key"))), gin.WrapH(helloHandler))

	first = httptest.NewServer(mux)
	second = httptest.NewServer(router)
	t.Cleanup(first.Close)
	t.Cleanup(second.Close)
	return first, second
}

func assertStatuses(t *testing.T, url, header, value string, statuses ...int) {
	t.Helper()
	for _, expected := range statuses {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		assertNoError(t, err)
		r.Header.Set(header, value)
		response, err := http.DefaultClient.Do(r)
		assertNoError(t, err)
		response.Body.Close()
		if response.StatusCode != expected {
			t.Fatalf("%s: status is %d, expected %d", url, response.StatusCode, expected)
		}
	}
}

func TestAdminPage_ResetsAndBlocksKeysInBrowser(t *testing.T) {
	b := newBrowser(t)
	first, second := startTwoInstances(t)

	// Find a rejected key that contains HTML and invalid UTF-8, and reset it.
	const name = "<img src=x>&\xff"
	assertStatuses(t, first.URL+"/by-user", "X-User", name, 200, 200, 429)
	b.loadPage(200, chromedp.Navigate(first.URL+"/ops/limits"))
	b.assertText("#store", "Redis healthy")
	b.assertText("#most-rejected", `"uid:<img src=x>&\xff"`, "limit exceeded")
	if !runAction(b, chromedp.Evaluate[bool](`document.images.length == 0 && getComputedStyle(document.querySelector("main")).display == "grid"`)) {
		t.Error("a key was rendered as HTML, or the style sheet was not applied")
	}
	b.loadPage(200, click("#most-rejected .key a"))
	b.assertText("#lookup-result", "limit exceeded", "2 / 2")
	b.loadPage(200, click("#lookup-result [value=reset]"))
	b.assertText("#lookup-result", "Reset under api", "Nothing is stored")
	assertStatuses(t, first.URL+"/by-user", "X-User", name, 200)

	// Find a client by its unhashed API key, and block it.
	const secret = "sk-live-4711"
	assertStatuses(t, second.URL+"/by-key", "X-API-Key", secret, 200)
	b.loadPage(200, chromedp.SendKeys(chromedp.CSS("[name=secret]"), secret), click("#by-secret button"))
	b.assertText("#lookup-result", "header:x-api-key:", "allowed", "1 / 2")
	if strings.Contains(runAction(b, chromedp.Evaluate[string]("location.href + document.documentElement.outerHTML")), secret) {
		t.Error("the API key is in the page or its URL")
	}
	b.loadPage(200, click("#block button"))
	b.assertText("#lookup-result", "blocked")
	assertStatuses(t, second.URL+"/by-key", "X-API-Key", secret, 429)

	// The other instance's page shows the rejection, and can remove the block.
	b.loadPage(200, chromedp.Navigate(second.URL+"/limits"))
	b.assertText("#most-rejected", "blocked")
	b.loadPage(200, click("#most-rejected .key a"))
	b.loadPage(200, click("#lookup-result [value=reset]"))
	assertStatuses(t, second.URL+"/by-key", "X-API-Key", secret, 200)

	// A cross-origin form submission is rejected and has no effect.
	runAction(b, chromedp.Navigate(`data:text/html,<form method=post action="`+first.URL+`/ops/limits/?action=block&rule=api&key=uid:1&duration=1h"><button>Go</button></form>`))
	b.loadPage(403, click("button"))
	assertStatuses(t, first.URL+"/by-user", "X-User", "1", 200)
}

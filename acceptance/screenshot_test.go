package acceptance

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/shed"
)

var screenshotPath = flag.String("screenshot", "", "the file to which TestAdminPage_FitsViewport writes a screenshot, such as ../docs/admin.png")

func TestAdminPage_FitsViewport(t *testing.T) {
	b := newBrowser(t)
	server := redistest.Start(t)
	var page *httptest.ResponseRecorder
	synctest.Test(t, func(t *testing.T) { page = renderPageAfterTraffic(t, server.Addr) })
	host, err := os.Hostname()
	assertNoError(t, err)
	staticServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, strings.Replace(page.Body.String(), "<b>"+host+"</b>", "<b>api-3</b>", 1))
	}))
	defer staticServer.Close()

	b.loadPage(200, chromedp.Navigate(staticServer.URL))
	b.assertText("#most-rejected", "limit exceeded", "locked out", "blocked", "would reject")
	for _, width := range []int64{390, 1280} {
		runAction(b, chromedp.EmulateViewport(width, 600, chromedp.EmulateScale(1.5)))
		if !runAction(b, chromedp.Evaluate[bool]("document.documentElement.scrollWidth <= innerWidth")) {
			t.Errorf("the page is wider than a viewport of %d pixels", width)
		}
	}
	if *screenshotPath != "" {
		writeFile(t, *screenshotPath, string(runAction(b, chromedp.FullScreenshot(100))))
	}
}

// renderPageAfterTraffic simulates five minutes of a paid API's traffic on a fake clock, and
// returns the admin page.
func renderPageAfterTraffic(t *testing.T, redisAddr string) *httptest.ResponseRecorder {
	time.Sleep(14 * time.Hour)
	client := redis.NewClient(&redis.Options{Addr: redisAddr})
	defer client.Close()
	client.AddHook(latencyHook(400 * time.Microsecond))
	lim, err := core.New(core.Config{Store: core.NewRedisStore(client, core.AppClock(time.Now)), Rules: []core.Rule{
		{Name: "api", Limit: core.SlidingWindow(300, time.Minute), Plans: map[string]core.Limit{
			"pro": core.SlidingWindow(1200, time.Minute), "staff": core.Unlimited(),
		}},
		{Name: "exports", Limit: core.MonthlyQuota(100, time.UTC), OnFailure: core.FailDeny},
		{Name: "login", Limit: core.SlidingLog(5, time.Minute), Lockout: 15 * time.Minute},
		{Name: "search", Limit: core.TokenBucket(1, time.Second, 20), Shadow: true},
	}})
	assertNoError(t, err)
	page, err := admin.New(lim, admin.Config{Authorize: authorizeAll, Shedders: map[string]*shed.Shedder{"api": shed.New(shed.Config{})}})
	assertNoError(t, err)
	assertNoError(t, lim.Block(t.Context(), "api", "ip:198.51.100.23", time.Hour))

	random := rand.New(rand.NewPCG(1, 2))
	start := time.Now()
	for second := range 299 {
		for _, traffic := range []struct {
			rule, key, plan        string
			startSecond, endSecond int
			perSecond              float64
		}{
			{"api", "org:acme", "pro", 0, 300, 14},
			{"api", "org:bluebird", "", 0, 300, 3},
			{"api", "org:bluebird", "", 190, 300, 14},
			{"api", "org:cobalt", "pro", 40, 220, 6},
			{"api", "ip:198.51.100.23", "", 0, 130, 2},
			{"exports", "org:dune", "", 0, 300, 0.5},
			{"login", "ip:203.0.113.7", "", 100, 260, 3},
			{"search", "org:cobalt", "", 40, 220, 1.4},
		} {
			if second < traffic.startSecond || second >= traffic.endSecond {
				continue
			}
			for range int(2*traffic.perSecond*random.Float64() + random.Float64()) {
				_, err := lim.Take(t.Context(), core.Request{Checks: []core.Check{{Rule: traffic.rule, Key: traffic.key}}, Plan: traffic.plan})
				assertNoError(t, err)
			}
		}
		time.Sleep(time.Until(start.Add(time.Duration(second+1) * time.Second)))
	}
	w := httptest.NewRecorder()
	page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?rule=api&key=org:bluebird", nil))
	time.Sleep(time.Minute) // The store's timers must expire before the synctest bubble ends.
	return w
}

// A latencyHook delays each Redis call, which would otherwise take no time on a fake clock.
type latencyHook time.Duration

func (latencyHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (latencyHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (d latencyHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		time.Sleep(time.Duration(d))
		return next(ctx, cmd)
	}
}

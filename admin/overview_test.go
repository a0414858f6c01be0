package admin_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
	"github.com/ratelimit/ratelimit/shed"
)

func TestOverview_ShowsRecentActivity(t *testing.T) {
	runOnEachStore(t, func(f fixture, backend storetest.Backend) {
		f.takeRepeatedly(9, core.Check{Rule: "api", Key: "uid:1"})
		f.takeRepeatedly(3, core.Check{Rule: "api", Key: "uid:2", Plan: "pro"})
		time.Sleep(4 * time.Minute)
		f.takeRepeatedly(4, core.Check{Rule: "login", Key: "ip:192.0.2.1"})
		f.takeRepeatedly(2, core.Check{Rule: "trial", Key: "uid:1"})

		summary := fetchJSON[overview](f, newGetRequest(""))
		rejected := []keySummary{
			{Rule: "api", Key: "uid:1", Reason: "limit exceeded", Count: 7},
			{Rule: "login", Key: "ip:192.0.2.1", Reason: "locked out", Count: 3},
			{Rule: "trial", Key: "uid:1", Reason: "limit exceeded", Count: 1, Shadow: true},
		}
		if !slices.Equal(summary.MostRejected, rejected) || summary.MostAllowed[0] != (keySummary{Rule: "api", Key: "uid:2", Count: 3}) {
			f.Errorf("actual %+v and %+v, expected %+v and uid:2 as the most allowed key", summary.MostRejected, summary.MostAllowed, rejected)
		}
		if api := summary.Rules[0]; api.Name != "api" || api.Allowed != 5 || api.Rejected != 7 {
			f.Errorf("actual %+v, expected 5 allowed and 7 rejected", api)
		}
		if !summary.Store.Healthy || (summary.Store.Kind == "redis") != (backend.Client != nil) {
			f.Errorf("actual %+v, expected a healthy store of the backend's kind", summary.Store)
		}
		if actual := fetchJSON[overview](f, newGetRequest("rule=login")).MostRejected; !slices.Equal(actual, rejected[1:2]) {
			f.Errorf("filtered by rule: actual %+v, expected %+v", actual, rejected[1:2])
		}
		if body := f.sendRequest(newGetRequest("rule=api&key=uid:1&format=json")).Body.String(); !strings.Contains(body, `"recent_refusals": 7`) {
			f.Errorf("actual %s, expected 7 recent rejections", body)
		}
		f.assertPageContains(newGetRequest(""), "FixedWindow(10, 1h0m0s)", "locked out", "would reject", "locks out for 1 h")

		time.Sleep(time.Minute)
		summary = fetchJSON[overview](f, newGetRequest(""))
		if !slices.Equal(summary.MostRejected, rejected[1:]) || summary.Rules[0].Allowed != 0 {
			f.Errorf("actual %+v, expected the decisions of rule api to have expired", summary)
		}
	})
}

func TestOverview_ShowsActiveRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newMemoryFixture(t)
		sale := core.Range{When: core.Between(time.Now(), time.Now().Add(time.Hour)), Limit: core.FixedWindow(5000, time.Minute)}
		if err := f.lim.SetRules([]core.Rule{{Name: "<new>", Limit: core.Unlimited(), Schedule: []core.Range{sale}}}); err != nil {
			t.Fatal(err)
		}
		f.takeRepeatedly(1, core.Check{Rule: "<new>", Key: "uid:1"})
		_ = f.lim.LoadRules(func() ([]core.Rule, error) { return nil, errors.New("a truncated file") })
		source := f.assertPageContains(newGetRequest(""), "<new>", "uid:1", "now 5,000 in 1 min", "a truncated file")
		if strings.Contains(source, "<new>") || strings.Contains(source, "login") {
			t.Errorf("the page has an unescaped rule name or a removed rule:\n%s", source)
		}
	})
}

func TestOverview_ShowsOutage(t *testing.T) {
	server := miniredis.RunT(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr(), MaxRetries: -1, DialerRetries: 1})
	defer client.Close()
	f := newFixture(t, core.NewRedisStore(client), admin.Config{Authorize: authorizeAll})
	f.assertPageContains(newGetRequest(""), "Redis healthy")

	server.Close()
	f.takeRepeatedly(3, core.Check{Rule: "api", Key: "uid:1"})
	if store := fetchJSON[overview](f, newGetRequest("")).Store; store.Healthy || store.Degraded != 3 || store.LastError == "" {
		t.Errorf("actual %+v, expected an unhealthy store with 3 degraded decisions and an error", store)
	}
	f.assertPageContains(newGetRequest("key=uid:1"), "could not be looked up", "Redis is failing", "3 decisions made without Redis")
	w := f.sendRequest(newPostRequest("action=reset&rule=api&key=uid:1"))
	if w.Code != http.StatusServiceUnavailable || !strings.Contains(w.Body.String(), "the reset was not confirmed") || !strings.Contains(f.log.String(), "action=reset") {
		t.Errorf("actual status %d, expected 503 and a logged, unconfirmed reset; log:\n%s", w.Code, f.log)
	}
}

func TestOverview_ShowsShedders(t *testing.T) {
	shedder := shed.New(shed.Config{})
	f := newFixture(t, nil, admin.Config{Authorize: authorizeAll, Shedders: map[string]*shed.Shedder{"checkout": shedder}})
	ticket, _ := shedder.Admit(shed.Normal)
	defer ticket.Discard()
	f.assertPageContains(newGetRequest(""), "Load shedding · checkout", "1 in flight")
	type shedderStats struct {
		Name     string
		Admitted int64
	}
	if actual := fetchJSON[struct{ Shedders []shedderStats }](f, newGetRequest("")).Shedders; !slices.Equal(actual, []shedderStats{{"checkout", 1}}) {
		t.Errorf("actual %+v, expected checkout with 1 admitted request", actual)
	}
}

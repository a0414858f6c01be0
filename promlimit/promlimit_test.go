package promlimit_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/promlimit"
)

// A fixture is a limiter with a registry that contains its metrics.
type fixture struct {
	*core.Limiter
	t        testing.TB
	registry *prometheus.Registry
}

func newFixture(t testing.TB, store core.Store, rules ...core.Rule) fixture {
	t.Helper()
	lim, err := core.New(core.Config{Store: store, Rules: rules, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(promlimit.New(lim))
	return fixture{lim, t, registry}
}

func (f fixture) sendRequests(count int, rule, key string) {
	for range count {
		if _, err := f.Allow(context.Background(), rule, key); err != nil {
			f.t.Error(err)
		}
	}
}

func (f fixture) scrapeMetrics() string {
	page := httptest.NewRecorder()
	promhttp.HandlerFor(f.registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	return page.Body.String()
}

// assertMetrics checks that a scrape contains each of lines, after the prefix "ratelimit_".
func (f fixture) assertMetrics(lines ...string) {
	f.t.Helper()
	page := f.scrapeMetrics()
	for _, line := range lines {
		if !strings.Contains(page, "\nratelimit_"+line+"\n") {
			f.t.Fatalf("expected the line ratelimit_%s in:\n%s", line, page)
		}
	}
}

var twoPerHour = core.Rule{Name: "two", Limit: core.FixedWindow(2, time.Hour)}

func TestMetrics_CountDecisionsByOutcome(t *testing.T) {
	f := newFixture(t, nil, twoPerHour, core.Rule{Name: "trial", Limit: twoPerHour.Limit, Shadow: true})
	var callers sync.WaitGroup
	for range 5 {
		callers.Go(func() {
			f.sendRequests(1, "two", "secret")
			f.sendRequests(2, "trial", "secret")
		})
	}
	callers.Wait()
	f.assertMetrics(
		`decisions_total{outcome="allowed",rule="two"} 2`,
		`decisions_total{outcome="refused",rule="two"} 3`,
		`decisions_total{outcome="allowed",rule="trial"} 2`,
		`decisions_total{outcome="refused",rule="trial"} 0`,
		`decisions_total{outcome="shadow",rule="trial"} 8`,
		`wait_seconds_count{rule="two"} 0`,
	)
}

func TestMetrics_ExcludeRequestDataFromLabels(t *testing.T) {
	f := newFixture(t, nil, twoPerHour)
	if _, err := f.Take(t.Context(), core.Request{Plan: "secret", Checks: []core.Check{{Rule: "two", Key: "secret"}}}); err != nil {
		t.Fatal(err)
	}
	if _, err := f.Allow(t.Context(), "secret", "k"); !errors.Is(err, core.ErrUnknownRule) {
		t.Fatal(err)
	}
	if page := f.scrapeMetrics(); strings.Contains(page, "secret") {
		t.Errorf("a label contains a key, plan or unknown rule name:\n%s", page)
	}
}

func TestMetrics_RecordWaitTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil, core.Rule{Name: "paced", Limit: core.LeakyBucket(2, time.Second, 5)})
		for range 4 {
			if _, err := f.Wait(t.Context(), "paced", "k"); err != nil {
				t.Fatal(err)
			}
		}
		f.assertMetrics(`decisions_total{outcome="allowed",rule="paced"} 4`, `wait_seconds_count{rule="paced"} 3`, `wait_seconds_sum{rule="paced"} 1.5`)
	})
}

func TestMetrics_CountMemoryKeysAndEvictions(t *testing.T) {
	f := newFixture(t, core.NewMemoryStore(core.MaxKeys(100)), twoPerHour)
	for i := range 1000 {
		f.sendRequests(1, "two", fmt.Sprint(i))
	}
	keyCount := f.Stats().MemoryKeys
	f.assertMetrics(fmt.Sprint("memory_keys ", keyCount), fmt.Sprint("memory_evictions_total ", 1000-keyCount))
}

func TestMetrics_CountReloads(t *testing.T) {
	f := newFixture(t, nil, twoPerHour)
	if f.SetRules(nil) == nil {
		t.Fatal("an empty list of rules was accepted")
	}
	f.assertMetrics(`rule_reloads_total{result="applied"} 0`, `rule_reloads_total{result="rejected"} 1`, `rules_stale 1`)
	if err := f.SetRules([]core.Rule{{Name: "new", Limit: twoPerHour.Limit}}); err != nil {
		t.Fatal(err)
	}
	f.sendRequests(1, "new", "k")
	f.assertMetrics(`rule_reloads_total{result="applied"} 1`, `rules_stale 0`, `decisions_total{outcome="allowed",rule="new"} 1`)
}

func TestMetrics_RecordRedisCallsAndOutage(t *testing.T) {
	server := miniredis.RunT(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { _ = client.Close() })
	f := newFixture(t, core.NewRedisStore(client, core.Timeout(time.Minute)), twoPerHour)
	f.sendRequests(2, "two", "before")
	f.assertMetrics(`store_call_seconds_count 2`, `store_batch_size_sum 2`, `store_errors_total 0`, `open_breakers 0`)

	server.SetError("LOADING Redis is loading the dataset in memory")
	f.sendRequests(20, "two", "during")
	f.assertMetrics(`decisions_total{outcome="degraded",rule="two"} 20`, `degraded_refusals_total{rule="two"} 18`, `open_breakers 1`)
	if strings.Contains(f.scrapeMetrics(), "ratelimit_store_errors_total 0") {
		t.Error("no error was counted")
	}

	f.assertMetrics(`write_backs_pending 1`, `write_backs_total 0`)
	server.SetError("")
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if strings.Contains(f.scrapeMetrics(), "ratelimit_write_backs_total 1") {
			break
		}
	}
	f.assertMetrics(`write_backs_pending 0`, `write_backs_total 1`, `write_backs_dropped_total 0`)
}

func TestMetrics_DoNotAllocatePerDecision(t *testing.T) {
	f := newFixture(t, nil, twoPerHour)
	if allocations := testing.AllocsPerRun(100, func() { f.sendRequests(1, "two", "k") }); allocations != 0 {
		t.Errorf("actual %v allocations per decision, expected 0", allocations)
	}
}

func TestMetrics_PassLintAndMatchDocs(t *testing.T) {
	f := newFixture(t, nil, twoPerHour)
	f.sendRequests(1, "two", "k")
	if problems, err := testutil.GatherAndLint(f.registry); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
	manual, err := os.ReadFile("../docs/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	namePattern := regexp.MustCompile(`ratelimit_\w+`)
	page := f.scrapeMetrics()
	for _, used := range namePattern.FindAllString(string(manual), -1) {
		if !strings.Contains(page, used) {
			t.Errorf("the manual uses %s, which is not exported", used)
		}
	}
	for _, exported := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(string(manual), "`"+exported[1]+"`") {
			t.Errorf("the manual does not list %s", exported[1])
		}
	}
}

func BenchmarkObservedDecision(b *testing.B) {
	f := newFixture(b, nil, twoPerHour)
	b.ReportAllocs()
	for b.Loop() {
		f.sendRequests(1, "two", "k")
	}
}

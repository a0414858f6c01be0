package promlimit_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/ratelimit/ratelimit/promlimit"
	"github.com/ratelimit/ratelimit/shed"
)

func TestShed_ExportsShedderStats(t *testing.T) {
	for _, shadow := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := shed.New(shed.Config{Shadow: shadow})
			for range 300 { // no request finishes, so the shedder detects overload
				s.Admit(shed.Normal)
				time.Sleep(10 * time.Millisecond)
			}
			stats := s.Stats()
			if stats.Shed+stats.WouldShed == 0 {
				t.Fatalf("actual %+v, expected some requests to be shed", stats)
			}
			expected := fmt.Sprintf(`
# HELP ratelimit_shed_cpu_bound 1 while requests are shed to keep the Go scheduler's run queue short.
# TYPE ratelimit_shed_cpu_bound gauge
ratelimit_shed_cpu_bound 0
# HELP ratelimit_shed_in_flight Requests that hold a permit of the shedder.
# TYPE ratelimit_shed_in_flight gauge
ratelimit_shed_in_flight %[1]d
# HELP ratelimit_shed_limit Maximum number of requests in flight, or 0 while there is no limit.
# TYPE ratelimit_shed_limit gauge
ratelimit_shed_limit %d
# HELP ratelimit_shed_requests_total Requests by outcome: admitted, shed or shadow (admitted only because of shadow mode).
# TYPE ratelimit_shed_requests_total counter
ratelimit_shed_requests_total{outcome="admitted"} %[1]d
ratelimit_shed_requests_total{outcome="shadow"} %[3]d
ratelimit_shed_requests_total{outcome="shed"} %d
`, stats.InFlight, stats.Limit, stats.WouldShed, stats.Shed)
			if err := testutil.CollectAndCompare(promlimit.Shed(s), strings.NewReader(expected)); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestShed_MetricsAreDocumented(t *testing.T) {
	page, err := os.ReadFile("../docs/shedding.md")
	if err != nil {
		t.Fatal(err)
	}
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(promlimit.Shed(shed.New(shed.Config{})))
	families, err := registry.Gather()
	if err != nil || len(families) == 0 {
		t.Fatalf("gathered %d metrics: %v", len(families), err)
	}
	for _, family := range families {
		if !strings.Contains(string(page), "`"+family.GetName()+"`") {
			t.Errorf("docs/shedding.md does not list %s", family.GetName())
		}
	}
}

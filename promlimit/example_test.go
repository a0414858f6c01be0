package promlimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/promlimit"
)

func ExampleNew() {
	lim, err := core.New(core.Config{Rules: []core.Rule{{Name: "login", Limit: core.SlidingLog(2, time.Hour)}}})
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(promlimit.New(lim))
	metrics := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})

	for range 3 {
		if _, err := lim.Allow(context.Background(), "login", "ip:192.0.2.1"); err != nil {
			log.Fatal(err)
		}
	}

	page := httptest.NewRecorder()
	metrics.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "ratelimit_decisions_total") {
			fmt.Print(line)
		}
	}
	// Output:
	// ratelimit_decisions_total{outcome="allowed",rule="login"} 2
	// ratelimit_decisions_total{outcome="degraded",rule="login"} 0
	// ratelimit_decisions_total{outcome="refused",rule="login"} 1
	// ratelimit_decisions_total{outcome="shadow",rule="login"} 0
}

package promlimit

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit/core"
)

type decisionMetrics struct {
	total, degradedRejections *prometheus.CounterVec
	wait                      *prometheus.HistogramVec
	// seriesByRule caches a *ruleSeries for each rule name, because WithLabelValues takes
	// a lock that all requests would contend for.
	seriesByRule sync.Map
}

type ruleSeries struct {
	allowed, rejected, shadow, degraded, degradedRejections prometheus.Counter
	wait                                                    prometheus.Observer
}

func newDecisionMetrics() *decisionMetrics {
	return &decisionMetrics{
		total: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ratelimit_decisions_total",
			Help: "Decisions by rule and outcome: allowed, refused (rejected), shadow (a shadow rule would have rejected) or degraded (made without Redis).",
		}, []string{"rule", "outcome"}),
		degradedRejections: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ratelimit_degraded_refusals_total",
			Help: "Degraded decisions that rejected the request.",
		}, []string{"rule"}),
		wait: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "ratelimit_wait_seconds",
			Help:    "Wait time of the requests that were delayed.",
			Buckets: []float64{.001, .005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60},
		}, []string{"rule"}),
	}
}

func (m *decisionMetrics) observe(d core.Decision) {
	series := m.getRuleSeries(d.Rule)
	switch {
	case d.Shadow && !d.Allowed:
		series.shadow.Inc()
	case d.Degraded:
		series.degraded.Inc()
		if !d.Allowed {
			series.degradedRejections.Inc()
		}
	case d.Allowed:
		series.allowed.Inc()
	default:
		series.rejected.Inc()
	}
	if d.Waited > 0 {
		series.wait.Observe(d.Waited.Seconds())
	}
}

// getRuleSeries returns the time series of rule. The first call creates all of them at
// 0, so that PromQL's rate() sees the first rejection as an increase.
func (m *decisionMetrics) getRuleSeries(rule string) *ruleSeries {
	if cached, ok := m.seriesByRule.Load(rule); ok {
		return cached.(*ruleSeries)
	}
	series := &ruleSeries{
		allowed:            m.total.WithLabelValues(rule, "allowed"),
		rejected:           m.total.WithLabelValues(rule, "refused"),
		shadow:             m.total.WithLabelValues(rule, "shadow"),
		degraded:           m.total.WithLabelValues(rule, "degraded"),
		degradedRejections: m.degradedRejections.WithLabelValues(rule),
		wait:               m.wait.WithLabelValues(rule),
	}
	m.seriesByRule.Store(rule, series)
	return series
}

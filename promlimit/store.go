package promlimit

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

type storeMetrics struct {
	latency, batchSize prometheus.Histogram
	failures           prometheus.Counter
}

func newStoreMetrics() *storeMetrics {
	return &storeMetrics{
		latency: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "ratelimit_store_call_seconds",
			Help:    "Duration of round trips to Redis.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, 1},
		}),
		batchSize: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "ratelimit_store_batch_size",
			Help:    "Requests per round trip to Redis.",
			Buckets: prometheus.ExponentialBuckets(1, 2, 11),
		}),
		failures: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ratelimit_store_errors_total",
			Help: "Round trips to Redis that failed.",
		}),
	}
}

func (m *storeMetrics) observe(requestCount int, latency time.Duration, err error) {
	m.latency.Observe(latency.Seconds())
	m.batchSize.Observe(float64(requestCount))
	if err != nil {
		m.failures.Inc()
	}
}

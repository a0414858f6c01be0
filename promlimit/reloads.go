package promlimit

import "github.com/prometheus/client_golang/prometheus"

type reloadMetrics struct {
	total             *prometheus.CounterVec
	applied, rejected prometheus.Counter
	lastFailed        prometheus.Gauge
}

func newReloadMetrics() *reloadMetrics {
	total := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ratelimit_rule_reloads_total",
		Help: "Attempts to replace the rules, by result: applied or rejected.",
	}, []string{"result"})
	return &reloadMetrics{
		total:    total,
		applied:  total.WithLabelValues("applied"),
		rejected: total.WithLabelValues("rejected"),
		lastFailed: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "ratelimit_rules_stale",
			Help: "1 if the last attempt to replace the rules was rejected, so that the previous rules are still active.",
		}),
	}
}

func (m *reloadMetrics) observe(err error) {
	if err != nil {
		m.rejected.Inc()
		m.lastFailed.Set(1)
		return
	}
	m.applied.Inc()
	m.lastFailed.Set(0)
}

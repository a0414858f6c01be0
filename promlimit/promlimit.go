// Package promlimit exports a limiter's activity as Prometheus metrics.
//
// Label values are only rule names and constants, so a client cannot create a time
// series, and no key appears in a label. docs/metrics.md lists the metrics.
package promlimit

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit/core"
)

// New returns a collector for the metrics of lim. It adds an observer to lim that is
// never removed, so call New once per limiter. To register several limiters in one
// registry, give each a label with [prometheus.WrapRegistererWith].
func New(lim *core.Limiter) prometheus.Collector {
	decisions := newDecisionMetrics()
	store := newStoreMetrics()
	reloads := newReloadMetrics()
	lim.Observe(core.Observer{Decision: decisions.observe, StoreCall: store.observe, Reload: reloads.observe})
	return collectorList{
		decisions.total, decisions.degradedRejections, decisions.wait,
		store.latency, store.batchSize, store.failures,
		reloads.total, reloads.lastFailed,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "ratelimit_open_breakers",
			Help: "Redis servers whose circuit breaker is open.",
		}, func() float64 { return float64(lim.Stats().OpenBreakers) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "ratelimit_memory_keys",
			Help: "Keys stored in this process's memory.",
		}, func() float64 { return float64(lim.Stats().MemoryKeys) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "ratelimit_memory_evictions_total",
			Help: "Unexpired keys evicted because the memory store or the Redis fallback reached its key limit.",
		}, func() float64 { return float64(lim.Stats().Evictions) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "ratelimit_write_backs_pending",
			Help: "Changes made during an outage that are waiting to be written back to Redis.",
		}, func() float64 { return float64(lim.Stats().PendingWriteBacks) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "ratelimit_write_backs_total",
			Help: "Changes made during an outage that were written back to Redis.",
		}, func() float64 { return float64(lim.Stats().WrittenBack) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "ratelimit_write_backs_dropped_total",
			Help: "Changes made during an outage that were discarded without being written back to Redis.",
		}, func() float64 { return float64(lim.Stats().DroppedWriteBacks) }),
	}
}

// A collectorList combines several collectors into one.
type collectorList []prometheus.Collector

func (list collectorList) Describe(out chan<- *prometheus.Desc) {
	for _, collector := range list {
		collector.Describe(out)
	}
}

func (list collectorList) Collect(out chan<- prometheus.Metric) {
	for _, collector := range list {
		collector.Collect(out)
	}
}

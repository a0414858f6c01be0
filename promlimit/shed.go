package promlimit

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit/shed"
)

// Shed returns a collector for the metrics of s, which docs/shedding.md lists. To
// register several shedders in one registry, give each a label with
// [prometheus.WrapRegistererWith].
func Shed(s *shed.Shedder) prometheus.Collector {
	return &shedCollector{
		shedder:  s,
		requests: prometheus.NewDesc("ratelimit_shed_requests_total", "Requests by outcome: admitted, shed or shadow (admitted only because of shadow mode).", []string{"outcome"}, nil),
		limit:    prometheus.NewDesc("ratelimit_shed_limit", "Maximum number of requests in flight, or 0 while there is no limit.", nil, nil),
		inFlight: prometheus.NewDesc("ratelimit_shed_in_flight", "Requests that hold a permit of the shedder.", nil, nil),
		cpuBound: prometheus.NewDesc("ratelimit_shed_cpu_bound", "1 while requests are shed to keep the Go scheduler's run queue short.", nil, nil),
	}
}

type shedCollector struct {
	shedder                             *shed.Shedder
	requests, limit, inFlight, cpuBound *prometheus.Desc
}

func (c *shedCollector) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

func (c *shedCollector) Collect(out chan<- prometheus.Metric) {
	stats := c.shedder.Stats()
	cpuBound := 0.0
	if stats.CPUBound {
		cpuBound = 1
	}
	out <- prometheus.MustNewConstMetric(c.requests, prometheus.CounterValue, float64(stats.Admitted-stats.WouldShed), "admitted")
	out <- prometheus.MustNewConstMetric(c.requests, prometheus.CounterValue, float64(stats.Shed), "shed")
	out <- prometheus.MustNewConstMetric(c.requests, prometheus.CounterValue, float64(stats.WouldShed), "shadow")
	out <- prometheus.MustNewConstMetric(c.limit, prometheus.GaugeValue, float64(stats.Limit))
	out <- prometheus.MustNewConstMetric(c.inFlight, prometheus.GaugeValue, float64(stats.InFlight))
	out <- prometheus.MustNewConstMetric(c.cpuBound, prometheus.GaugeValue, cpuBound)
}

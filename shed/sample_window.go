package shed

import (
	"math"
	"time"
)

const (
	shortestWindow = 25 * time.Millisecond
	// longestWindow is the duration after which a window ends even if it has too few samples.
	longestWindow = time.Second
)

// A sampleWindow accumulates statistics between two decisions of the controller.
type sampleWindow struct {
	start            time.Duration
	occupancyAtStart float64 // inFlightList.occupancy at start

	offered     [priorityCount]int // arrivals, by priority index
	rejected    int
	released    int      // requests that finished, were discarded or expired
	finished    int      // requests whose latency was recorded
	hasRestarts bool     // Ticket.Restart was called
	routes      []*route // the routes of the finished requests

	discardedSeconds float64 // time in flight that was not recorded as latency

	// These fields describe the finished requests.
	latencySum         float64
	baselineSum        float64
	baselineSquaredSum float64
	maxLatency         float64
}

func (w *sampleWindow) record(r *route, latency float64) {
	baseline := r.baseline.value
	if r.finished == 0 {
		w.routes = append(w.routes, r)
	}
	r.finished++
	r.excessLatency += latency - baseline
	if latency <= baselineTolerance*baseline {
		r.withinBaseline++
	}
	w.finished++
	w.latencySum += latency
	w.baselineSum += baseline
	w.baselineSquaredSum += baseline * baseline
	w.maxLatency = max(w.maxLatency, latency)
}

// isComplete reports whether the window has lasted for minDuration and has enough samples. A higher
// latencyVariance requires more samples.
func (w *sampleWindow) isComplete(now, minDuration time.Duration, latencyVariance float64) bool {
	duration := now - w.start
	if duration < max(shortestWindow, minDuration) {
		return false
	}
	admitted := w.offered[0] + w.offered[1] + w.offered[2] - w.rejected
	return duration >= longestWindow || float64(max(w.finished, admitted/2)) >= 8+50*latencyVariance
}

// windowStats summarizes a complete sampleWindow. Its counts are copied from the window.
type windowStats struct {
	end         time.Duration
	duration    float64
	offered     [priorityCount]int
	rejected    int
	released    int
	finished    int
	hasRestarts bool

	inFlight          float64 // the mean number of requests in flight
	inService         float64 // the part of inFlight that was not queued, by Little's law
	discardedInFlight float64 // the part of inFlight whose time was not recorded as latency

	// These fields describe the finished requests.
	throughput     float64 // requests per second
	work           float64 // the sum of the baselines
	meanLatency    float64
	typicalLatency float64 // the mean baseline, weighted by baseline
	slowdown       float64 // the sum of the latencies divided by work
	// queueingSlowdown is like slowdown, but counts excess latency only for routes on which fewer
	// than 5% of the requests were within baselineTolerance. A queue delays nearly all requests.
	queueingSlowdown float64
	standardError    float64 // the relative standard error of slowdown and inService
}

// summarizeAndReset returns the window's statistics, and starts the next window at inFlight.now.
func (w *sampleWindow) summarizeAndReset(inFlight *inFlightList, latencyVariance float64) windowStats {
	duration := (inFlight.now - w.start).Seconds()
	stats := windowStats{
		end: inFlight.now, duration: duration, offered: w.offered, rejected: w.rejected, released: w.released, finished: w.finished,
		inFlight: (inFlight.occupancy - w.occupancyAtStart) / duration, throughput: float64(w.finished) / duration, work: w.baselineSum,
		hasRestarts: w.hasRestarts, discardedInFlight: w.discardedSeconds / duration, slowdown: 1, queueingSlowdown: 1, standardError: math.Inf(1),
	}
	var excess float64
	for _, r := range w.routes {
		if r.withinBaseline*20 < r.finished {
			excess += r.excessLatency
		}
		r.finished = 0
		r.withinBaseline = 0
		r.excessLatency = 0
	}
	if w.baselineSum > 0 && w.latencySum > 0 {
		stats.meanLatency = w.latencySum / float64(w.finished)
		stats.typicalLatency = w.baselineSquaredSum / w.baselineSum
		stats.slowdown = w.latencySum / w.baselineSum
		stats.queueingSlowdown = 1 + excess/w.baselineSum
		stats.inService = w.baselineSum / duration
		stats.standardError = math.Sqrt(latencyVariance * stats.typicalLatency / w.baselineSum)
	}
	clear(w.routes)
	*w = sampleWindow{start: inFlight.now, occupancyAtStart: inFlight.occupancy, routes: w.routes[:0]}
	return stats
}

func (stats *windowStats) arrivalCount() int {
	return stats.offered[0] + stats.offered[1] + stats.offered[2]
}

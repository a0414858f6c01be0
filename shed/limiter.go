package shed

import (
	"math"
	"time"
)

// A limiter computes the concurrency limit for an overloaded service. The limit is slightly above
// the service's capacity, so that a short queue keeps the service busy.
type limiter struct {
	enabledAt       time.Duration
	lastRejectionAt time.Duration

	capacity float64 // the estimated number of requests that the service processes concurrently
	gain     float64 // the limit as a multiple of capacity
	// excessLatencyRatio is a moving average of the slowdown divided by limit/capacity, which is
	// the slowdown that the limit's own queue causes. It is 1 if capacity and baselines are correct.
	excessLatencyRatio float64

	capacityAtLastProbe float64
	// hasRaisedBaselines is true if a causeCapacityChange probe has raised the baselines since the
	// last probe of another cause. That rise may include queueing that other instances caused, so a
	// further rise needs a higher excessLatencyRatio.
	hasRaisedBaselines bool
	nextProbeAt        time.Duration // of the next periodic probe
	queueRefilledAt    time.Duration // when the queue that the last probe emptied can have refilled

	demand demand
	// marginalPriority is the index of the priority to which the limit applies. Higher priorities
	// are exempt, and lower priorities are admitted only if the service has idle capacity.
	marginalPriority int
	// backlogAllowance is a lower bound on the in-flight limit for exempt priorities. It is 0 once the
	// initial backlog has drained.
	backlogAllowance int
}

// defaultGain is the initial gain, and the gain while half of the arrivals are admitted.
const defaultGain = 1.38

// enableLimit creates the limiter and starts its first probe.
func (c *controller) enableLimit(stats *windowStats) {
	c.limiter = &limiter{
		enabledAt: stats.end, lastRejectionAt: stats.end, capacity: max(stats.inService, 1), gain: defaultGain,
		marginalPriority: Normal.index(), backlogAllowance: 3 * c.inFlight.count(),
	}
	if 10*stats.offered[Critical.index()] > 9*stats.arrivalCount() {
		c.limiter.marginalPriority = Critical.index()
	}
	c.startProbe(causeLimitEnabled, 0.6, math.Inf(1))
	c.probe.drain.hasReliableBaselines = c.detector.steady.isEstablished() && c.typicalLatency < 1.5*c.detector.steady.latency
}

// disableLimit removes the limiter and resets the overload detector. If the limit was active only
// briefly, the detection was probably a false positive, so the detection delay is doubled.
func (c *controller) disableLimit() {
	detectionDelay := minDetectionDelay
	if (c.inFlight.now - c.limiter.enabledAt).Seconds() < 5+10*c.typicalLatency {
		detectionDelay = min(2*c.detector.detectionDelay, maxDetectionDelay)
	}
	c.limiter = nil
	c.probe = nil
	c.detector = overloadDetector{
		detectionDelay: detectionDelay,
		steady:         steadyState{throughput: c.lastStats.throughput, inService: c.lastStats.inService, latency: c.typicalLatency},
	}
}

// computeLimit returns the capacity plus a queue that keeps the service busy. A small service needs
// a relatively longer queue, but the limit is capped at twice the capacity, so that a request waits
// for at most about one service time.
func (l *limiter) computeLimit() int {
	return int(min(l.gain*l.capacity+math.Sqrt(l.capacity), 2*l.capacity+0.2) + 0.5)
}

// limitForPriority returns the in-flight count at which requests with priorityIndex are rejected.
func (l *limiter) limitForPriority(priorityIndex, limit int) int {
	switch {
	case priorityIndex > l.marginalPriority:
		return max(l.backlogAllowance, int(4*l.capacity)+queueTolerance)
	case priorityIndex < l.marginalPriority:
		return min(limit, int(l.capacity))
	}
	return limit
}

// recordRejection records a rejected request. If an exempt priority has exhausted backlogAllowance,
// that priority alone exceeds the capacity, so it becomes the marginal priority.
func (l *limiter) recordRejection(now time.Duration, priorityIndex int) {
	l.lastRejectionAt = now
	if l.backlogAllowance > 0 {
		l.marginalPriority = max(l.marginalPriority, priorityIndex)
	}
}

// updateLimit adjusts or removes the limit at the end of a sample window.
func (c *controller) updateLimit(stats *windowStats) {
	l := c.limiter
	isQueueRefilled := stats.end >= c.limiter.queueRefilledAt
	if isQueueRefilled || stats.rejected > 0 {
		l.demand.add(stats)
	}
	if c.inFlight.count() <= l.computeLimit() {
		l.backlogAllowance = 0
	}
	if isQueueRefilled && l.demand.isWithinCapacity(l.capacity) {
		c.disableLimit()
		return
	}
	if stats.finished == 0 {
		return
	}
	windowExcessRatio := stats.slowdown * l.capacity / float64(l.computeLimit())
	updateEWMA(&l.excessLatencyRatio, windowExcessRatio, 0.03/(0.02+stats.standardError*stats.standardError))
	l.updateCapacity(stats)
	l.marginalPriority = l.demand.findMarginalPriority(l.capacity)
	// The gain rises as the admitted fraction falls. Instances that share a backend therefore
	// converge on similar admitted fractions.
	l.gain = min(max(defaultGain+0.15*math.Log2(0.5/l.demand.admittedFraction()), 1.25), 1.6)
	c.probeOnCapacityChange(stats, windowExcessRatio)
}

// updateCapacity updates l.capacity from two estimates. The estimate from throughput is noisy when
// requests finish in bursts, and the estimate from latency lags behind changes of the limit. A
// large change therefore uses the median of both estimates and the current capacity.
func (l *limiter) updateCapacity(stats *windowStats) {
	fromThroughput := stats.inService + stats.discardedInFlight/stats.slowdown
	fromLatency := stats.inFlight / stats.slowdown
	median := max(min(fromThroughput, fromLatency), min(max(fromThroughput, fromLatency), l.capacity), 1)
	logChange := math.Log(median / l.capacity)
	limit := float64(l.computeLimit())
	isSaturated := stats.inFlight > 0.8*limit || 4*stats.rejected > stats.arrivalCount()
	switch {
	case logChange > 0.2+2*stats.standardError:
		l.capacity = median
	case stats.rejected > 0 && stats.inFlight < 1.05*l.capacity && l.excessLatencyRatio*limit/l.capacity < 1.1:
		// A small limit is rejecting random bursts that would not have queued, so raise it.
		l.capacity *= 1 + min(stats.duration, 0.25)/2
	case logChange < 0 && (stats.slowdown < baselineTolerance || stats.inFlight < 1.15*l.capacity):
		// The estimates fell because the demand fell, so keep the capacity.
	case logChange < -0.2-2*stats.standardError && isSaturated:
		l.capacity = median
	default:
		weight := min(stats.duration/2, 0.5, 0.015/(0.015+stats.standardError*stats.standardError))
		updateEWMA(&l.capacity, max(1, (median+fromLatency)/2), weight)
	}
}

// probeOnCapacityChange starts a probe if the estimated capacity has changed substantially since
// the last probe, or if latency is below the baselines.
//
// Other instances that share the backend do not probe at the same time, so the samples include time
// in their queue. If this instance attributed that time to a slower service, it would raise its
// limit, and the others would then raise theirs. The probe may therefore raise the baselines only
// by about the excess latency ratio.
func (c *controller) probeOnCapacityChange(stats *windowStats, windowExcessRatio float64) {
	l := c.limiter
	logChange := math.Log(l.capacity / l.capacityAtLastProbe)
	excessThreshold := 1.3
	if l.hasRaisedBaselines {
		excessThreshold = 1.7
	}
	hasCapacityGrown := logChange > 0.4 && stats.slowdown > 1.1
	isFasterThanBaseline := math.Log(stats.slowdown) < -0.15-2.5*stats.standardError
	switch {
	case logChange < -0.25 && l.excessLatencyRatio > excessThreshold:
		c.startProbe(causeCapacityChange, probeLimitFraction, max(l.excessLatencyRatio, min(windowExcessRatio, 2*l.excessLatencyRatio-1)))
	case logChange < -0.5 && l.excessLatencyRatio > 1:
		c.startProbe(causeCapacityChange, probeLimitFraction, 1.2*l.excessLatencyRatio)
	case hasCapacityGrown || isFasterThanBaseline:
		c.startProbe(causeCapacityChange, min(probeLimitFraction, max(0.4, 0.9*l.capacityAtLastProbe/l.capacity)), 1)
	}
}

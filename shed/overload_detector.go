package shed

import "math"

const (
	// queueTolerance is the number of queued requests that a healthy service may have at random.
	queueTolerance = 32
	// maxBacklogSeconds is the time within which a healthy service completes the requests in
	// flight, unless its steady-state latency is high.
	maxBacklogSeconds = 0.75
	// startupGraceSeconds is the time for which a service that has just started may complete
	// fewer requests than arrive.
	startupGraceSeconds = 0.9
	// standingQueueSlowdown is the slowdown that indicates a standing queue if it persists.
	standingQueueSlowdown = 2.5

	// These are the bounds of overloadDetector.detectionDelay, in seconds.
	minDetectionDelay = 1.5
	maxDetectionDelay = 60
)

// An overloadDetector decides when to enable the limit. It must distinguish overload from a burst,
// a new mix of routes or a slower dependency. Those also raise latency and the in-flight count, but
// both then stop growing.
type overloadDetector struct {
	steady steadyState
	recent struct{ slowdown, inFlight, arrivals float64 } // moving averages; arrivals is per second

	detectionDelay        float64 // how long a standing queue must last; false positives increase it
	standingQueueDuration float64 // how long there has been a standing queue
	slowdownDuration      float64 // how long latency has been elevated
	toleratedInFlight     float64 // the in-flight count of a lasting slowdown that was not overload, or 0
	backlog               backlogState
}

// A steadyState holds moving averages of the service's behavior while it is not overloaded.
type steadyState struct {
	throughput       float64 // requests per second
	inService        float64 // see windowStats.inService
	latency          float64 // see windowStats.typicalLatency
	arrivalRate      float64 // requests per second, while latency is near the baselines
	observedDuration float64 // the time over which arrivalRate was measured
}

// isEstablished reports whether the service has had enough load for the averages to be meaningful.
func (s *steadyState) isEstablished() bool { return s.inService >= 2 }

// A backlogState describes a period in which many more requests are in flight than in service.
type backlogState struct {
	duration              float64
	lowCompletionDuration float64 // how long at most half of the arrivals have been ending
	current, previous     growthSpan
}

// detectOverload updates the detector with one window's statistics, and reports whether to enable
// the limit. That requires a backlog and one of three signals: a standing queue, a low completion
// rate or rising latency. The last two count only if the backlog is large.
func (d *overloadDetector) detectOverload(inFlight *inFlightList, stats *windowStats) bool {
	d.updateAverages(stats)
	hasStandingQueue := d.trackStandingQueue(stats)
	if float64(inFlight.count()) <= max(2*stats.inService, 1.6*d.toleratedInFlight)+queueTolerance {
		d.backlog = backlogState{}
		if stats.finished > 0 {
			updateEWMA(&d.steady.latency, stats.typicalLatency, stats.duration)
		}
		return false
	}
	d.backlog.duration += stats.duration
	isCompletionRateLow := d.trackCompletionRate(inFlight, stats)
	isLatencyRising := d.trackLatencyGrowth(inFlight.count(), stats)
	return hasStandingQueue || (isCompletionRateLow || isLatencyRising) && d.hasLargeBacklog(inFlight.count(), stats)
}

func (d *overloadDetector) updateAverages(stats *windowStats) {
	arrivalRate := float64(stats.arrivalCount()) / stats.duration
	updateEWMA(&d.recent.slowdown, stats.slowdown, stats.duration/2)
	updateEWMA(&d.recent.inFlight, stats.inFlight, stats.duration/2)
	updateEWMA(&d.recent.arrivals, arrivalRate, stats.duration*2)

	if 4*stats.released > 3*stats.arrivalCount() {
		updateEWMA(&d.steady.throughput, stats.throughput, stats.duration)
		updateEWMA(&d.steady.inService, stats.inService, stats.duration)
		if d.recent.slowdown < 1.2 && stats.finished > 0 {
			d.steady.observedDuration += stats.duration
			updateEWMA(&d.steady.arrivalRate, arrivalRate, stats.duration/min(d.steady.observedDuration, 5))
		}
	}

	// If a slowdown lasts without being detected as overload, its in-flight count is tolerated, so
	// that random variation does not trigger detection later. The count is set once per slowdown,
	// so it cannot follow a growing queue.
	d.slowdownDuration += stats.duration
	switch {
	case d.recent.slowdown < 1.5:
		d.slowdownDuration = 0
		d.toleratedInFlight = 0
	case d.toleratedInFlight == 0 && d.slowdownDuration > 5+2*d.detectionDelay+6*stats.typicalLatency:
		d.toleratedInFlight = d.recent.inFlight
	}
}

// hasTrafficSpike reports whether the arrival rate is well above the steady state. A slower route
// or dependency does not raise the arrival rate.
func (d *overloadDetector) hasTrafficSpike(stats *windowStats) bool {
	return d.steady.observedDuration > 2 &&
		min(d.recent.arrivals, float64(stats.arrivalCount())/stats.duration) > 1.5*d.steady.arrivalRate
}

// hasLargeBacklog reports whether completing inFlightCount requests would take longer than it does
// in a healthy service.
func (d *overloadDetector) hasLargeBacklog(inFlightCount int, stats *windowStats) bool {
	maxClearTime := maxBacklogSeconds
	if stats.queueingSlowdown > standingQueueSlowdown && d.hasTrafficSpike(stats) {
		maxClearTime /= 4
	}
	return float64(inFlightCount) > max(maxClearTime, 3*d.steady.latency)*max(d.steady.throughput, stats.throughput)
}

// trackStandingQueue updates standingQueueDuration, and reports whether requests have been queueing
// for at least the detection delay.
func (d *overloadDetector) trackStandingQueue(stats *windowStats) bool {
	if stats.queueingSlowdown < standingQueueSlowdown && (d.recent.slowdown < standingQueueSlowdown || !d.hasTrafficSpike(stats)) {
		d.standingQueueDuration = max(0, min(d.standingQueueDuration, d.detectionDelay)-8*stats.duration)
		return false
	}
	d.standingQueueDuration += stats.duration
	return d.standingQueueDuration >= max(d.detectionDelay, 3*stats.typicalLatency)
}

// trackCompletionRate updates lowCompletionDuration. It reports whether, for longer than a grace
// period, at most half of the arrivals have been ending, and with high latency. A window with no
// finished request counts as high latency, as occurs under processor sharing.
func (d *overloadDetector) trackCompletionRate(inFlight *inFlightList, stats *windowStats) bool {
	isEstablished := d.steady.isEstablished()
	isResponsive := (isEstablished || stats.hasRestarts) && stats.finished > 0 && stats.slowdown < 1.5
	if 2*stats.released > stats.arrivalCount() || isResponsive {
		d.backlog.lowCompletionDuration = 0
		return false
	}
	d.backlog.lowCompletionDuration += stats.duration
	gracePeriod := startupGraceSeconds
	if isEstablished && stats.throughput < d.steady.throughput/4 {
		gracePeriod /= 9
	}
	isSlow := stats.finished == 0 || stats.queueingSlowdown > 1 || stats.slowdown > baselineTolerance
	return isSlow && min(d.backlog.lowCompletionDuration, inFlight.ageSeconds(inFlight.oldest())) >= max(gracePeriod, 3*d.steady.latency)
}

// trackLatencyGrowth adds stats to the current growth span. When that span ends, it reports
// whether, compared with the previous span, the higher in-flight count has raised latency without a
// proportional rise in throughput.
func (d *overloadDetector) trackLatencyGrowth(inFlightCount int, stats *windowStats) bool {
	backlog := &d.backlog
	if backlog.current.initialInFlight == 0 || 4*inFlightCount < 3*backlog.current.initialInFlight {
		backlog.previous = growthSpan{}
		backlog.current = growthSpan{initialInFlight: inFlightCount}
	}
	backlog.current.add(stats)
	if 10*inFlightCount < 13*backlog.current.initialInFlight && (backlog.previous.duration > 0 || backlog.current.finished < 16) {
		return false
	}
	previous := backlog.previous
	current := backlog.current
	backlog.previous = current
	backlog.current = growthSpan{initialInFlight: inFlightCount}

	isStartingUp := !d.steady.isEstablished() && stats.queueingSlowdown <= 2 && backlog.duration <= startupGraceSeconds
	if isStartingUp || stats.slowdown <= 2 || previous.finished == 0 || current.finished == 0 {
		return false
	}
	inFlightRatio := (current.occupancy / current.duration) / (previous.occupancy / previous.duration)
	throughputRatio := (current.finished / current.duration) / (previous.finished / previous.duration)
	latencyRatio := (current.latency / current.finished) / (previous.latency / previous.finished)
	return throughputRatio < math.Pow(inFlightRatio, 0.6) && latencyRatio > 1.05
}

// A growthSpan sums consecutive sample windows, until the in-flight count has grown by 30%.
type growthSpan struct {
	initialInFlight int
	duration        float64
	occupancy       float64 // in request-seconds
	finished        float64 // the number of finished requests
	latency         float64 // the sum of their latencies
}

func (s *growthSpan) add(stats *windowStats) {
	s.duration += stats.duration
	s.occupancy += stats.inFlight * stats.duration
	s.finished += float64(stats.finished)
	s.latency += stats.meanLatency * float64(stats.finished)
}

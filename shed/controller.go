package shed

import (
	"math"
	"time"
)

// A controller limits the number of requests in flight, based on their latency. It does not read
// the clock: each now parameter is the time since epoch. Durations of type float64 are in
// seconds throughout the package. Shedder.mu must be held to call any method.
//
// The controller collects statistics in sample windows (sample_window.go), and compares each
// request's latency with its route's baseline, the latency without queueing (routes.go). It is
// in one of three states:
//
//   - Unlimited (limiter is nil). After each window, the detector checks for overload
//     (overload_detector.go).
//   - Probing (probe is not nil). The limit is lowered until the service's queue is empty
//     (drain.go), and the baselines are measured again (probe.go, probe_samples.go). Limiting
//     always starts with a probe.
//   - Limiting. After each window, the limit follows the estimated capacity (limiter.go). It is
//     removed when the demand is within capacity again (demand.go).
type controller struct {
	epoch     time.Time
	inFlight  inFlightList
	routes    routeTable
	window    sampleWindow
	lastStats windowStats // of the last complete window

	// typicalLatency is the mean baseline, weighted by baseline.
	typicalLatency float64
	// latencyVariance is the variance of latency/baseline for requests that were not queued.
	latencyVariance runningMean

	detector overloadDetector
	limiter  *limiter // nil while there is no limit
	probe    *probe   // nil unless a probe is running, which requires a limiter
}

func (c *controller) init(epoch time.Time) {
	c.epoch = epoch
	c.routes.byID = map[uint64]*route{}
	c.latencyVariance = runningMean{value: 1, weight: 1}
	c.lastStats.slowdown = 1
	c.detector.detectionDelay = minDetectionDelay
}

// admit returns a permit, or nil if the request is rejected.
func (c *controller) admit(now time.Duration, priorityIndex int) *permit {
	c.advance(now)
	c.window.offered[priorityIndex]++
	isCanary := c.probe != nil && c.probe.needsCanary()
	if c.limiter != nil && c.inFlight.count() >= c.limiter.limitForPriority(priorityIndex, c.currentLimit()) && !isCanary {
		c.window.rejected++
		c.limiter.recordRejection(c.inFlight.now, priorityIndex)
		return nil
	}
	p := c.inFlight.acquire()
	if c.probe != nil {
		c.probe.recordAdmission(p)
	}
	return p
}

// currentLimit returns the limit on requests in flight, or 0 if there is none.
func (c *controller) currentLimit() int {
	switch {
	case c.probe != nil:
		return c.probe.limit
	case c.limiter != nil:
		return c.limiter.computeLimit()
	}
	return 0
}

// finish records the latency of a served request under the route with routeID, and releases p.
func (c *controller) finish(now time.Duration, p *permit, routeID uint64) {
	c.inFlight.advance(now)
	r := c.routes.findOrCreate(routeID, c.inFlight.now)
	latency := c.inFlight.ageSeconds(p)
	switch {
	case c.limiter == nil && c.isUnqueued(p, r):
		c.recordUnqueuedLatency(r, latency)
	case c.limiter != nil && r.baseline.weight < warmupSampleCount:
		// The route is new and the request probably queued, so correct for the current slowdown.
		r.baseline.add(latency/max(1, c.lastStats.slowdown), 1)
	}
	c.window.record(r, latency)
	if c.probe != nil {
		c.probe.recordCompletion(&c.inFlight, p, r)
	}
	c.release(p)
	c.advance(now)
}

// discard releases p without recording its latency.
func (c *controller) discard(now time.Duration, p *permit) {
	c.inFlight.advance(now)
	c.window.discardedSeconds += c.inFlight.ageSeconds(p)
	c.release(p)
}

// restart excludes the time elapsed so far from the latency of p's request.
func (c *controller) restart(now time.Duration, p *permit) {
	c.inFlight.advance(now)
	c.window.discardedSeconds += c.inFlight.ageSeconds(p)
	// Raising maxLatency keeps other delayed requests from being expired as long-running.
	c.window.maxLatency = max(c.window.maxLatency, c.inFlight.ageSeconds(p))
	c.window.hasRestarts = true
	c.inFlight.readmit(p)
}

func (c *controller) release(p *permit) {
	if c.probe != nil {
		c.probe.recordRelease(p)
	}
	c.window.released++
	c.inFlight.release(p)
}

const (
	// warmupSampleCount is the number of requests that initialize a route's baseline, regardless of
	// the load.
	warmupSampleCount = 4
	// stableSampleCount is the number of samples from which a baseline is considered stable. Until
	// then, any request is a sample as long as the service releases at least as many requests as arrive.
	stableSampleCount = 100
)

// isUnqueued reports whether p's latency may be used as a sample of r's baseline. It also extends
// r's warm-up period: fast requests finish first, so every request that was admitted before a
// warm-up sample must be a sample too, or the baseline would be too low.
func (c *controller) isUnqueued(p *permit, r *route) bool {
	if r.baseline.weight < warmupSampleCount {
		r.warmupEndsAt = max(r.warmupEndsAt, p.admittedAt)
	}
	isThroughputSufficient := c.lastStats.queueingSlowdown < 1.5 && c.lastStats.released > 0 &&
		c.lastStats.arrivalCount() <= c.lastStats.released
	hadIdleCapacity := float64(p.inFlightAtAdmission-1) <= c.lastStats.inService &&
		float64(c.inFlight.count()-4) <= 1.25*c.lastStats.inService
	return p.admittedAt <= r.warmupEndsAt || hadIdleCapacity || isThroughputSufficient && r.baseline.weight < stableSampleCount
}

func (c *controller) recordUnqueuedLatency(r *route, latency float64) {
	if r.baseline.weight >= warmupSampleCount {
		c.updateLatencyVariance(latency, r.baseline.value)
	}
	r.updateBaseline(latency)
}

// updateLatencyVariance adds one sample to c.latencyVariance. Both the sample and the result are
// capped, so that outliers have a bounded effect.
func (c *controller) updateLatencyVariance(latency, expectedLatency float64) {
	if expectedLatency > 0 {
		deviation := latency/expectedLatency - 1
		c.latencyVariance.add(min(deviation*deviation, 36), 1)
		c.latencyVariance.value = min(c.latencyVariance.value, 2.5)
	}
}

// advance moves the controller's time to now, and performs the state transitions that are due.
func (c *controller) advance(now time.Duration) {
	now = c.inFlight.advance(now)
	switch {
	case c.limiter != nil && (now-c.limiter.lastRejectionAt).Seconds() > 5+2*c.typicalLatency &&
		c.inFlight.count() < c.currentLimit():
		// No request has been rejected for several seconds.
		c.disableLimit()
	case c.probe != nil:
		c.advanceProbe()
	case c.limiter != nil && now >= c.limiter.nextProbeAt:
		c.startProbe(causePeriodic, probeLimitFraction, math.Inf(1))
	}
	if c.window.isComplete(now, c.minWindowDuration(), c.latencyVariance.value) {
		c.endWindow()
	}
}

func (c *controller) minWindowDuration() time.Duration {
	if c.limiter != nil && c.probe == nil {
		return toDuration(1.5 * c.typicalLatency) // A new limit needs this time to affect latency.
	}
	return min(toDuration(c.typicalLatency/2), longestWindow/4)
}

// endWindow summarizes the sample window, and passes its statistics to the limiter or, if there is
// none, to the overload detector. Neither is updated during a probe.
func (c *controller) endWindow() {
	c.expireLongRunning()
	c.lastStats = c.window.summarizeAndReset(&c.inFlight, c.latencyVariance.value)
	if c.lastStats.finished > 0 {
		c.typicalLatency = c.lastStats.typicalLatency
	}
	switch {
	case c.probe != nil:
	case c.limiter != nil:
		c.updateLimit(&c.lastStats)
	case c.detector.detectOverload(&c.inFlight, &c.lastStats):
		c.enableLimit(&c.lastStats)
	}
}

const (
	// A request is long-running, such as a long poll, if its age exceeds both longRunningAge and
	// longRunningFactor times the highest latency in the window.
	longRunningAge    = 2 * time.Second
	longRunningFactor = 4
	// hungRequestAge replaces longRunningAge while no request finishes or a backlog is draining.
	hungRequestAge = 30 * time.Second
)

// expireLongRunning releases the permits of long-running requests, which might otherwise occupy the
// limit indefinitely.
func (c *controller) expireLongRunning() {
	maxAge := longRunningAge
	if c.window.finished == 0 || c.probe != nil && c.probe.isDraining() {
		maxAge = hungRequestAge
	}
	maxAge = max(maxAge, toDuration(longRunningFactor*max(c.window.maxLatency, c.typicalLatency)))
	c.expireAdmittedBefore(c.inFlight.now - maxAge)
}

func (c *controller) expireAdmittedBefore(cutoff time.Duration) {
	for c.inFlight.count() > 0 && c.inFlight.oldest().admittedAt < cutoff {
		c.discard(c.inFlight.now, c.inFlight.oldest())
	}
}

func toDuration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// updateEWMA adds value to an exponentially weighted moving average. weight is capped at 1.
func updateEWMA(average *float64, value, weight float64) {
	*average += (value - *average) * min(weight, 1)
}

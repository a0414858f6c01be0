package shed

import (
	"math"
	"time"
)

const (
	// probeLimitFraction is a probe's default limit, as a fraction of the estimated capacity.
	probeLimitFraction = 0.8
	// Periodic probes start at multiples of probePeriod on the wall clock and last for
	// probeDuration, so that instances that share a backend drain its queue at the same time.
	probePeriod   = 32 * time.Second
	probeDuration = time.Second

	maxProbeSamples = 2000
	maxProbeRetries = 3
)

// A probeCause is the reason for which a probe was started.
type probeCause int

const (
	causeLimitEnabled   probeCause = iota // overload has just been detected
	causeCapacityChange                   // the estimated capacity or the latency has changed
	causePeriodic
)

// A probe lowers the limit until no requests are queued, and measures the latency of the requests
// that are admitted then. Only a probe can distinguish a service that has become slower from an
// overloaded service, and only a probe can raise a baseline substantially.
//
// A probe has three phases. It drains the queue, admits requests as samples until it has enough,
// and then waits until three quarters of the pending samples have ended.
type probe struct {
	cause            probeCause
	limitFraction    float64 // the initial limit, as a fraction of the estimated capacity
	limit            int     // the in-flight limit during the probe
	maxBaselineScale float64 // the maximum factor by which the probe may raise the baselines
	drain            drain

	firstSampleAt   time.Duration
	sampleCount     int // requests admitted as samples
	pendingCount    int // samples that are still in flight
	isSamplingDone  bool
	maxPendingAtEnd int      // the probe ends when pendingCount has fallen to this value
	samples         []sample // of the requests that have finished

	unconfirmedRatio float64 // the previous probe's latency ratio, if this probe is a retry
	retryCount       int
}

func (c *controller) startProbe(cause probeCause, limitFraction, maxBaselineScale float64) {
	now := c.inFlight.now
	inFlightCount := c.inFlight.count()
	c.probe = &probe{
		cause: cause, limitFraction: limitFraction, limit: max(1, int(limitFraction*c.limiter.capacity+0.2)), maxBaselineScale: maxBaselineScale,
		drain: drain{start: now, initialInFlight: inFlightCount, inFlightAtLastCheck: inFlightCount, expiryCutoff: now},
	}
}

func (p *probe) isDraining() bool { return p.sampleCount == 0 }

func (p *probe) needsCanary() bool {
	return p.cause != causePeriodic && p.isDraining() && p.drain.canary == nil
}

// recordAdmission makes request a sample if so few requests are in flight that it will not queue.
// Otherwise request becomes the canary, if one is needed.
func (p *probe) recordAdmission(request *permit) {
	maxInFlight := p.limit
	if !p.isDraining() {
		maxInFlight += p.limit/4 + 1 // Exempt priorities can exceed p.limit.
	}
	switch {
	case request.inFlightAtAdmission <= maxInFlight && !p.isSamplingDone && p.sampleCount < maxProbeSamples:
		if p.isDraining() {
			p.firstSampleAt = request.admittedAt
		}
		request.sampledBy = p
		p.sampleCount++
		p.pendingCount++
	case p.needsCanary():
		p.drain.canary = request
	}
}

func (p *probe) recordCompletion(inFlight *inFlightList, request *permit, r *route) {
	if request.sampledBy == p {
		p.samples = append(p.samples, sample{r, inFlight.ageSeconds(request)})
	}
	if !p.isDraining() {
		return
	}
	hasCapacityEstimate := p.drain.recordCompletion(inFlight, request, r)
	if hasCapacityEstimate {
		p.limit = max(p.limit, int(p.drain.estimateCapacity()/2))
	}
}

func (p *probe) recordRelease(request *permit) {
	if request.sampledBy == p {
		p.pendingCount--
	}
	if request == p.drain.canary {
		p.drain.canary = nil
	}
}

// advanceProbe moves the running probe to its next phase if the current phase is complete.
func (c *controller) advanceProbe() {
	p := c.probe
	now := c.inFlight.now
	switch {
	case p.isDraining() && p.cause == causePeriodic && now-p.drain.start > probeDuration+toDuration(4*c.typicalLatency):
		c.endProbe() // Exempt priorities are keeping the in-flight count above p.limit.
	case p.isDraining() && p.drain.canaryCount >= canariesPerCheck:
		c.checkDrain()
	case p.isDraining():
	case !p.isSamplingDone:
		p.isSamplingDone = p.hasEnoughSamples(now, c.latencyVariance.value, c.typicalLatency)
		p.maxPendingAtEnd = (p.pendingCount + 1) / 4
	case p.pendingCount <= p.maxPendingAtEnd:
		c.endProbe()
	}
}

// hasEnoughSamples reports whether sampling can stop. A higher latencyVariance requires more
// samples, but the time spent at the lowered limit is bounded.
func (p *probe) hasEnoughSamples(now time.Duration, latencyVariance, typicalLatency float64) bool {
	elapsed := now - p.firstSampleAt
	sampleCount := float64(p.sampleCount)
	switch {
	case p.cause == causePeriodic:
		return now-p.drain.start > probeDuration && elapsed > probeDuration/4
	case elapsed > probeDuration:
		return sampleCount >= min(4+8*latencyVariance, 12) || elapsed > 4*probeDuration
	}
	return sampleCount >= 4+150*latencyVariance && elapsed >= max(20*time.Millisecond, toDuration(typicalLatency))
}

// endProbe updates the baselines and the capacity from the samples. If the result is inconclusive,
// it starts another probe.
func (c *controller) endProbe() {
	p := c.probe
	l := c.limiter
	now := c.inFlight.now
	c.probe = nil
	l.nextProbeAt = c.epoch.Add(now).Truncate(probePeriod).Add(probePeriod).Sub(c.epoch)
	l.queueRefilledAt = now + toDuration(4*c.typicalLatency)
	l.capacityAtLastProbe = l.capacity
	l.excessLatencyRatio = 1
	latencyRatio := c.computeLatencyRatio(p)
	if latencyRatio == 0 {
		return
	}
	if p.cause != causePeriodic && p.drain.initialInFlight > 4*p.limit && p.drain.busyDuration > 2*c.typicalLatency*min(latencyRatio, 1) {
		l.capacity = p.drain.estimateCapacity()
	}
	standardError := math.Sqrt(c.latencyVariance.value / float64(len(p.samples)))

	// Another instance's backlog raises latency as a slower service does, but only temporarily. A
	// rise in the first probe is therefore accepted only after a retry measures the same ratio.
	isConfirmed := math.Abs(math.Log(latencyRatio/p.unconfirmedRatio)) <= 0.15+2*standardError
	if p.cause == causeLimitEnabled && latencyRatio > 1.3+2*standardError && !isConfirmed && p.retryCount < maxProbeRetries {
		c.startProbe(causeLimitEnabled, p.limitFraction, p.maxBaselineScale)
		c.probe.limit = p.limit
		c.probe.unconfirmedRatio = latencyRatio
		c.probe.retryCount = p.retryCount + 1
		return
	}
	if p.retryCount > 0 && latencyRatio > 1.6 {
		l.capacity = max(l.capacity, c.detector.steady.inService) // A slower service may have kept its concurrency.
	}
	// The significance threshold is lower if the probe was started because a rise was suspected.
	isRiseExpected := p.cause == causeCapacityChange && p.maxBaselineScale > 1 || p.retryCount > 0
	logRatio := math.Log(latencyRatio)
	isSignificant := math.Abs(logRatio) > 0.05+3*standardError || isRiseExpected && logRatio > 0.1+standardError
	scale := c.updateBaselines(p, latencyRatio, isSignificant)
	l.hasRaisedBaselines = p.cause == causeCapacityChange && (l.hasRaisedBaselines || scale > 1.2)

	// If latency fell along with the limit, requests may still have been queued, so probe again
	// with a lower limit.
	if logRatio < -0.08-2*standardError && p.limit > 1 && l.capacity < 1.6*float64(p.limit) {
		c.startProbe(causeCapacityChange, 0.5, 1)
	}
}

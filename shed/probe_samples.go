package shed

import "math"

// A sample is the latency of one request that a probe measured.
type sample struct {
	route   *route
	latency float64
}

func averageByRoute(samples []sample) map[*route]runningMean {
	means := map[*route]runningMean{}
	for _, s := range samples {
		m := means[s.route]
		m.weight++
		m.value += (s.latency - m.value) / m.weight
		means[s.route] = m
	}
	return means
}

// computeLatencyRatio returns the samples' mean latency divided by their mean baseline, or 0 if
// either is 0. It also updates c.latencyVariance.
//
// The samples that are still in flight are the slowest, so omitting them would bias the mean. The
// function estimates their latencies, and scales p.samples to the corrected mean.
func (c *controller) computeLatencyRatio(p *probe) (latencyRatio float64) {
	var baseline, latency, variance float64
	count := float64(len(p.samples))
	means := averageByRoute(p.samples)
	for _, s := range p.samples {
		baseline += s.route.baseline.value / count
		latency += s.latency / count
		if m := means[s.route]; m.weight >= warmupSampleCount {
			c.updateLatencyVariance(s.latency, m.value)
		}
	}
	if baseline == 0 || latency == 0 {
		return 0
	}
	for _, s := range p.samples {
		variance += (s.latency - latency) * (s.latency - latency) / count
	}
	total := latency * count
	for node := c.inFlight.permits.Front(); node != nil; node = node.Next() {
		if request := node.Value; request.sampledBy == p {
			total += max(latency, c.inFlight.ageSeconds(request)+math.Sqrt(variance))
			count++
		}
	}
	for i := range p.samples {
		p.samples[i].latency *= total / count / latency
	}
	return total / count / baseline
}

// updateBaselines adds p's samples to their routes' baselines, and returns the factor by which the
// baselines changed. If isSignificant is true, the old baselines are first multiplied by
// latencyRatio, up to p.maxBaselineScale, and lose most of their weight. Values that are derived
// from the baselines are rescaled, and the current sample window is discarded.
func (c *controller) updateBaselines(p *probe, latencyRatio float64, isSignificant bool) (scale float64) {
	var before, after float64
	cappedRatio := min(latencyRatio, p.maxBaselineScale)
	for r, sampled := range averageByRoute(p.samples) {
		before += r.baseline.value * sampled.weight
		r.baseline.weight = min(r.baseline.weight, 3*sampled.weight+2*warmupSampleCount)
		if isSignificant {
			r.baseline = runningMean{r.baseline.value * cappedRatio, min(r.baseline.weight, warmupSampleCount)}
		}
		r.baseline.add(sampled.value*cappedRatio/latencyRatio, sampled.weight)
		r.baseline.weight = max(r.baseline.weight, warmupSampleCount+1)
		r.minBaseline = 0
		after += r.baseline.value * sampled.weight
	}
	c.routes.removeWarmingUp()

	l := c.limiter
	scale = after / before
	l.capacity = max(1, l.capacity*scale)
	l.capacityAtLastProbe = l.capacity
	l.demand.work *= scale
	c.typicalLatency *= scale
	c.window.summarizeAndReset(&c.inFlight, c.latencyVariance.value)
	return scale
}

package shed

import "time"

const (
	// canariesPerCheck is the number of canary requests that must finish between calls to
	// checkDrain.
	canariesPerCheck = 4
	// checksPerExpiry is the number of checks for which a request must stay in flight, while later
	// canaries finish, before it is treated as a long poll and expired.
	checksPerExpiry = 3
)

// A drain is the first phase of a probe, in which the service's queue empties. One canary request
// at a time is admitted above the limit. If canaries finish while older requests do not, those
// requests are not waiting in a queue.
type drain struct {
	start                time.Duration
	initialInFlight      int
	hasReliableBaselines bool // the baselines were measured before the overload

	// work is the sum of the baselines of the requests that finished during busyDuration, the time
	// in which the backlog was large enough to keep the service fully busy.
	work, busyDuration float64

	canary              *permit // the canary in flight, or nil
	canaryCount         int     // canaries that finished since the last check
	checkCount          int
	inFlightAtLastCheck int
	expiryCutoff        time.Duration // requests admitted before this time are expired next
}

// recordCompletion records a request that finished during the drain. It reports whether the drain
// is nearly complete and estimateCapacity is reliable.
func (d *drain) recordCompletion(inFlight *inFlightList, p *permit, r *route) bool {
	if p == d.canary {
		d.canaryCount++
	}
	if 5*inFlight.count() <= d.initialInFlight {
		return false
	}
	d.work += r.baseline.value
	d.busyDuration = (inFlight.now - d.start).Seconds()
	return d.hasReliableBaselines && 4*inFlight.count() < d.initialInFlight && d.busyDuration > 2*r.baseline.value
}

// estimateCapacity returns the mean number of requests that the busy service processed
// concurrently.
func (d *drain) estimateCapacity() float64 { return max(1, d.work/d.busyDuration) }

// checkDrain handles an in-flight count that does not fall although canaries finish. The remaining
// requests are then long polls, or have a priority that is exempt from the limit. checkDrain raises
// the probe's limit if they are few. Otherwise it expires them or, if that does not remove them,
// applies the limit to all priorities.
func (c *controller) checkDrain() {
	p := c.probe
	d := &c.probe.drain
	inFlightCount := c.inFlight.count()
	isStalled := 10*inFlightCount >= 9*d.inFlightAtLastCheck
	isBacklogSmall := 2*inFlightCount < d.initialInFlight || inFlightCount <= queueTolerance
	if isStalled && isBacklogSmall {
		p.limit = min(inFlightCount+1, p.limit+p.limit/2+1)
	}
	d.checkCount++
	if d.checkCount%checksPerExpiry == 0 {
		c.expireAdmittedBefore(d.expiryCutoff)
		d.expiryCutoff = c.inFlight.now
		if isStalled && !isBacklogSmall && 2*c.inFlight.count() > inFlightCount && inFlightCount > p.limit+queueTolerance {
			c.limiter.marginalPriority = Critical.index()
		}
	}
	d.canaryCount = 0
	d.inFlightAtLastCheck = c.inFlight.count()
}

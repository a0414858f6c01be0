package shed

import "math"

// demand holds exponentially decaying sums of the recent traffic. They cover about one second,
// or 100 requests if that takes longer, up to two seconds.
type demand struct {
	offered  [priorityCount]float64 // arrivals, by priority index
	duration float64
	rejected float64
	released float64
	work     float64 // the sum of the finished requests' baselines
}

func (d *demand) add(stats *windowStats) {
	timeConstant := min(max(0.7, 100*stats.duration/float64(stats.arrivalCount())), 2)
	decay := math.Exp(-stats.duration / timeConstant)
	for priorityIndex, count := range stats.offered {
		d.offered[priorityIndex] = decay*d.offered[priorityIndex] + float64(count)
	}
	d.duration = decay*d.duration + stats.duration
	d.rejected = decay*d.rejected + float64(stats.rejected)
	d.released = decay*d.released + float64(stats.released)
	d.work = decay*d.work + stats.work
}

// offeredAtOrAbove returns the number of arrivals with priorityIndex or a higher priority.
func (d *demand) offeredAtOrAbove(priorityIndex int) (requests float64) {
	for _, count := range d.offered[priorityIndex:] {
		requests += count
	}
	return requests
}

// admittedFraction returns the fraction of the arrivals that were admitted.
func (d *demand) admittedFraction() float64 {
	if d.rejected == 0 {
		return 1
	}
	return 1 - d.rejected/d.offeredAtOrAbove(0)
}

// requiredConcurrency returns the mean number of requests in flight that the given number of
// arrivals would cause if none were rejected or queued (Little's law).
func (d *demand) requiredConcurrency(requests float64) float64 {
	return requests / d.duration * d.work / max(d.released, 1)
}

// exemptCapacityFraction is indexed by priority. A priority is exempt from the limit while it and
// all higher priorities need less than this fraction of the capacity. The fraction for Critical
// exceeds 1, so that an estimation error does not cause critical requests to be rejected.
var exemptCapacityFraction = [priorityCount]float64{0, 0.9, 1.25}

// findMarginalPriority returns the index of the priority to which the limit applies. That is the
// highest priority that is not exempt, or below which there is almost no traffic to reject.
func (d *demand) findMarginalPriority(capacity float64) int {
	priorityIndex := priorityCount - 1
	for priorityIndex > 0 && d.offeredAtOrAbove(priorityIndex) < 0.95*d.offeredAtOrAbove(0) && d.requiredConcurrency(d.offeredAtOrAbove(priorityIndex)) < exemptCapacityFraction[priorityIndex]*capacity {
		priorityIndex--
	}
	return priorityIndex
}

// isWithinCapacity reports whether the service could serve the demand without a limit.
func (d *demand) isWithinCapacity(capacity float64) bool {
	required := d.requiredConcurrency(d.offeredAtOrAbove(0))
	hasSpareCapacity := d.work > 0 && required < 0.9*capacity && d.admittedFraction() > 0.8
	return d.duration > 0.3 && (hasSpareCapacity || required < 1.05*capacity && d.admittedFraction() >= 0.99)
}

package shed

import (
	"hash/maphash"
	"maps"
	"time"
)

const (
	maxRoutes = 1024
	// maxMeanWeight caps the weight of a runningMean, so that older samples decay.
	maxMeanWeight = 400
	// sweepInterval is the minimum time between evictions of rarely used routes from a full table.
	sweepInterval = 10 * time.Second
	// baselineTolerance is the ratio of latency to baseline up to which a request counts as not
	// queued.
	baselineTolerance = 1.2
)

var routeSeed = maphash.MakeSeed()

func hashRoute(parts []string) (id uint64) {
	for _, part := range parts {
		id = id*31 + maphash.String(routeSeed, part)
	}
	return id
}

// A runningMean is a weighted mean of approximately the last maxMeanWeight samples.
type runningMean struct{ value, weight float64 }

func (m *runningMean) add(value, weight float64) {
	m.weight += weight
	m.value += (value - m.value) * weight / m.weight
	m.weight = min(m.weight, maxMeanWeight)
}

// A route is a class of requests with its own latency baseline.
type route struct {
	baseline     runningMean   // the latency without queueing
	warmupEndsAt time.Duration // the latest admission time of a warm-up sample
	minBaseline  float64       // the lowest stable baseline since the last probe, or 0
	useCount     int           // halved by each sweep

	// These fields cover the current sample window.
	finished       int
	withinBaseline int     // finished requests whose latency was within baselineTolerance
	excessLatency  float64 // the sum of latency - baseline
}

// updateBaseline adds latency to the baseline. A stable baseline can rise at most 35% above
// minBaseline until the next probe; otherwise it would follow a gradual overload.
func (r *route) updateBaseline(latency float64) {
	if r.baseline.weight >= warmupSampleCount && r.baseline.weight < stableSampleCount && r.baseline.value > 0 {
		latency = min(latency, 12*r.baseline.value) // The request may have been queued in a backlog.
	}
	r.baseline.add(latency, 1)
	if r.baseline.weight < stableSampleCount {
		return
	}
	if r.minBaseline == 0 || r.baseline.value < r.minBaseline {
		r.minBaseline = r.baseline.value
	}
	r.baseline.value = min(r.baseline.value, 1.35*r.minBaseline)
}

// A routeTable holds up to maxRoutes routes. Additional routes share the entry overflowRouteID.
type routeTable struct {
	byID        map[uint64]*route
	nextSweepAt time.Duration
}

const overflowRouteID = 1

func (t *routeTable) findOrCreate(id uint64, now time.Duration) *route {
	r := t.byID[id]
	if r == nil && len(t.byID) >= maxRoutes {
		t.sweep(now)
	}
	if r == nil && len(t.byID) >= maxRoutes {
		id = overflowRouteID
		r = t.byID[overflowRouteID]
	}
	if r == nil {
		r = new(route)
		t.byID[id] = r
	}
	r.useCount++
	return r
}

// removeWarmingUp removes the routes that have only warm-up samples, which may have been queued.
func (t *routeTable) removeWarmingUp() {
	maps.DeleteFunc(t.byID, func(_ uint64, r *route) bool { return r.baseline.weight <= warmupSampleCount })
}

// sweep evicts rarely used routes, at most once per sweepInterval.
func (t *routeTable) sweep(now time.Duration) {
	if now < t.nextSweepAt {
		return
	}
	t.nextSweepAt = now + sweepInterval
	for id, r := range t.byID {
		if r.useCount < 3 {
			delete(t.byID, id)
		}
		r.useCount /= 2
	}
}

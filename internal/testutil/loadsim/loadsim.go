// Package loadsim is a discrete-event simulator of a service under load, with load shedders in
// front of it. A run is determined by its seed, and does not wait in real time.
package loadsim

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"
)

// A Limiter is the load shedder of one instance. It returns nil to reject a request, or a function
// that is called when the admitted request ends.
type Limiter func(now time.Duration, class *RequestClass) (end func(now time.Duration))

// A RequestClass describes one type of request in a [Phase].
type RequestClass struct {
	Route         string
	Share         float64       // the fraction of arrivals; the last class in a mix receives the remainder
	ServiceTime   time.Duration // the mean
	Priority      int
	Fails         bool // only the Limiter interprets Route, Priority and Fails
	NeedsNoWorker bool // the request only waits for its service time, like a long poll
}

// A Phase is a period with constant traffic and capacity.
type Phase struct {
	Duration       time.Duration
	Rate           float64 // mean Poisson arrivals per second, independent of latency and rejections
	Workers        int
	SlowdownFactor float64 // multiplies service times; 0 means 1
	Mix            []RequestClass
}

// A Distribution returns random factors with a mean of 1, by which service times are multiplied.
type Distribution func(*rand.Rand) float64

// Constant is a [Distribution] that always returns 1.
func Constant(*rand.Rand) float64 { return 1 }

// Exponential is the exponential [Distribution].
func Exponential(r *rand.Rand) float64 { return r.ExpFloat64() }

// LogNormal returns a [Distribution] whose logarithm has the standard deviation sigma.
func LogNormal(sigma float64) Distribution {
	return func(r *rand.Rand) float64 { return math.Exp(sigma*r.NormFloat64() - sigma*sigma/2) }
}

// A Scenario is a service and its traffic.
type Scenario struct {
	Seed             uint64
	ServiceTimes     Distribution
	ProcessorSharing bool // all requests run at once and share the workers, instead of queueing
	Phases           []Phase
}

// Run simulates the scenario until all requests have ended. Each request goes to a random limiter.
func (s Scenario) Run(limiters ...Limiter) Log {
	random := rand.New(rand.NewPCG(s.Seed, 0))
	sim := &simulation{service: service{processorSharing: s.ProcessorSharing}}
	var start time.Duration
	for _, phase := range s.Phases {
		sim.service.workers = phase.Workers
		sim.service.slowdownFactor = cmp.Or(phase.SlowdownFactor, 1)
		end := start + phase.Duration
		nextInterval := func() time.Duration { return toDuration(random.ExpFloat64() / phase.Rate) }
		for now := start + nextInterval(); now < end; now += nextInterval() {
			sim.advanceTo(now)
			class := pickClass(random, phase.Mix)
			instance := random.IntN(len(limiters))
			sim.recordArrival(class, instance, limiters[instance](now, class), s.ServiceTimes(random)*class.ServiceTime.Seconds())
		}
		sim.advanceTo(end)
		start = end
	}
	sim.advanceTo(maxTime)
	return sim.log
}

func pickClass(random *rand.Rand, mix []RequestClass) *RequestClass {
	remaining := random.Float64()
	for i := range mix[1:] {
		remaining -= mix[i].Share
		if remaining < 0 {
			return &mix[i]
		}
	}
	return &mix[len(mix)-1]
}

// maxTime is later than any event. Adding a simulation time to it does not overflow.
const maxTime = time.Duration(math.MaxInt64 / 2)

func toDuration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

type simulation struct {
	now            time.Duration
	service        service
	workerlessJobs jobHeap // requests that need no worker; due is the end time in seconds
	log            Log
}

func (r *simulation) recordArrival(class *RequestClass, instance int, end func(time.Duration), work float64) {
	r.log = append(r.log, Request{SentAt: r.now, Rejected: end == nil, Instance: int8(instance), Priority: int8(class.Priority)})
	j := job{logIndex: len(r.log) - 1, end: end, due: work}
	switch {
	case end == nil:
	case class.NeedsNoWorker:
		j.due += r.now.Seconds()
		r.workerlessJobs.push(j)
	default:
		r.service.addJob(j)
	}
}

// advanceTo moves the clock to target, and ends the requests that finish before it.
func (r *simulation) advanceTo(target time.Duration) {
	for {
		nextServiceEnd := r.now + r.service.timeToNextCompletion()
		nextWorkerlessEnd := maxTime
		if len(r.workerlessJobs) > 0 {
			nextWorkerlessEnd = max(r.now, toDuration(r.workerlessJobs[0].due))
		}
		next := min(nextServiceEnd, nextWorkerlessEnd, target)
		r.service.advanceBy(next - r.now)
		r.now = next
		var j job
		switch next {
		case target:
			return
		case nextServiceEnd:
			j = r.service.finishNextJob()
		default:
			j = r.workerlessJobs.pop()
		}
		r.log[j.logIndex].Latency = next - r.log[j.logIndex].SentAt
		j.end(next)
	}
}

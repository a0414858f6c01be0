package shed

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/testutil/loadsim"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// newSimulatedInstance returns a controller that runs on the simulation's time.
func newSimulatedInstance(epoch time.Time) loadsim.Limiter {
	c := new(controller)
	c.init(epoch)
	return func(now time.Duration, kind *loadsim.RequestClass) func(time.Duration) {
		p := c.admit(now, Priority(kind.Priority).index())
		if p == nil {
			return nil
		}
		generation := p.generation
		return func(now time.Duration) {
			switch {
			case p.generation != generation: // The permit expired as long-running.
			case kind.Fails:
				c.discard(now, p)
			default:
				c.finish(now, p, hashRoute([]string{kind.Route}))
			}
		}
	}
}

// A backend is a simulated service.
type backend struct {
	workers          int
	serviceTime      time.Duration
	distribution     loadsim.Distribution
	processorSharing bool
	seed             uint64
}

func runOnEachBackend(t *testing.T, test func(*testing.T, backend)) {
	for name, b := range map[string]backend{
		"small pool, constant":     {workers: 5, serviceTime: 30 * ms, distribution: loadsim.Constant},
		"small pool, exponential":  {workers: 6, serviceTime: 25 * ms, distribution: loadsim.Exponential},
		"large pool, log-normal":   {workers: 100, serviceTime: 400 * ms, distribution: loadsim.LogNormal(0.6)},
		"shared CPUs, constant":    {workers: 12, serviceTime: 70 * ms, distribution: loadsim.Constant, processorSharing: true},
		"shared CPUs, exponential": {workers: 24, serviceTime: 80 * ms, distribution: loadsim.Exponential, processorSharing: true},
	} {
		for b.seed = range uint64(2) {
			t.Run(fmt.Sprint(name, ", seed ", b.seed), func(t *testing.T) { test(t, b) })
		}
	}
}

func (b backend) capacity() float64 { return float64(b.workers) / b.serviceTime.Seconds() }

// newPhase returns a phase whose arrival rate is load times b's capacity.
func (b backend) newPhase(load float64, duration time.Duration) loadsim.Phase {
	return loadsim.Phase{Duration: duration, Rate: load * b.capacity(), Workers: b.workers, Mix: []loadsim.RequestClass{{ServiceTime: b.serviceTime}}}
}

func (b backend) run(phases ...loadsim.Phase) loadsim.Log { return b.runInstances(1, phases...) }

func (b backend) runInstances(instanceCount int, phases ...loadsim.Phase) loadsim.Log {
	var instances []loadsim.Limiter
	for range instanceCount {
		instances = append(instances, newSimulatedInstance(time.Unix(1e9+13*int64(b.seed), 0)))
	}
	return loadsim.Scenario{Seed: b.seed, ServiceTimes: b.distribution, ProcessorSharing: b.processorSharing, Phases: phases}.Run(instances...)
}

func (b backend) unloadedP99() time.Duration {
	random := rand.New(rand.NewPCG(1, 1))
	log := make(loadsim.Log, 20_000)
	for i := range log {
		log[i].Latency = toDuration(b.distribution(random) * b.serviceTime.Seconds())
	}
	return log.P99()
}

// assertThroughputAndLatency checks that, between from and to, the overloaded backend uses at least
// 95% of its capacity, with a p99 latency of at most 2.5 times the unloaded p99.
func (b backend) assertThroughputAndLatency(t *testing.T, log loadsim.Log, from, to time.Duration) {
	t.Helper()
	if served := log.Throughput(from, to) / b.capacity(); served < 0.95 {
		t.Errorf("from %v to %v: throughput is %.1f%% of capacity, expected at least 95%%", from, to, 100*served)
	}
	if p99, unloaded := log.SentBetween(from, to).P99(), b.unloadedP99(); 2*p99 > 5*unloaded {
		t.Errorf("from %v to %v: p99 is %v, expected at most 2.5 times the unloaded p99 of %v", from, to, p99, unloaded)
	}
}

func assertRejectedBelow(t *testing.T, log loadsim.Log, maxFraction float64) {
	t.Helper()
	if rejected := log.RejectedFraction(); !(rejected < maxFraction) {
		t.Errorf("%.2f%% of %d requests were rejected, expected less than %.2f%%", 100*rejected, len(log), 100*maxFraction)
	}
}

func TestController_AdmitsHealthyColdStart(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, b backend) {
		b.workers = int(2000 * b.serviceTime.Seconds() / 0.8)
		assertRejectedBelow(t, b.run(b.newPhase(0.8, 10*sec)), 0.01)
	})
}

func TestController_LimitsOverloadAtStartup(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, b backend) {
		b.assertThroughputAndLatency(t, b.run(b.newPhase(10, 150*sec)), 5*sec, 150*sec)
	})
}

func TestController_DoesNotDriftInLongOverload(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, b backend) {
		log := b.run(b.newPhase(0.6, 10*sec), b.newPhase(2, 600*sec))
		b.assertThroughputAndLatency(t, log, 15*sec, 135*sec)
		b.assertThroughputAndLatency(t, log, 490*sec, 610*sec)
	})
}

func TestController_DetectsGradualOverload(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, b backend) {
		var phases []loadsim.Phase
		for step := range 12 {
			phases = append(phases, b.newPhase(0.8+0.05*float64(step), 10*sec))
		}
		if p99, unloaded := b.run(phases...).SentBetween(90*sec, 120*sec).P99(), b.unloadedP99(); 2*p99 > 5*unloaded {
			t.Errorf("p99 is %v, expected at most 2.5 times the unloaded p99 of %v", p99, unloaded)
		}
	})
}

func TestController_TracksCapacityChanges(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, b backend) {
		b.workers += b.workers % 2
		fewerWorkers := b
		slower := b
		fewerWorkers.workers = b.workers / 2
		slower.serviceTime = 2 * b.serviceTime
		for _, halfCapacity := range []backend{fewerWorkers, slower} {
			log := b.run(b.newPhase(0.6, 10*sec), b.newPhase(2, 20*sec), halfCapacity.newPhase(4, 65*sec), b.newPhase(2, 65*sec), b.newPhase(0.6, 20*sec))
			halfCapacity.assertThroughputAndLatency(t, log, 35*sec, 95*sec)
			b.assertThroughputAndLatency(t, log, 100*sec, 160*sec)
			assertRejectedBelow(t, log.SentBetween(165*sec, 180*sec), 0.01)
		}
	})
}

func TestController_AdmitsSlowerHealthyService(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, b backend) {
		b.workers *= 10
		slower := b.newPhase(0.15, 60*sec)
		slower.SlowdownFactor = 4
		assertRejectedBelow(t, b.run(b.newPhase(0.15, 20*sec), slower).SentBetween(50*sec, 80*sec), 0.02)
	})
}

func TestController_AdmitsChangingRouteMix(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, b backend) {
		for _, names := range [][2]string{{"slow", "fast"}, {}} {
			var phases []loadsim.Phase
			for _, slowShare := range []float64{0.05, 0.8, 0.01, 0.5} {
				phases = append(phases, loadsim.Phase{Duration: 10 * sec, Rate: 500, Workers: 300, Mix: []loadsim.RequestClass{
					{Share: 0.01, ServiceTime: 30 * sec, NeedsNoWorker: true},
					{Share: 0.05, ServiceTime: ms / 10, Fails: true},
					{Share: slowShare, ServiceTime: 500 * ms, Route: names[0]},
					{ServiceTime: 5 * ms, Route: names[1]},
				}})
			}
			assertRejectedBelow(t, b.run(phases...), 0.01)
		}
	})
}

func TestController_DetectsOverloadDespiteIdleRequests(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, b backend) {
		healthy := b.newPhase(0.6, 10*sec)
		overload := b.newPhase(3, 100*sec)
		healthy.Mix = []loadsim.RequestClass{
			{Route: "health", Share: 0.2, ServiceTime: ms / 10, NeedsNoWorker: true, Priority: int(Critical)},
			{Route: "poll", Share: b.serviceTime.Seconds() / 60, ServiceTime: time.Hour, NeedsNoWorker: true, Priority: int(Critical)},
			{ServiceTime: b.serviceTime},
		}
		overload.Mix = healthy.Mix
		work := b.run(healthy, overload).Filter(func(r loadsim.Request) bool { return r.Priority == 0 })
		b.assertThroughputAndLatency(t, work, 20*sec, 110*sec)
	})
}

func TestController_SharesBackendBetweenInstances(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, b backend) {
		log := b.runInstances(4, b.newPhase(3, 120*sec))
		if served := log.Throughput(5*sec, 120*sec) / b.capacity(); served < 0.95 {
			t.Errorf("total throughput is %.1f%% of capacity, expected at least 95%%", 100*served)
		}
		if p99, unloaded := log.SentBetween(60*sec, 120*sec).P99(), b.unloadedP99(); p99 > 4*unloaded {
			t.Errorf("p99 is %v, expected at most 4 times the unloaded p99 of %v", p99, unloaded)
		}
		for i := range int8(4) {
			instanceLog := log.Filter(func(r loadsim.Request) bool { return r.Instance == i })
			if share := instanceLog.Throughput(60*sec, 120*sec) / b.capacity(); share < 0.125 {
				t.Errorf("instance %d served %.1f%% of capacity, expected at least 12.5%%", i, 100*share)
			}
		}
	})
}

func TestController_ShedsLowerPrioritiesFirst(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, b backend) {
		overload := b.newPhase(3, 60*sec)
		overload.Mix = []loadsim.RequestClass{
			{Share: 0.25, ServiceTime: b.serviceTime, Priority: int(Critical)},
			{Share: 0.35, ServiceTime: b.serviceTime},
			{ServiceTime: b.serviceTime, Priority: int(Low)},
		}
		log := b.run(overload)
		filterByPriority := func(p Priority) loadsim.Log {
			return log.Filter(func(r loadsim.Request) bool { return Priority(r.Priority) == p })
		}
		assertRejectedBelow(t, filterByPriority(Critical), 0.01)
		assertRejectedBelow(t, filterByPriority(Normal), filterByPriority(Low).RejectedFraction()-0.1)
	})
}

func TestController_LimitsCriticalOverload(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, b backend) {
		overload := b.newPhase(3, 100*sec)
		overload.Mix = []loadsim.RequestClass{{Share: 0.7, ServiceTime: b.serviceTime, Priority: int(Critical)}, {ServiceTime: b.serviceTime}}
		b.assertThroughputAndLatency(t, b.run(b.newPhase(0.6, 10*sec), overload), 50*sec, 110*sec)
	})
}

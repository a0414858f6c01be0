package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/internal/testutil/loadsim"
)

// The parameters of the simulated service, unless a row overrides them.
const (
	defaultWorkers  = 40
	meanServiceTime = 40 * time.Millisecond
	defaultCapacity = float64(defaultWorkers) * float64(time.Second/meanServiceTime)
)

var serviceTimes = loadsim.LogNormal(0.5)

func newPhase(length time.Duration, load float64, workers int) loadsim.Phase {
	return loadsim.Phase{Duration: length, Rate: load * defaultCapacity, Workers: workers, Mix: []loadsim.RequestClass{{ServiceTime: meanServiceTime}}}
}

// runOnFakeClock runs f in a synctest bubble, which is the only way to control the peers' clocks. A
// bubble requires a test, so f runs as one.
func runOnFakeClock(f func()) {
	inBubble := func(t *testing.T) { synctest.Test(t, func(*testing.T) { f() }) }
	testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{{Name: "simulate", F: inBubble}}, nil, nil)
}

// runPhases simulates phases behind admit. It calls advanceClock before each admission and
// completion.
func runPhases(admit admitFunc, phases []loadsim.Phase, advanceClock func(now time.Duration)) loadsim.Log {
	return loadsim.Scenario{ServiceTimes: serviceTimes, Phases: phases}.Run(func(now time.Duration, kind *loadsim.RequestClass) func(time.Duration) {
		advanceClock(now)
		done := admit(kind.Route)
		if done == nil {
			return nil
		}
		return func(now time.Duration) {
			advanceClock(now)
			done()
		}
	})
}

// runImplementation simulates phases behind impl, and keeps the fake clock at the simulation's
// time.
func runImplementation(impl implementation, phases []loadsim.Phase) loadsim.Log {
	start := time.Now()
	return runPhases(impl.build(findBestStaticLimit(phases[0].Workers)), phases, func(now time.Duration) { time.Sleep(now - time.Since(start)) })
}

// findBestStaticLimit returns the lowest static limit that keeps the workers 99% busy at twice
// their capacity.
func findBestStaticLimit(workers int) int {
	rate := float64(workers) / meanServiceTime.Seconds()
	overload := []loadsim.Phase{newPhase(20*time.Second, 2*rate/defaultCapacity, workers)}
	for staticLimit := workers; ; staticLimit++ {
		log := runPhases(newStatic(staticLimit), overload, func(time.Duration) {})
		if log.Throughput(time.Second, 20*time.Second) >= 0.99*rate {
			return staticLimit
		}
	}
}

// A row is a scenario. Only the requests sent from measureFrom onwards are measured.
type row struct {
	name        string
	phases      []loadsim.Phase
	measureFrom time.Duration
	capacity    float64 // requests per second after measureFrom, or 0 if the service is not overloaded
}

func newRows() []row {
	slower := newPhase(90*time.Second, 0.2, defaultWorkers)
	slower.SlowdownFactor = 4
	var mix []loadsim.Phase
	for _, slowShare := range []float64{0.05, 0.5, 0.1, 0.8, 0.05, 0.3} {
		mix = append(mix, loadsim.Phase{Duration: 20 * time.Second, Rate: 500, Workers: 300, Mix: []loadsim.RequestClass{
			{Route: "slow", Share: slowShare, ServiceTime: 500 * time.Millisecond}, {Route: "fast", ServiceTime: 5 * time.Millisecond},
		}})
	}
	return []row{
		{"Healthy cold start, first 30 s", []loadsim.Phase{newPhase(30*time.Second, 2, 3*defaultWorkers)}, 0, 0},
		{"Four times slower but healthy, after 30 s", []loadsim.Phase{newPhase(time.Minute, 0.2, defaultWorkers), slower}, 90 * time.Second, 0},
		{"Changing mix of 5 ms and 500 ms routes", mix, 0, 0},
		{"2x for 10 minutes, after a healthy minute", []loadsim.Phase{newPhase(time.Minute, 0.6, defaultWorkers), newPhase(10*time.Minute, 2, defaultWorkers)}, 65 * time.Second, defaultCapacity},
		{"10x for 10 minutes, from the first request", []loadsim.Phase{newPhase(10*time.Minute, 10, defaultWorkers)}, 5 * time.Second, defaultCapacity},
		{"2x, and a quarter of the workers remain", []loadsim.Phase{newPhase(time.Minute, 2, defaultWorkers), newPhase(time.Minute, 2, defaultWorkers/4)}, 65 * time.Second, defaultCapacity / 4},
	}
}

func (r row) duration() (length time.Duration) {
	for _, p := range r.phases {
		length += p.Duration
	}
	return length
}

func (r row) computeCell(impl implementation) string {
	log := runImplementation(impl, r.phases)
	measured := log.SentBetween(r.measureFrom, r.duration())
	if r.capacity == 0 {
		return fmt.Sprintf("%.0f%% rejected", 100*measured.RejectedFraction())
	}
	return fmt.Sprintf("%.0f%%, %s", 100*log.Throughput(r.measureFrom, r.duration())/r.capacity, formatLatency(measured.P99().Seconds()))
}

func formatLatency(seconds float64) string {
	switch {
	case seconds < 1:
		return fmt.Sprintf("%.0f ms", 1000*seconds)
	case seconds < 10:
		return fmt.Sprintf("%.1f s", seconds)
	}
	return fmt.Sprintf("%.0f s", seconds)
}

func runSimulations() {
	implementations := selectImplementations()
	fmt.Printf("Unloaded p99: %s\n\n|", formatLatency(runImplementation(unlimited, []loadsim.Phase{newPhase(10*time.Minute, 0.2, defaultWorkers)}).P99().Seconds()))
	for _, impl := range implementations {
		fmt.Printf(" | %s", impl.name)
	}
	fmt.Printf(" |\n|---|%s\n", strings.Repeat("--:|", len(implementations)))
	for _, r := range newRows() {
		fmt.Printf("| %s", r.name)
		for _, impl := range implementations {
			fmt.Printf(" | %s", r.computeCell(impl))
		}
		fmt.Println(" |")
	}
	panicOnError(os.WriteFile(*chartPath, []byte(drawChart(implementations)), 0o644))
}

package limitertest

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// RunConcurrently calls decide in callCount goroutines that start together. It returns how
// many of the decisions were Allowed, and how many were Degraded.
func RunConcurrently(callCount int, decide func(index int) core.Decision) (allowedCount, degradedCount int64) {
	var allowed, degraded atomic.Int64
	var callers sync.WaitGroup
	start := make(chan struct{})
	for i := range callCount {
		callers.Go(func() {
			<-start
			decision := decide(i)
			if decision.Allowed {
				allowed.Add(1)
			}
			if decision.Degraded {
				degraded.Add(1)
			}
		})
	}
	close(start)
	callers.Wait()
	return allowed.Load(), degraded.Load()
}

// A ConcurrencyGauge measures how many admitted requests run at the same time.
type ConcurrencyGauge struct {
	// Peak is the highest concurrency so far. Read it after all RunRequest calls have returned.
	Peak int64

	mu      sync.Mutex
	current int64
}

// RunRequest reserves request, simulates work for duration if it is allowed, and releases it.
func (g *ConcurrencyGauge) RunRequest(t *testing.T, limiter *core.Limiter, request core.Request, duration time.Duration) core.Decision {
	reservation, err := limiter.Reserve(context.Background(), request)
	if err != nil {
		t.Error(err)
		return core.Decision{}
	}
	if reservation.Allowed {
		g.add(1)
		time.Sleep(duration)
		g.add(-1)
	}
	_ = reservation.Release(context.Background()) // Release fails during an outage
	return reservation.Decision
}

func (g *ConcurrencyGauge) add(delta int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.current += delta
	g.Peak = max(g.Peak, g.current)
}

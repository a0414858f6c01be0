// Package shed implements adaptive load shedding. It admits as many requests as a service can
// complete without queueing, and rejects the rest immediately. It needs no configured limit.
//
// A [Shedder] compares each route's latency with that route's baseline, and monitors the run
// queue of Go's scheduler. While both are healthy, it applies no limit. A Shedder belongs to one
// process, starts no goroutine and does not need to be closed.
//
// Register it with middleware.Shed or ginlimit.Shed, or call [Shedder.Admit] directly.
package shed

import (
	"sync"
	"time"
)

// A Config configures a [Shedder]. The zero value is ready for production.
type Config struct {
	// Shadow admits every request, and counts the requests that would have been rejected in
	// [Stats.WouldShed]. The default is false.
	Shadow bool
}

// A Priority determines which requests are rejected first. A value below [Low] is treated as Low,
// and a value above [Critical] as Critical.
type Priority int

const (
	// Low is for work that can wait, such as prefetching and crawlers.
	Low Priority = -1
	// Normal is the default.
	Normal Priority = 0
	// Critical requests are rejected only if they alone overload the service.
	Critical Priority = 1
)

// priorityCount is the number of priorities.
const priorityCount = int(Critical-Low) + 1

// index converts p to an array index: 0 for Low, 1 for Normal and 2 for Critical.
func (p Priority) index() int { return int(min(max(p, Low), Critical) - Low) }

// Stats is a snapshot of a [Shedder].
type Stats struct {
	// Limit is the maximum number of requests in flight, or 0 while there is no limit.
	Limit int
	// InFlight is the number of requests that hold a permit.
	InFlight int
	// CPUBound reports whether requests are shed to keep Go's run queue short.
	CPUBound bool
	// Shadow is [Config.Shadow].
	Shadow bool
	// Admitted counts the admitted requests, including those counted in WouldShed.
	Admitted int64
	// Shed counts the rejected requests.
	Shed int64
	// WouldShed counts the requests that were admitted only because of shadow mode.
	WouldShed int64
}

// A Shedder protects one service from overload. It is safe for concurrent use.
type Shedder struct {
	epoch time.Time

	mu         sync.Mutex // guards the fields below
	controller controller
	runQueue   runQueueMonitor
	stats      Stats
}

// New returns a shedder that initially applies no limit.
func New(config Config) *Shedder {
	s := &Shedder{epoch: time.Now(), stats: Stats{Shadow: config.Shadow}}
	s.controller.init(s.epoch)
	return s
}

func (s *Shedder) now() time.Duration { return time.Since(s.epoch) }

// Admit reports whether a request with the given priority may start. If it returns true, the caller
// must call [Ticket.Done] or [Ticket.Discard] when the request ends.
func (s *Shedder) Admit(priority Priority) (Ticket, bool) {
	now := s.now()
	priorityIndex := priority.index()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runQueue.poll(now) {
		now = s.measureQueueWait()
	}
	var p *permit
	if s.runQueue.admit(priorityIndex) {
		p = s.controller.admit(now, priorityIndex)
	}
	switch {
	case p != nil:
		s.stats.Admitted++
		return Ticket{s, p, p.generation}, true
	case s.stats.Shadow:
		s.stats.Admitted++
		s.stats.WouldShed++
		return Ticket{}, true
	default:
		s.stats.Shed++
		return Ticket{}, false
	}
}

// measureQueueWait yields the CPU to measure the wait in Go's run queue, and returns the time after
// the wait. s.mu must be held; it is released during the wait.
func (s *Shedder) measureQueueWait() time.Duration {
	s.mu.Unlock()
	waited := measureYield()
	s.mu.Lock()
	now := s.now()
	s.runQueue.recordQueueWait(now, waited)
	return now
}

// Stats returns the current state, and the request counts since [New].
func (s *Shedder) Stats() Stats {
	now := s.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.controller.advance(now)
	stats := s.stats
	stats.InFlight = s.controller.inFlight.count()
	stats.Limit = s.controller.currentLimit()
	stats.CPUBound = s.runQueue.isCPUBoundAt(now)
	return stats
}

// A Ticket represents an admitted request's permit. Calls after the first Done or Discard have no
// effect, so Discard can be deferred. The methods of the zero Ticket do nothing.
type Ticket struct {
	shedder    *Shedder
	permit     *permit
	generation uint64
}

// Done ends a request that was served, and records its latency. The latency is compared with that
// of other requests with the same route, which may consist of any number of strings.
func (t Ticket) Done(route ...string) {
	t.runIfActive(func(c *controller, now time.Duration) { c.finish(now, t.permit, hashRoute(route)) })
}

// Discard ends a request without recording its latency. Use it when the latency does not reflect
// the service's load: the request failed, was canceled, or was rejected by inner middleware.
func (t Ticket) Discard() {
	t.runIfActive(func(c *controller, now time.Duration) { c.discard(now, t.permit) })
}

// Restart excludes the time elapsed so far from the request's latency. Call it after a delay that
// the service did not cause, such as a rate limit's wait or a slow upload.
func (t Ticket) Restart() {
	t.runIfActive(func(c *controller, now time.Duration) { c.restart(now, t.permit) })
}

// runIfActive calls action with the shedder's lock held, unless t is the zero Ticket or its permit
// has been released or has expired.
func (t Ticket) runIfActive(action func(c *controller, now time.Duration)) {
	s := t.shedder
	if s == nil {
		return
	}
	now := s.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.permit.generation == t.generation {
		action(&s.controller, now)
	}
}

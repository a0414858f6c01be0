package shed

import (
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/list"
)

// A permit represents one request in flight. Permits are pooled, so a Ticket is valid only while
// its generation equals its permit's.
type permit struct {
	node                list.Node[*permit] // node.Value points to this permit
	generation          uint64             // incremented on each release
	admittedAt          time.Duration
	inFlightAtAdmission int    // includes this request
	sampledBy           *probe // the probe that is measuring this request, or nil
}

// An inFlightList holds the permits in order of admission, and the controller's current time.
type inFlightList struct {
	permits list.List[*permit]
	pool    sync.Pool // of *permit

	now       time.Duration
	occupancy float64 // the integral of the in-flight count over time, in request-seconds
}

func (l *inFlightList) count() int { return l.permits.Len() }

// oldest returns the permit that was admitted first. The list must not be empty.
func (l *inFlightList) oldest() *permit { return l.permits.Front().Value }

// advance moves l.now forward to now, and returns l.now. Callers read the clock before they
// acquire the lock, so now may be earlier than l.now; it is then ignored.
func (l *inFlightList) advance(now time.Duration) time.Duration {
	if now > l.now {
		l.occupancy += float64(l.count()) * toSeconds(now-l.now)
		l.now = now
	}
	return l.now
}

// acquire returns a permit that is admitted at l.now.
func (l *inFlightList) acquire() *permit {
	p, _ := l.pool.Get().(*permit)
	if p == nil {
		p = new(permit)
		p.node.Value = p
	}
	l.pushBack(p)
	return p
}

// release removes p, invalidates its Ticket and returns p to the pool.
func (l *inFlightList) release(p *permit) {
	l.permits.Remove(&p.node)
	p.sampledBy = nil
	p.generation++
	l.pool.Put(p)
}

// readmit moves p to the back of the list, as if it had been admitted at l.now.
func (l *inFlightList) readmit(p *permit) {
	l.permits.Remove(&p.node)
	l.pushBack(p)
}

func (l *inFlightList) pushBack(p *permit) {
	l.permits.PushBack(&p.node)
	p.admittedAt = l.now
	p.inFlightAtAdmission = l.count()
}

// ageSeconds returns the time since p was admitted.
func (l *inFlightList) ageSeconds(p *permit) float64 { return toSeconds(l.now - p.admittedAt) }

// toSeconds avoids the divisions of Duration.Seconds, because it is called for every request.
func toSeconds(d time.Duration) float64 { return float64(d) * 1e-9 }

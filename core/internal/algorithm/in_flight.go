package algorithm

import (
	"math/rand/v2"

	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// InFlight counts concurrency slots. Its rate's Period is LeaseDuration.
var InFlight = &Algorithm{arithmetic: inFlight{}, Name: "InFlight", ScriptName: "in_flight", KeyTag: "if", UsesLeases: true}

const (
	// LeaseDuration is how long Redis keeps a concurrency slot whose lease is not renewed.
	LeaseDuration = 10 * micros.Second
	// slotPollInterval is reported as the time until a slot is free, which is unknown.
	slotPollInterval = 50 * micros.Millisecond
	// maxLeaseID is far enough below 2^53 that Lua can add offsets to an ID exactly.
	maxLeaseID = 1 << 52
)

// A LeaseID identifies a concurrency slot when it is renewed or released.
//
// In Redis each slot has its own ID. In memory, slots cannot outlive the process that holds
// them, so a count is enough, and all current slots of a key share one ID. That ID changes
// when the count restarts, so releasing a slot from before a reset or an eviction has no effect.
type LeaseID int64

// NewLeaseID returns a random ID.
func NewLeaseID() LeaseID { return rand.N[LeaseID](maxLeaseID) }

// LeaseID returns the ID of the slot whose acquisition resulted in an InFlight state.
func (s State) LeaseID() LeaseID { return LeaseID(s.extra) }

// SetLeaseID sets the ID that LeaseID returns.
func (s *State) SetLeaseID(id LeaseID) { s.extra = int64(id) }

// LeaseID returns the ID of the slot that an InFlight charge acquired.
func (r Receipt) LeaseID() LeaseID { return LeaseID(r.extra) }

// inFlight is a fixed window that never ends. Releasing a slot is a refund.
type inFlight struct{ fixedWindow }

func (inFlight) advance(s State, _ *History, _ Rate, now micros.Time) (State, bool) {
	if s.Used == 0 {
		s = State{At: now, Expires: micros.MaxTimestamp}
		s.SetLeaseID(NewLeaseID())
	}
	return s, true
}

func (inFlight) timeUntilUsage(State, *History, Rate, micros.Time, int64) micros.Duration {
	return slotPollInterval
}

func (inFlight) charge(s State, _ *History, _ Rate, _ micros.Time, units int64) State {
	s.Used += units
	return s
}

// refund ignores the time of the charge. Otherwise the slot would leak if the clock stepped back.
func (inFlight) refund(s State, _ *History, _ Rate, charge Receipt, _ int64) State {
	if s.LeaseID() == charge.LeaseID() {
		s.Used--
	}
	return s
}

package algorithm

import "github.com/ratelimit/ratelimit/core/internal/micros"

// FixedWindow counts from a key's first request until one period later.
var FixedWindow = &Algorithm{arithmetic: fixedWindow{}, Name: "FixedWindow", ScriptName: "fixed_window", KeyTag: "fw"}

// fixedWindow keeps the start of the window in State.At.
type fixedWindow struct{}

func (fixedWindow) advance(s State, _ *History, r Rate, now micros.Time) (State, bool) {
	if s.Used == 0 {
		return State{At: now, Expires: now.Add(r.Period)}, true
	}
	return s, s.Expires.Sub(s.At) == r.Period
}

func (fixedWindow) migrateState(s State, _ *History, l Limit, now micros.Time) State {
	if s.At.Add(l.Period) <= now {
		s = State{At: now}
	}
	s.Expires = s.At.Add(l.Period)
	return s
}

func (fixedWindow) timeUntilUsage(s State, _ *History, _ Rate, now micros.Time, _ int64) micros.Duration {
	return s.Expires.Sub(now)
}

func (fixedWindow) charge(s State, _ *History, r Rate, at micros.Time, units int64) State {
	if s.Used == 0 {
		s.At = at
		s.Expires = at.Add(r.Period)
	}
	s.Used += units
	return s
}

func (fixedWindow) refund(s State, _ *History, _ Rate, charge Receipt, units int64) State {
	if s.At <= charge.At && s.Used >= units {
		s.Used -= units
	}
	return s
}

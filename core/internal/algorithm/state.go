package algorithm

import "github.com/ratelimit/ratelimit/core/internal/micros"

// A State is one key's usage under one rate. It records the units that were used, not
// those that remain, so it stays valid when the limit's count changes.
//
// It has four fields because the compiler keeps no larger struct in registers.
type State struct {
	// At is the start of a fixed window or a quota's usage, the time of a sliding state's
	// newest entry, or the time at which a bucket had this usage.
	At micros.Time
	// Expires is the time at which all of the usage has stopped counting.
	Expires micros.Time
	// Used is the number of units in use.
	Used int64
	// extra belongs to the algorithm, whose file defines the accessors: see
	// refilledFraction, oldestEntryIndex, wasMigrated and LeaseID.
	extra int64
}

// A CompactState is a State without Expires, for a table that stores the expiry itself.
type CompactState struct {
	at          micros.Time
	used, extra int64
}

// Compact returns s without its expiry.
func (s State) Compact() CompactState { return CompactState{s.At, s.Used, s.extra} }

// Expand reverses [State.Compact].
func (c CompactState) Expand(expires micros.Time) State {
	return State{At: c.at, Expires: expires, Used: c.used, extra: c.extra}
}

// DecodeState rebuilds a state from the two numbers in which a script reports it: the
// usage, and stateValue, which is a bucket's refilled fraction or any other state's expiry.
func (l *Limit) DecodeState(used, stateValue int64, now micros.Time) State {
	expires := micros.Time(stateValue)
	switch {
	case l.UsesLeases:
		return State{At: now, Expires: micros.MaxTimestamp, Used: used}
	case l.IsBucket:
		return l.WithExpiry(State{At: now, Used: used}.withRefilledFraction(stateValue))
	case l.IsQuota:
		return State{At: l.ActiveFrom, Expires: expires, Used: used}
	}
	return State{At: expires.Add(-l.Period), Expires: expires, Used: used}
}

// A Receipt identifies a charge, so that it can be refunded.
type Receipt struct {
	// At is the time of the charge.
	At micros.Time
	// Used is the key's usage just after the charge.
	Used int64
	// extra is that of the state just after the charge. See also NewLockoutReceipt.
	extra int64
}

// NewReceipt returns the receipt of a charge that was made at chargedAt and resulted in s.
func NewReceipt(chargedAt micros.Time, s State) Receipt {
	return Receipt{At: chargedAt, Used: s.Used, extra: s.extra}
}

// Encode returns the three numbers in which a script takes the receipt.
func (r Receipt) Encode() (at, used, extra int64) { return int64(r.At), r.Used, r.extra }

package algorithm

import "github.com/ratelimit/ratelimit/core/internal/micros"

// A Record is everything that is stored for one key under one rule and algorithm. Call
// Open before any other method.
type Record struct {
	State
	History   *History         // nil unless the algorithm is sliding
	Extension *RecordExtension // nil unless the key is blocked or was charged under several rates
}

// Open brings a stored record up to now, under limit l. It modifies nothing that the
// record points to, so a caller that only reads can open a copy and discard it.
func (r *Record) Open(l *Limit, now micros.Time) {
	if r.Extension == nil {
		s := r.State
		if s.Expires <= now {
			s = State{}
		}
		if advanced, ok := l.advance(s, r.History, l.Rate, now); ok {
			r.State = advanced
			return
		}
	}
	r.openExtended(l, now)
}

// AdvanceState is Open for an unexpired state whose record has no extension. If hasSameRate is
// false, the state was stored under another rate, and the caller must use Open instead.
func (l *Limit) AdvanceState(s State, h *History, now micros.Time) (advanced State, hasSameRate bool) {
	return l.advance(s, h, l.Rate, now)
}

// ChargeState is Charge for a result of AdvanceState, and for units that fit the limit.
func (l *Limit) ChargeState(s State, h *History, now micros.Time, units int64) State {
	return l.charge(s, h, l.Rate, now, units)
}

// TimeUntilUsage returns how long after now the usage falls to targetUsage.
func (r *Record) TimeUntilUsage(l *Limit, now micros.Time, targetUsage int64) micros.Duration {
	remaining := l.timeUntilUsage(r.State, r.History, l.Rate, now, targetUsage)
	if r.HasOverflow() {
		return min(remaining, r.Extension.OverflowExpiresAt.Sub(now))
	}
	return remaining
}

// Charge adds units that were used at the given time, without checking the limit.
func (r *Record) Charge(l *Limit, at micros.Time, units int64) {
	units = min(units, MaxUsage-r.Used)
	if units <= 0 {
		return // a History must not have empty entries
	}
	r.State = l.charge(r.State, r.History, l.Rate, at, units)
	if r.Extension != nil {
		r.Extension.recordCharge(l, at, units)
	}
}

// Refund subtracts units of an earlier charge, as far as they still count.
func (r *Record) Refund(l *Limit, charge Receipt, units int64) {
	usedBefore := r.Used
	if usedBefore == 0 {
		return
	}
	r.State = l.refund(r.State, r.History, l.Rate, charge, units)
	if r.Extension != nil {
		r.Extension.recordRefund(charge.At, usedBefore-r.Used)
		r.clearResolvedOverflow(l)
	}
}

// EffectiveState returns the record's state, with Expires reduced to OverflowExpiresAt if an overflow
// ends the usage before it has drained.
func (r *Record) EffectiveState() State {
	s := r.State
	if r.HasOverflow() {
		s.Expires = min(s.Expires, r.Extension.OverflowExpiresAt)
	}
	return s
}

// ExpiresAt returns the time until which the record must be stored, or 0 if it is empty.
func (r *Record) ExpiresAt() micros.Time {
	var expiresAt micros.Time
	if r.Used > 0 {
		expiresAt = r.EffectiveState().Expires
	}
	if r.Extension != nil {
		expiresAt = max(expiresAt, r.Extension.expiresAt())
	}
	return expiresAt
}

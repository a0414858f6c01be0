package algorithm

import "github.com/ratelimit/ratelimit/core/internal/micros"

// A Rate is Count units per Period. A quota's Period is measured from the Unix epoch to
// the end of the current day or month, so that each of those has a rate of its own; see
// [Limit.SetQuotaPeriod] and [Rate.QuotaEnd].
type Rate struct {
	Count  int64
	Period micros.Duration
}

// QuotaEnd returns the time at which a quota with this rate renews.
func (r Rate) QuotaEnd() micros.Time { return micros.Time(r.Period) }

// A Limit is an algorithm with its parameters.
type Limit struct {
	*Algorithm
	Rate
	// Capacity is the most units that a key can have in use.
	Capacity int64
	// Window is the time in which Capacity units are allowed. It is 0 for InFlight.
	Window micros.Duration
	// The limit applies while ActiveFrom <= now < ActiveUntil, by the store's clock.
	ActiveFrom, ActiveUntil micros.Time
	// ActiveSince is when a bucket replaced the previous limit, or when a quota's period began.
	// Usage from before that time was charged under another limit.
	ActiveSince micros.Time
}

// NewLimit returns a limit that is active at all times.
func (a *Algorithm) NewLimit(count int64, period micros.Duration, capacity int64) Limit {
	l := Limit{Algorithm: a, Count: count, Period: period, Capacity: capacity, Window: period, ActiveUntil: micros.MaxTimestamp}
	switch {
	case a.UsesLeases:
		l.Window = 0
	case a.IsBucket && count > 0:
		l.Window = l.DrainTime(State{Used: capacity}, 0)
	}
	return l
}

// PlaceholderLimit returns a valid limit for an operation that addresses a record without
// knowing which limit the record was charged under, such as a reset.
func (a *Algorithm) PlaceholderLimit() Limit {
	if a.UsesLeases {
		return a.NewLimit(1, LeaseDuration, 1)
	}
	return a.NewLimit(1, MinPeriod, MaxCount)
}

// SetQuotaPeriod makes a quota apply to the day or month from start to end.
func (l *Limit) SetQuotaPeriod(start, end micros.Time) {
	l.Period = end.Sub(0)
	l.Window = end.Sub(start)
	l.ActiveFrom = max(l.ActiveFrom, start)
	l.ActiveUntil = min(l.ActiveUntil, end)
	l.ActiveSince = start
}

// IsActiveAt reports whether the limit applies at time t.
func (l *Limit) IsActiveAt(t micros.Time) bool { return l.ActiveFrom <= t && t < l.ActiveUntil }

// HasActiveRange reports whether the limit applies only for part of the time.
func (l *Limit) HasActiveRange() bool {
	return l.ActiveFrom != 0 || l.ActiveUntil != micros.MaxTimestamp
}

// HasSameParameters reports whether l and other, which must have the same algorithm, allow
// the same traffic.
func (l *Limit) HasSameParameters(other *Limit) bool {
	return l.Rate == other.Rate && l.Capacity == other.Capacity
}

// StillCounts reports whether units that were charged at chargedAt can still count at now.
func (l *Limit) StillCounts(chargedAt, now micros.Time) bool {
	return l.IsBucket || l.IsQuota || l.UsesLeases || now < chargedAt.Add(l.Period)
}

// ChargeExpiry returns the time at which a charge stops counting against the limit.
func (l *Limit) ChargeExpiry(charge Receipt) micros.Time {
	switch {
	case l.IsBucket:
		return l.WithExpiry(State{At: charge.At, Used: charge.Used, extra: charge.extra}).Expires
	case l.IsQuota:
		return l.QuotaEnd()
	}
	return charge.At.Add(l.Window)
}

// Subtract returns s without the units of its latest charge. Unlike [Record.Refund], it
// needs no History, and so suits a copy of a state that is only reported.
func (l *Limit) Subtract(s State, units int64) State {
	s.Used = max(s.Used-units, 0)
	if l.IsBucket {
		return l.WithExpiry(s)
	}
	return s
}

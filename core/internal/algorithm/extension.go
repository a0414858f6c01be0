package algorithm

import "github.com/ratelimit/ratelimit/core/internal/micros"

// A RecordExtension holds what few records need: a block, and the key's usage under other
// rates.
//
// A record's State belongs to the rate under which the key was last evaluated. When the key
// is evaluated under another rate, for example after a change of plan, that state is saved
// as a snapshot until its usage expires. If the first rate returns, it continues from its
// snapshot, so switching between limits never resets the usage under either.
type RecordExtension struct {
	// BlockedUntil is the end of the key's block, or 0.
	BlockedUntil micros.Time
	// OverflowExpiresAt is set while a bucket is filled beyond its capacity by usage from
	// other limits. The usage ends at this time, when those limits would have cleared it.
	// Otherwise lowering a limit would reject its busiest keys for a very long time.
	OverflowExpiresAt micros.Time
	snapshots         []snapshot
}

// HasOverflow reports whether the usage will end before it has drained; see
// RecordExtension.OverflowExpiresAt.
func (r *Record) HasOverflow() bool { return r.Extension != nil && r.Extension.OverflowExpiresAt != 0 }

// BlockedUntil returns the end of the key's block, or 0 if it is not blocked.
func (r *Record) BlockedUntil() micros.Time {
	if r.Extension == nil {
		return 0
	}
	return r.Extension.BlockedUntil
}

// Block blocks the key until the given time. It never shortens an existing block.
func (r *Record) Block(until micros.Time) {
	if r.Extension == nil {
		r.Extension = new(RecordExtension)
	}
	r.Extension.BlockedUntil = max(r.Extension.BlockedUntil, until)
}

// clearResolvedOverflow ends the overflow if the usage fits the limit. The record must
// have an extension.
func (r *Record) clearResolvedOverflow(l *Limit) {
	if !l.IsBucket || r.Used <= l.Capacity {
		r.Extension.OverflowExpiresAt = 0
	}
}

// recordCharge notes a charge under limit l, which the snapshots' rates have missed.
func (e *RecordExtension) recordCharge(l *Limit, at micros.Time, units int64) {
	if e.OverflowExpiresAt != 0 {
		e.OverflowExpiresAt = e.OverflowExpiresAt.Add(l.DrainTime(State{Used: units}, 0))
	}
	for i := range e.snapshots {
		s := &e.snapshots[i]
		s.missedUnits = min(s.missedUnits+units, MaxUsage)
		s.lastMissedAt = max(s.lastMissedAt, at)
	}
}

// recordRefund reverses recordCharge for the snapshots that were saved before chargedAt.
func (e *RecordExtension) recordRefund(chargedAt micros.Time, units int64) {
	for i := range e.snapshots {
		if s := &e.snapshots[i]; s.savedAt <= chargedAt {
			s.missedUnits = max(s.missedUnits-units, 0)
		}
	}
}

// expiresAt returns the time at which the block and all snapshots have expired.
func (e *RecordExtension) expiresAt() micros.Time {
	latest := e.BlockedUntil
	for i := range e.snapshots {
		latest = max(latest, e.snapshots[i].expiresAt)
	}
	return latest
}

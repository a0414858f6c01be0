package algorithm

import (
	"cmp"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/internal/scriptconst"
)

// maxSnapshots bounds the snapshots of one record. The one that expires first is dropped.
const maxSnapshots = scriptconst.MaxSnapshotCount

// A snapshot is a key's usage under a rate that is not its current one.
type snapshot struct {
	State
	history   *History
	expiresAt micros.Time // State.Expires, or the end of the state's overflow if that is earlier
	savedAt   micros.Time
	// The units that were charged under other rates since savedAt, and the time of the
	// latest such charge. They are added when the snapshot becomes the current state again.
	missedUnits  int64
	lastMissedAt micros.Time
}

// openExtended is Open for a record that has an extension, or whose state was stored under
// another rate. It restores the state that was stored under l's rate or, if there is none,
// migrates the state that selectMigrationSource returns. All other states become snapshots.
func (r *Record) openExtended(l *Limit, now micros.Time) {
	// If hasCurrent is true, states[0] is the current state. The rest are snapshots.
	states, hasCurrent := r.listUnexpiredStates(now)
	matchIndex := slices.IndexFunc(states, func(s snapshot) bool {
		_, hasSameRate := l.advance(s.State, s.history, l.Rate, now)
		return hasSameRate
	})
	sourceIndex := matchIndex
	if matchIndex < 0 {
		sourceIndex = selectMigrationSource(states, hasCurrent, l)
	}

	extension := new(RecordExtension)
	if r.BlockedUntil() > now {
		extension.BlockedUntil = r.BlockedUntil()
	}
	r.Extension = extension

	var source snapshot // stays empty if the key has no usage
	if sourceIndex >= 0 {
		source = states[sourceIndex]
	}
	isFromSnapshot := sourceIndex > 0 || sourceIndex == 0 && !hasCurrent
	if isFromSnapshot && l.IsSliding {
		source.State, r.History = source.history.clone(source.State, microsecondTimeSlice)
	}
	if matchIndex < 0 && sourceIndex >= 0 {
		r.migrateFrom(source, isFromSnapshot, l, now)
	} else {
		r.restoreFrom(source, l, now)
	}

	if hasCurrent && matchIndex != 0 && l.IsSliding {
		states[0].State, states[0].history = l.copyForSnapshot(states[0].State, states[0].history, now)
	}
	if matchIndex >= 0 {
		states = slices.Delete(states, matchIndex, matchIndex+1)
	}
	extension.snapshots = dropExcessSnapshot(states)
	if l.IsQuota && len(extension.snapshots) > 0 {
		r.State = r.withMigrated(true)
	}
	if extension.expiresAt() == 0 && extension.OverflowExpiresAt == 0 {
		r.Extension = nil
	}
}

// restoreFrom makes source, which was stored under l's rate or is empty, the current state.
func (r *Record) restoreFrom(source snapshot, l *Limit, now micros.Time) {
	r.State, _ = l.advance(source.State, r.History, l.Rate, now)
	if source.expiresAt < source.Expires {
		r.Extension.OverflowExpiresAt = source.expiresAt
	}
	r.chargeMissedUnits(source, l, now)
}

// migrateFrom converts source, which was stored under another rate, to the current state.
func (r *Record) migrateFrom(source snapshot, isFromSnapshot bool, l *Limit, now micros.Time) {
	migrated := l.migrateState(source.State, r.History, *l, now)
	if isFromSnapshot && l.isSnapshotExpired(source.State, migrated, now) {
		r.restoreFrom(snapshot{}, l, now)
		return
	}
	r.State = migrated
	r.Extension.OverflowExpiresAt = source.expiresAt
	r.chargeMissedUnits(source, l, now)
}

// chargeMissedUnits adds what was charged under other rates while source was a snapshot.
func (r *Record) chargeMissedUnits(source snapshot, l *Limit, now micros.Time) {
	r.clearResolvedOverflow(l)
	if l.StillCounts(source.lastMissedAt, now) {
		r.Charge(l, source.lastMissedAt, source.missedUnits)
	}
	if source.missedUnits > 0 {
		// Usage above the capacity that came from other limits must expire at OverflowExpiresAt.
		r.Extension.OverflowExpiresAt = max(source.expiresAt, source.lastMissedAt.Add(l.Window))
		r.clearResolvedOverflow(l)
	}
}

// isSnapshotExpired reports whether the usage of the saved state would have expired under l
// by now, had it been migrated when it was saved. l may already have counted that usage once.
// Without this check, l would migrate the same snapshot again each time its own usage expires.
func (l *Limit) isSnapshotExpired(saved, migrated State, now micros.Time) bool {
	switch {
	case l.IsBucket:
		return migrated.Expires.Sub(now) <= now.Sub(saved.At)
	case l.IsQuota:
		return saved.At < l.ActiveSince
	}
	return migrated.Used == 0
}

// listUnexpiredStates returns the states that have usage at now. hasCurrent reports whether
// the first is the record's current state.
func (r *Record) listUnexpiredStates(now micros.Time) (states []snapshot, hasCurrent bool) {
	expiresAt := r.EffectiveState().Expires
	hasCurrent = r.Used > 0 && expiresAt > now
	if hasCurrent {
		states = append(states, snapshot{State: r.State, history: r.History, expiresAt: expiresAt, savedAt: now})
	}
	if r.Extension != nil {
		for _, s := range r.Extension.snapshots {
			if s.expiresAt > now {
				states = append(states, s)
			}
		}
	}
	return states, hasCurrent
}

// selectMigrationSource returns the index of the state to migrate to l, or -1 if states is empty.
// That is the current state if it covers l's window, and otherwise the state that expires
// last. A snapshot of a bucket that is slower than l never replaces the current state,
// because its usage would keep the key rejected.
func selectMigrationSource(states []snapshot, hasCurrent bool, l *Limit) int {
	best := -1
	for i := range states {
		if hasCurrent && l.isWindowCoveredBy(states[i].State) {
			if i == 0 {
				return 0
			}
			if l.IsBucket {
				continue
			}
		}
		if best < 0 || states[i].expiresAt > states[best].expiresAt {
			best = i
		}
	}
	return best
}

// isWindowCoveredBy reports whether s retains usage for at least as long as l would.
func (l *Limit) isWindowCoveredBy(s State) bool {
	retention := s.Expires.Sub(s.At)
	if l.IsBucket {
		return retention >= l.DrainTime(s, 0)
	}
	return l.IsQuota || retention >= l.Period
}

// dropExcessSnapshot removes the snapshot that expires first if there are too many.
func dropExcessSnapshot(snapshots []snapshot) []snapshot {
	if len(snapshots) <= maxSnapshots {
		return snapshots
	}
	earliest := slices.MinFunc(snapshots, func(a, b snapshot) int { return cmp.Compare(a.expiresAt, b.expiresAt) })
	i := slices.IndexFunc(snapshots, func(s snapshot) bool { return s.expiresAt == earliest.expiresAt })
	return slices.Delete(snapshots, i, i+1)
}

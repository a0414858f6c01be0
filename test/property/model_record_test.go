package property_test

import (
	"slices"
	"time"
)

// These bounds must equal those of the stores.
const (
	maxSnapshots       = 8   // per record
	maxSnapshotEntries = 128 // a longer sliding log is saved as an approximation
)

// A usageRecord is everything that is stored for one rule, key and algorithm: the usage under
// the most recent limit, and snapshots of the usage under earlier limits. A key changes limits
// through plans, custom limits, schedules and SetRules. Methods return modified copies.
type usageRecord struct {
	usageState
	// overflowExpiresAt, if set, is when a bucket is emptied although it has not drained. It
	// applies while usage that was charged under other limits exceeds the bucket's capacity.
	overflowExpiresAt time.Time
	snapshots         []usageSnapshot
	isMigrated        bool // the key has been evaluated under another limit
}

// A usageSnapshot is the usage under an earlier limit. It is kept until validUntil, so that a
// key cannot reset its usage by switching to another limit and back.
type usageSnapshot struct {
	usageState
	validUntil, savedAt time.Time
	isMigrated          bool
	// laterCharges has the sum of the units charged under other limits since savedAt, and the
	// time of the last of those charges.
	laterCharges usageEntry
}

// effectiveExpiry returns the time at which the usage reaches 0.
func (r usageRecord) effectiveExpiry() time.Time {
	if r.overflowExpiresAt.IsZero() {
		return r.expiresAt
	}
	return minTime(r.expiresAt, r.overflowExpiresAt)
}

// underLimit returns the record as it is at now for a request under limit. Every read and
// write of a record goes through this method, which has three steps:
//
//  1. Choose a source among the current state and the snapshots. A state that matches limit
//     is used unchanged. Otherwise selectSnapshot chooses one, which is migrated to limit.
//  2. Add the units that were charged under other limits after the source was saved.
//  3. Keep the remaining unexpired states as snapshots.
func (r usageRecord) underLimit(limit limitSpec, now time.Time) (result usageRecord) {
	current := usageSnapshot{usageState: r.usageState, validUntil: r.effectiveExpiry(), savedAt: now, isMigrated: r.isMigrated}
	states := append([]usageSnapshot{current}, r.snapshots...)
	states = slices.DeleteFunc(states, func(state usageSnapshot) bool { return !state.isValidAt(now) })
	if len(states) == 0 {
		return usageRecord{}
	}

	var source usageSnapshot
	matchIndex := slices.IndexFunc(states, func(state usageSnapshot) bool { return state.matchesLimit(limit) })
	if matchIndex >= 0 {
		source = states[matchIndex]
		result.usageState = source.advancedTo(limit, now)
		if source.validUntil.Before(source.expiresAt) {
			result.overflowExpiresAt = source.validUntil
		}
	} else {
		source = selectSnapshot(current, states, limit, now)
		result.usageState = source.migratedTo(limit, now)
		result.overflowExpiresAt = source.validUntil
		// A snapshot stays valid for the period of its own limit. Without this check, the same
		// old usage would be migrated again each time that it expired under limit.
		mayHaveBeenMigrated := !current.isValidAt(now) || !source.validUntil.Equal(current.validUntil) || limit.isQuota() && source.isMigrated
		if mayHaveBeenMigrated && source.isExpiredUnder(limit, now) {
			source = usageSnapshot{}
			result = usageRecord{}
		}
	}

	if later := source.laterCharges; later.units > 0 {
		if !limit.isWindow() || now.Before(later.at.Add(limit.period)) {
			result = result.withCharge(later.units, limit, later.at, now)
		}
		result.overflowExpiresAt = maxTime(source.validUntil, later.at.Add(limit.windowLength()))
	}

	// If the current state becomes a snapshot and is a long log, it is saved as an approximation.
	if limit.algorithm == slidingLog && current.isValidAt(now) && matchIndex != 0 {
		if log := current.advancedTo(limitSpec{algorithm: slidingLog, period: current.period}, now); len(log.entries) > maxSnapshotEntries {
			states[0].usageState = log.approximatedAsSlices(now)
		}
	}
	if matchIndex >= 0 {
		states = slices.Delete(states, matchIndex, matchIndex+1)
	}
	if len(states) > maxSnapshots {
		earliestExpiry := slices.MinFunc(states, usageSnapshot.compareValidUntil).validUntil
		i := slices.IndexFunc(states, func(state usageSnapshot) bool { return state.validUntil.Equal(earliestExpiry) })
		states = slices.Delete(states, i, i+1)
	}
	result.snapshots = states
	result.isMigrated = len(states) > 0 || source.isMigrated
	return result.withValidOverflowExpiry(limit)
}

// selectSnapshot chooses the state to migrate when none of states matches limit. It returns
// current unless current has expired, or forgets usage sooner than limit does (it has a shorter
// window or drains faster). In those cases, it returns the state that is valid for longest,
// which for a faster-draining current is chosen among the faster-draining states.
func selectSnapshot(current usageSnapshot, states []usageSnapshot, limit limitSpec, now time.Time) usageSnapshot {
	drainsNoFaster := func(state usageSnapshot) bool {
		return state.expiresAt.Sub(state.levelTime) >= limit.timeToDrain(state.levelAt(limit, state.levelTime))
	}
	switch {
	case !current.isValidAt(now) || limit.isWindow() && current.period < limit.period:
		return slices.MaxFunc(states, usageSnapshot.compareValidUntil)
	case limit.isBucket() && !drainsNoFaster(current):
		return slices.MaxFunc(slices.DeleteFunc(slices.Clone(states), drainsNoFaster), usageSnapshot.compareValidUntil)
	}
	return current
}

func (s usageSnapshot) isValidAt(now time.Time) bool { return s.validUntil.After(now) }

// isExpiredUnder reports whether the usage would have expired by now if limit had been
// counting it.
func (s usageSnapshot) isExpiredUnder(limit limitSpec, now time.Time) bool {
	switch migrated := s.migratedTo(limit, now); {
	case limit.isBucket():
		return migrated.timeToFallTo(0, limit, now) <= now.Sub(s.levelTime)
	case limit.isQuota():
		return s.entries[0].at.Before(limit.periodStart)
	default:
		return migrated.used() == 0
	}
}

func (s usageSnapshot) compareValidUntil(other usageSnapshot) int {
	return s.validUntil.Compare(other.validUntil)
}

// withValidOverflowExpiry clears overflowExpiresAt unless limit is a bucket whose capacity is
// exceeded.
func (r usageRecord) withValidOverflowExpiry(limit limitSpec) usageRecord {
	if !limit.isBucket() || r.used() <= limit.capacity() {
		r.overflowExpiresAt = time.Time{}
	}
	return r
}

// waitTimeFor returns the time until the usage falls to level or overflowExpiresAt is reached.
func (r usageRecord) waitTimeFor(level int64, limit limitSpec, now time.Time) time.Duration {
	if r.overflowExpiresAt.IsZero() {
		return r.timeToFallTo(level, limit, now)
	}
	return min(r.timeToFallTo(level, limit, now), r.overflowExpiresAt.Sub(now))
}

// withCharge adds units to the usage, and to the laterCharges of every snapshot.
func (r usageRecord) withCharge(units int64, limit limitSpec, chargedAt, now time.Time) usageRecord {
	units = min(units, maxUsage-r.used())
	if units == 0 {
		return r
	}
	r.usageState = r.usageState.withCharge(units, limit, chargedAt, now)
	r.snapshots = slices.Clone(r.snapshots)
	if limit.isBucket() && !r.overflowExpiresAt.IsZero() {
		r.overflowExpiresAt = r.overflowExpiresAt.Add(limit.timeToDrain(newRat(units)))
	}
	for i, snapshot := range r.snapshots {
		r.snapshots[i].laterCharges = usageEntry{chargedAt, min(snapshot.laterCharges.units+units, maxUsage)}
	}
	return r
}

// withRefund replaces the usage with remaining, which is the usage after the refund of a
// charge made at chargedAt. It also subtracts the refund from the laterCharges that include
// that charge.
func (r usageRecord) withRefund(remaining usageState, chargedAt time.Time, limit limitSpec) usageRecord {
	units := r.used() - remaining.used()
	r.usageState = remaining
	r.snapshots = slices.Clone(r.snapshots)
	for i, snapshot := range r.snapshots {
		if !snapshot.savedAt.After(chargedAt) {
			r.snapshots[i].laterCharges.units = max(snapshot.laterCharges.units-units, 0)
		}
	}
	return r.withValidOverflowExpiry(limit)
}

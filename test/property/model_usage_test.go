package property_test

import (
	"math"
	"math/big"
	"slices"
	"time"
)

// These values must equal those of the stores.
const (
	maxDuration        = 50 * 8766 * time.Hour // 50 years, at which durations saturate
	maxUsage           = 1_000_000_000_000_000 // the units at which usage saturates
	slicesPerWindow    = 60                    // of a sliding window
	inFlightRetryAfter = 50 * time.Millisecond // RetryAfter under a full in-flight limit
)

// maxTimestamp represents a time that is never reached.
var maxTimestamp = time.Date(2250, 1, 1, 0, 0, 0, 0, time.UTC)

// A usageState is one key's usage under one limit. A bucket's level is an exact fraction, so
// the model does not drift. Methods return modified copies.
type usageState struct {
	period time.Duration // of the limit that counted the usage
	// entries are the charges, oldest first, of any algorithm except a bucket. A sliding log has
	// an entry per microsecond, a sliding window has one per slice, and the others have only one.
	entries   []usageEntry
	level     *big.Rat // a bucket's used units at levelTime; nil for other algorithms
	levelTime time.Time
	expiresAt time.Time // when the usage reaches 0
}

// A usageEntry is a number of units, with the time at which they were charged or refunded.
type usageEntry struct {
	at    time.Time
	units int64
}

func minTime(a, b time.Time) time.Time {
	return slices.MinFunc([]time.Time{a, b}, time.Time.Compare)
}

func maxTime(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

func newRat(n int64) *big.Rat { return big.NewRat(n, 1) }

func subtractRat(a, b *big.Rat) *big.Rat { return new(big.Rat).Sub(a, b) }

func ceilRat(r *big.Rat) *big.Int {
	floor := new(big.Int).Div(new(big.Int).Neg(r.Num()), r.Denom())
	return floor.Neg(floor)
}

// drainedIn returns the units that a bucket drains in duration.
func (l limitSpec) drainedIn(duration time.Duration) *big.Rat {
	return new(big.Rat).Mul(big.NewRat(l.count, l.period.Microseconds()), newRat(duration.Microseconds()))
}

// timeToDrain returns the time in which a bucket drains units, rounded up to a microsecond and
// capped at maxDuration.
func (l limitSpec) timeToDrain(units *big.Rat) time.Duration {
	micros := ceilRat(new(big.Rat).Quo(units, l.drainedIn(time.Microsecond)))
	if micros.Cmp(big.NewInt(maxDuration.Microseconds())) > 0 {
		return maxDuration
	}
	return time.Duration(max(micros.Int64(), 0)) * time.Microsecond
}

// isSameSlice reports whether a sliding algorithm merges charges at a and b into one entry.
func (l limitSpec) isSameSlice(a, b time.Time) bool {
	sliceMicros := int64(1)
	if l.algorithm == slidingWindow {
		sliceMicros = l.period.Microseconds() / slicesPerWindow
	}
	return a.UnixMicro()/sliceMicros == b.UnixMicro()/sliceMicros
}

// used returns the usage in whole units, rounded up.
func (u usageState) used() (units int64) {
	if u.level != nil {
		return ceilRat(u.level).Int64()
	}
	for _, entry := range u.entries {
		units += entry.units
	}
	return units
}

// matchesLimit reports whether limit would compute the same expiry for the usage. The stores
// do not record which limit wrote a state, and recognize it in this way.
func (u usageState) matchesLimit(limit limitSpec) bool {
	switch {
	case limit.isBucket():
		level := u.levelAt(limit, u.levelTime)
		return ceilRat(level).Int64() == u.used() && u.levelTime.Add(limit.timeToDrain(level)).Equal(u.expiresAt)
	case limit.isQuota():
		return u.expiresAt.Equal(limit.periodEnd)
	}
	return limit.algorithm == inFlight || u.period == limit.period
}

// refilledFraction returns the drained fraction of a bucket's last used unit, truncated to the
// 52 bits that are stored.
func (u usageState) refilledFraction() float64 {
	fraction, _ := subtractRat(newRat(u.used()), u.level).Float64()
	return math.Floor(fraction*(1<<52)) / (1 << 52)
}

// levelAt returns a bucket's level at now if it has drained at the rate of limit since
// levelTime. A level from a limit with another period is first rounded to the resolution of
// limit, which is one unit divided by its period in microseconds.
func (u usageState) levelAt(limit limitSpec, now time.Time) *big.Rat {
	if u.level == nil {
		return newRat(0)
	}
	level := u.level
	period := limit.period.Microseconds()
	if u.period != limit.period {
		// Adding 1/32 keeps a floating-point error from truncating to the integer below.
		level = subtractRat(newRat(u.used()), big.NewRat(int64(float64(u.refilledFraction()*float64(period))+1.0/32), period))
	}
	level = subtractRat(level, limit.drainedIn(now.Sub(u.levelTime)))
	if level.Sign() < 0 {
		return newRat(0)
	}
	return level
}

// advancedTo returns the usage at now, without the units that have drained or expired under
// limit.
func (u usageState) advancedTo(limit limitSpec, now time.Time) usageState {
	switch {
	case limit.isBucket():
		u.level = u.levelAt(limit, now)
		u.levelTime = now
	case limit.isWindow():
		u.entries = slices.DeleteFunc(slices.Clone(u.entries), func(entry usageEntry) bool { return !now.Before(entry.at.Add(limit.period)) })
	}
	return u.withExpiry(limit)
}

// migratedTo converts usage that another limit counted into usage under limit at now. A window
// keeps the entries that are within both the old and the new period. A bucket drains at its
// old rate until limit became active, or until now if the key itself switched limits, and at
// the new rate after that.
func (u usageState) migratedTo(limit limitSpec, now time.Time) usageState {
	if limit.isWindow() {
		u = u.advancedTo(limitSpec{algorithm: limit.algorithm, period: u.period}, now)
	}
	if !limit.isBucket() {
		return u.advancedTo(limit, now)
	}
	changedAt := now
	if u.levelTime.Before(limit.activeSince) && limit.activeSince.Before(now) {
		changedAt = limit.activeSince
	}
	// The stores compute this step in floating point and round it to 48 bits, so the model does
	// too. The tests of package algorithm compare the result with the exact fraction.
	remainingFraction := float64(u.expiresAt.Sub(changedAt).Microseconds()) / float64(u.expiresAt.Sub(u.levelTime).Microseconds())
	level := float64(float64((float64(u.used())-u.refilledFraction())*remainingFraction) * (1 - 1.0/(1<<48)))
	period := limit.period.Microseconds()
	refilled := big.NewRat(min(int64((math.Ceil(level)-level)*float64(period)), period-1), period)
	return usageState{
		period: limit.period, level: subtractRat(newRat(int64(math.Ceil(level))), refilled), levelTime: changedAt,
	}.advancedTo(limit, now)
}

// withExpiry sets period and expiresAt for limit. It returns the zero value if there is no
// usage.
func (u usageState) withExpiry(limit limitSpec) usageState {
	u.period = limit.period
	switch {
	case u.used() == 0:
		return usageState{}
	case limit.isBucket():
		u.expiresAt = u.levelTime.Add(limit.timeToDrain(u.level))
	case limit.isWindow():
		u.expiresAt = u.entries[len(u.entries)-1].at.Add(limit.period)
	case limit.isQuota():
		u.expiresAt = limit.periodEnd
	default:
		u.expiresAt = maxTimestamp
	}
	return u
}

// timeToFallTo returns the time from now until the usage is at most level.
func (u usageState) timeToFallTo(level int64, limit limitSpec, now time.Time) time.Duration {
	used := u.used()
	switch {
	case used <= level:
		return 0
	case limit.isBucket():
		return limit.timeToDrain(subtractRat(u.level, newRat(level)))
	case limit.algorithm == inFlight:
		return inFlightRetryAfter
	case limit.isSliding():
		for _, entry := range u.entries {
			used -= entry.units
			if used <= level {
				return entry.at.Add(limit.period).Sub(now)
			}
		}
	}
	return u.expiresAt.Sub(now)
}

// withCharge adds units that were charged at chargedAt. A bucket adds them at now instead.
func (u usageState) withCharge(units int64, limit limitSpec, chargedAt, now time.Time) usageState {
	u.entries = slices.Clone(u.entries)
	switch lastIndex := len(u.entries) - 1; {
	case units == 0:
	case limit.isBucket():
		u.level = new(big.Rat).Add(u.levelAt(limit, now), newRat(units))
		u.levelTime = now
	case lastIndex < 0:
		u.entries = []usageEntry{{chargedAt, units}}
	case !limit.isSliding() || chargedAt.Before(u.entries[lastIndex].at):
		u.entries[lastIndex].units += units
	case limit.isSameSlice(u.entries[lastIndex].at, chargedAt):
		u.entries[lastIndex] = usageEntry{chargedAt, u.entries[lastIndex].units + units}
	default:
		u.entries = append(u.entries, usageEntry{chargedAt, units})
	}
	return u.withExpiry(limit)
}

// withoutCharge refunds up to units of charge. Units that have already drained or expired are
// not refunded, and neither is a time slot that has later slots behind it.
func (u usageState) withoutCharge(units int64, charge *evaluation, limit limitSpec) usageState {
	if u.level != nil {
		if u.hasLaterSlot(charge, limit) {
			return u
		}
		undrained := charge.record.levelAt(limit, u.levelTime)
		u.level = subtractRat(u.level, slices.MinFunc([]*big.Rat{undrained, newRat(units), u.level}, (*big.Rat).Cmp))
		return u.withExpiry(limit)
	}
	i := slices.IndexFunc(u.entries, func(entry usageEntry) bool {
		if limit.isSliding() {
			return !entry.at.Before(charge.readAt)
		}
		return !entry.at.After(charge.readAt) || limit.algorithm == inFlight
	})
	if i >= 0 && u.entries[i].units >= units && (!limit.isSliding() || limit.isSameSlice(u.entries[i].at, charge.readAt)) {
		return u.withoutUnits(i, units).withExpiry(limit)
	}
	return u
}

// hasLaterSlot reports whether charge reserved a time slot, and another request waits for a
// later one.
func (u usageState) hasLaterSlot(charge *evaluation, limit limitSpec) bool {
	hasQueue := u.used() > limit.capacity() || limit.algorithm == leakyBucket && u.used() > 1
	return charge.canReserveSlot() && hasQueue && u.level.Cmp(charge.record.levelAt(limit, u.levelTime)) > 0
}

// withoutUnits subtracts units from the entry at index, and removes the entry if that empties
// it.
func (u usageState) withoutUnits(index int, units int64) usageState {
	u.entries = slices.Clone(u.entries)
	u.entries[index].units -= units
	u.entries = slices.DeleteFunc(u.entries, func(entry usageEntry) bool { return entry.units <= 0 })
	return u
}

// approximatedAsSlices shortens a sliding log by moving each entry to the end of its slice of
// the window, but not past the newest entry.
func (u usageState) approximatedAsSlices(now time.Time) (approximation usageState) {
	sliceMicros := u.period.Microseconds() / slicesPerWindow
	newest := u.entries[len(u.entries)-1].at
	for _, entry := range u.entries {
		end := time.UnixMicro((entry.at.UnixMicro()/sliceMicros+1)*sliceMicros - 1)
		approximation = approximation.withCharge(entry.units, limitSpec{algorithm: slidingLog, period: u.period}, minTime(end, newest), now)
	}
	return approximation
}

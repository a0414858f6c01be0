package algorithm

import (
	"math"
	"math/bits"

	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/internal/scriptconst"
)

// TokenBucket counts the tokens that are missing from a full bucket. That usage drains as
// the bucket refills.
var TokenBucket = &Algorithm{arithmetic: tokenBucket{}, Name: "TokenBucket", ScriptName: "token_bucket", KeyTag: "tb", IsBucket: true}

// tokenBucket records that State.Used tokens were missing at State.At, and that a fraction of
// one of them had already been refilled.
//
// The arithmetic measures that fraction in credits. A token is Period credits, and Count
// credits are refilled each microsecond, so nothing is ever rounded. The state stores the
// fraction in units of 1/fractionScale instead, which mean the same under every rate.
type tokenBucket struct{}

const fractionScale = scriptconst.FractionScale

// refilledFraction returns how much of a bucket's next token has been refilled, in units of
// 1/fractionScale.
func (s State) refilledFraction() int64 { return s.extra }

func (s State) withRefilledFraction(fraction int64) State {
	s.extra = fraction
	return s
}

func (r Rate) creditPerToken() int64 { return int64(r.Period) }

// toCredit is the exact inverse of toFraction.
func (r Rate) toCredit(fraction int64) int64 {
	// The inner conversion prevents a fused multiply-add, whose rounding Lua would not match.
	return int64(float64(float64(fraction)/fractionScale*float64(r.Period)) + scriptconst.CreditRoundingMargin)
}

func (r Rate) toFraction(credit int64) int64 {
	return int64(float64(credit) / float64(r.Period) * fractionScale)
}

// mulDiv divides a*b+c by divisor in 128 bits, and caps the quotient at maxQuotient.
func mulDiv(a, b, c, divisor, maxQuotient int64) (quotient, remainder int64) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	low, carry := bits.Add64(low, uint64(c), 0)
	high += carry
	if high >= uint64(divisor) {
		return maxQuotient, 0
	}
	q, r := bits.Div64(high, low, uint64(divisor))
	return int64(min(q, uint64(maxQuotient))), int64(r)
}

// drain returns the usage and credit that remain after the elapsed time.
func (r Rate) drain(used, credit int64, elapsed micros.Duration) (remainingUsage, remainingCredit int64) {
	refilledTokens, remainingCredit := mulDiv(int64(elapsed), r.Count, credit, r.creditPerToken(), used)
	if refilledTokens == used {
		return 0, 0
	}
	return used - refilledTokens, remainingCredit
}

// drainReceipt returns what remains at time t of the usage that a charge resulted in.
func (r Rate) drainReceipt(charge Receipt, t micros.Time) (remainingUsage, remainingCredit int64) {
	return r.drain(charge.Used, r.toCredit(charge.extra), max(t.Sub(charge.At), 0))
}

// drainToState returns the state at now of a bucket that had this usage and credit at the
// given time. If usage remains, the caller must set Expires.
func (r Rate) drainToState(used, credit int64, at, now micros.Time) State {
	used, credit = r.drain(used, credit, max(now.Sub(at), 0))
	if used == 0 {
		return State{At: now, Expires: now}
	}
	return State{At: max(at, now), Used: used}.withRefilledFraction(r.toFraction(credit))
}

// DrainTime returns how long after s.At a bucket's usage falls to targetUsage.
func (r Rate) DrainTime(s State, targetUsage int64) micros.Duration {
	if s.Used <= targetUsage {
		return 0
	}
	partialTokenCredit := r.creditPerToken() - r.toCredit(s.refilledFraction())
	roundUp := r.Count - 1
	duration, _ := mulDiv(s.Used-targetUsage-1, r.creditPerToken(), partialTokenCredit+roundUp, r.Count, int64(micros.MaxDuration))
	return micros.Duration(duration)
}

// WithExpiry returns a bucket's state with Expires set to the time at which it has drained.
func (r Rate) WithExpiry(s State) State {
	s.Expires = s.At.Add(r.DrainTime(s, 0))
	return s
}

// UnitsDrainedIn returns how many whole units drain within d. One more does if the state's
// refilled fraction is at least minFraction.
func (r Rate) UnitsDrainedIn(d micros.Duration) (units, minFraction int64) {
	units, remainder := mulDiv(int64(d), r.Count, 0, r.creditPerToken(), MaxUsage)
	return units, r.toFraction(r.creditPerToken() - remainder)
}

// HasLaterCharge reports whether a bucket was charged again after the given charge: s has more
// usage than remains of what that charge resulted in.
func (r Rate) HasLaterCharge(s State, charge Receipt) bool {
	used, credit := r.drainReceipt(charge, s.At)
	return s.Used > used || s.Used == used && r.toCredit(s.refilledFraction()) < credit
}

// advance recognises a state of its own rate by its expiry, since a state stores no rate.
func (tokenBucket) advance(s State, _ *History, r Rate, now micros.Time) (State, bool) {
	if s.Used == 0 {
		return State{At: now, Expires: now}, true
	}
	credit := r.toCredit(s.refilledFraction())
	if credit == r.creditPerToken() { // only a fraction stored under a longer Period rounds to a whole token
		return s, false
	}
	advanced := r.drainToState(s.Used, credit, s.At, now)
	if r.drainsExactlyIn(s.Expires.Sub(s.At), s.Used, credit) { // avoids two divisions
		advanced.Expires = s.Expires
		return advanced, true
	}
	return r.WithExpiry(advanced), r.WithExpiry(s).Expires == s.Expires
}

// drainsExactlyIn reports whether d is the drain time of this usage and credit. It uses only
// 128-bit multiplication.
func (r Rate) drainsExactlyIn(d micros.Duration, used, credit int64) bool {
	refilledHigh, refilledLow := bits.Mul64(uint64(d), uint64(r.Count))
	deficitHigh, deficitLow := bits.Mul64(uint64(used), uint64(r.Period))
	refilledLow, carry := bits.Add64(refilledLow, uint64(credit), 0)
	surplus, borrow := bits.Sub64(refilledLow, deficitLow, 0)
	return refilledHigh+carry-borrow == deficitHigh && surplus < uint64(r.Count)
}

// migrateState drains the usage at its old rate, which follows from its expiry, until the
// limit changed, and at l's rate from then on. If l.ActiveSince is before the state was stored, the
// key has changed plans instead, and that change takes effect now.
func (tokenBucket) migrateState(s State, _ *History, l Limit, now micros.Time) State {
	changedAt := max(now, s.At)
	if s.At < l.ActiveSince && l.ActiveSince < now {
		changedAt = l.ActiveSince
	}
	// The explicit conversions prevent fused multiply-adds, as in toCredit.
	usage := float64(float64(s.Used) - float64(float64(s.refilledFraction())/fractionScale))
	usage = float64(usage * (float64(s.Expires.Sub(changedAt)) / float64(s.Expires.Sub(s.At))) * scriptconst.MigrationRoundingFactor)
	wholeTokens := math.Ceil(usage)
	credit := min(int64((wholeTokens-usage)*float64(l.Period)), l.creditPerToken()-1)
	return l.WithExpiry(l.drainToState(int64(wholeTokens), credit, changedAt, now))
}

func (tokenBucket) timeUntilUsage(s State, _ *History, r Rate, now micros.Time, targetUsage int64) micros.Duration {
	return s.At.Add(r.DrainTime(s, targetUsage)).Sub(now)
}

func (tokenBucket) charge(s State, _ *History, r Rate, _ micros.Time, units int64) State {
	s.Used += units
	return r.WithExpiry(s)
}

// refund subtracts at most what remains of the usage that the charge resulted in. The rest
// has already been refilled, and must not be returned a second time.
func (tokenBucket) refund(s State, _ *History, r Rate, charge Receipt, units int64) State {
	refundedUnits, refundedCredit := r.drainReceipt(charge, s.At)
	if refundedUnits > units {
		refundedUnits = units
		refundedCredit = 0
	}
	credit := r.toCredit(s.refilledFraction()) - refundedCredit
	if credit < 0 {
		refundedUnits--
		credit += r.creditPerToken()
	}
	s.Used = max(s.Used-refundedUnits, 0)
	return r.WithExpiry(s.withRefilledFraction(r.toFraction(credit)))
}

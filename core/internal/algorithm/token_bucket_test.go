package algorithm

import (
	"math/big"
	"testing"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/internal/testutil/proptest"
)

func drawBucket(t *rapid.T) Limit {
	count := rapid.Int64Range(1, MaxCount).Draw(t, "count")
	period := rapid.Int64Range(int64(MinPeriod), int64(MaxPeriod)).Draw(t, "period")
	return TokenBucket.NewLimit(count, micros.Duration(period), MaxCount)
}

// computeExactDrain returns the units that drain from l in the elapsed time.
func computeExactDrain(l Limit, elapsed micros.Duration) *big.Rat {
	return new(big.Rat).Mul(big.NewRat(l.Count, int64(l.Period)), big.NewRat(int64(elapsed), 1))
}

func TestFraction_RoundTripsEveryCredit(t *testing.T) {
	proptest.Check(t, 5000, func(t *rapid.T) {
		l := drawBucket(t)
		expected := rapid.Int64Range(0, l.creditPerToken()-1).Draw(t, "credit")
		if actual := l.toCredit(l.toFraction(expected)); actual != expected {
			t.Fatalf("the credit is %d after a round trip, expected %d", actual, expected)
		}
	})
}

// A state does not store its rate, so the old rate is derived from the expiry in floating
// point. The tolerance is one microsecond of draining, two credits and 2^-46 of the usage.
func TestMigrateState_DrainsAtOldRateUntilChange(t *testing.T) {
	proptest.Check(t, 5000, func(t *rapid.T) {
		const start micros.Time = 1_900_000_000_000_000
		oldLimit := drawBucket(t)
		newLimit := drawBucket(t)
		used := rapid.Int64Range(1, MaxCount).Draw(t, "used")
		s := oldLimit.WithExpiry(State{At: start, Used: used})
		if s.Expires.Sub(start) == micros.MaxDuration {
			s = oldLimit.WithExpiry(State{At: start, Used: min(used, oldLimit.Count)})
		}
		elapsed := micros.Duration(rapid.Int64Range(0, int64(s.Expires.Sub(start))-1).Draw(t, "elapsed"))
		migrated := newLimit.migrateState(s, nil, newLimit, start.Add(elapsed))

		refilled := big.NewRat(newLimit.toCredit(migrated.refilledFraction()), newLimit.creditPerToken())
		deviation := new(big.Rat).Sub(big.NewRat(migrated.Used-s.Used, 1), refilled)
		deviation.Add(deviation, computeExactDrain(oldLimit, elapsed))
		tolerance := new(big.Rat).Add(computeExactDrain(oldLimit, 1), big.NewRat(2, newLimit.creditPerToken()))
		tolerance.Add(tolerance, big.NewRat(s.Used, 1<<46))
		if new(big.Rat).Abs(deviation).Cmp(tolerance) > 0 || migrated.Used > s.Used {
			t.Fatalf("%+v migrated to %+v, a deviation of %s units", s, migrated, deviation.FloatString(9))
		}
	})
}

package rulefile

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"
)

const day = 24 * time.Hour

// durationTermPattern matches one term of a duration. Its groups are the optional
// amount and the unit.
var durationTermPattern = regexp.MustCompile(`^(\d+(?:\.\d+)?)? ?([a-z]+) ?`)

var durationByUnit = map[string]time.Duration{
	"ms": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

// parseDuration parses text such as "min", "30s", "1.5 hours" or "1h30m". It uses
// rational arithmetic, so that a fraction such as "1.1s" is exact.
func parseDuration(text string) (time.Duration, error) {
	normalized := normalizeText(text)
	remaining := normalized
	totalNanos := new(big.Rat)
	previousUnit := time.Duration(math.MaxInt64)
	for {
		groups := durationTermPattern.FindStringSubmatch(remaining)
		// A term may omit its amount only if it is the whole text.
		if groups == nil || (groups[1] == "" && groups[0] != normalized) {
			return 0, fmt.Errorf("%q is not a duration with a unit, such as 30s, 5 min or 1h30m", text)
		}
		term, amountText, unitName := groups[0], groups[1], groups[2]
		unit, isKnown := durationByUnit[unitName]
		switch {
		case strings.HasPrefix(unitName, "mo") || strings.HasPrefix(unitName, "y"):
			return 0, fmt.Errorf("%q: months and years differ in length, so write the duration in days", text)
		case !isKnown:
			return 0, fmt.Errorf("unknown unit %q: use ms, s, min, hour, day or week", unitName)
		case unit >= previousUnit:
			return 0, fmt.Errorf("%q: units must be ordered from larger to smaller", text)
		}
		amount, ok := new(big.Rat).SetString(cmp.Or(amountText, "1"))
		if !ok {
			return 0, fmt.Errorf("%q has too many digits", text)
		}
		totalNanos.Add(totalNanos, amount.Mul(amount, big.NewRat(int64(unit), 1)))
		previousUnit = unit
		remaining = remaining[len(term):]
		if remaining == "" {
			break
		}
	}
	if !totalNanos.IsInt() || !totalNanos.Num().IsInt64() {
		return 0, fmt.Errorf("%q exceeds the maximum duration, or is not a whole number of nanoseconds", text)
	}
	return time.Duration(totalNanos.Num().Int64()), nil
}

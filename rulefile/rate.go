package rulefile

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A rate is the parsed value of a limit field, independent of the rule's algorithm.
type rate struct {
	count       int64
	period      time.Duration // 0 if the rate is monthly or has no period
	isMonthly   bool
	isUnlimited bool
}

func (r rate) lacksPeriod() bool { return r.period == 0 && !r.isMonthly }

var (
	// ratePattern matches any normalized text. Its groups are the count, the separator
	// and the period.
	ratePattern = regexp.MustCompile(`^(.*?) ?(?:requests?|reqs?|r)? ?(?:(/|per) ?(.*))?$`)
	// countPattern rejects a leading zero, which can mean octal in YAML.
	countPattern = regexp.MustCompile(`^(?:0|[1-9]\d*|[1-9]\d{0,2}(?:[,_ ]\d{3})+) ?k?$`)
	// floatPattern matches the output of programs that store numbers as floats, such as
	// 1e+06 and 50.0. It rejects 1.000, which means one thousand in some locales.
	floatPattern = regexp.MustCompile(`^(?:0|[1-9]\d*)(?:\.00?|(?:\.\d+)?e[+-]?\d\d?)$`)
	// countNormalizer converts a match of countPattern to digits only.
	countNormalizer = strings.NewReplacer(",", "", "_", "", " ", "", "k", "000")
)

// parseRate parses text such as "100/s", "1000 per hour", "4" or "unlimited".
func parseRate(text string) (rate, error) {
	normalized := normalizeText(text)
	if normalized == "unlimited" {
		return rate{isUnlimited: true}, nil
	}
	groups := ratePattern.FindStringSubmatch(normalized)
	countText, separator, periodText := groups[1], groups[2], groups[3]

	count, err := parseCount(countText)
	if err != nil {
		// The error from parseCount is more specific only if countText resembles a number.
		if strings.ContainsAny(countText, ".,") || countPattern.MatchString(expandFloat(countText)) {
			return rate{}, err
		}
		return rate{}, fmt.Errorf("%q is not a limit such as 100/s, 1000 per hour, 10/30s or unlimited", text)
	}
	if separator == "" {
		return rate{count: count}, nil
	}
	if periodText == "month" || periodText == "mo" || periodText == "1 month" {
		return rate{count: count, isMonthly: true}, nil
	}
	period, err := parseDuration(periodText)
	if err != nil {
		return rate{}, err
	}
	if period == 0 {
		return rate{}, fmt.Errorf("%q has a period of zero", text)
	}
	return rate{count: count, period: period}, nil
}

// parseCount parses a non-negative integer such as "50", "10,000", "10k" or "1e+06".
func parseCount(text string) (int64, error) {
	countText := expandFloat(normalizeText(text))
	if !countPattern.MatchString(countText) {
		if strings.ContainsAny(text, ".,") {
			return 0, fmt.Errorf("%q is ambiguous or not an integer: write thousands as 1500 or 1,500, and 0.5/s as 1/2s", text)
		}
		return 0, fmt.Errorf("%q is not a count such as 0, 50 or 10,000", text)
	}
	count, err := strconv.ParseInt(countNormalizer.Replace(countText), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is too large", text)
	}
	return count, nil
}

// expandFloat converts an integer in floating-point notation to decimal digits. It
// returns other text unchanged, apart from removing a final ".0".
func expandFloat(text string) string {
	if !floatPattern.MatchString(text) {
		return strings.TrimSuffix(text, ".0") // as in 1,000.0
	}
	number, _ := new(big.Rat).SetString(text) // floatPattern matches only valid numbers
	if !number.IsInt() {
		return text
	}
	return number.Num().String()
}

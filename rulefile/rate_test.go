package rulefile

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

var validRates = map[string]rate{
	"100/s":                  {count: 100, period: time.Second},
	"5/min":                  {count: 5, period: time.Minute},
	"10r/m":                  {count: 10, period: time.Minute},
	"1000 per hour":          {count: 1000, period: time.Hour},
	" 1 000\u00a0PER  Hour ": {count: 1000, period: time.Hour},
	"10/30s":                 {count: 10, period: 30 * time.Second},
	"10 / 30 seconds":        {count: 10, period: 30 * time.Second},
	"10,000/day":             {count: 10_000, period: day},
	"10k requests per week":  {count: 10_000, period: 7 * day},
	"1_000_000/month":        {count: 1_000_000, isMonthly: true},
	"0/500ms":                {period: 500 * time.Millisecond},
	"3/1.1s":                 {count: 3, period: 1100 * time.Millisecond},
	"3/1h30m":                {count: 3, period: 90 * time.Minute},
	"5 per 365 days":         {count: 5, period: 365 * day},
	"7":                      {count: 7},
	"7.0":                    {count: 7},
	"7.00":                   {count: 7},
	"1,000.0":                {count: 1000},
	"1e+06":                  {count: 1_000_000},
	"2.5E6":                  {count: 2_500_000},
	"1.0e+06/day":            {count: 1_000_000, period: day},
	"1.234567e+06/month":     {count: 1_234_567, isMonthly: true},
	"Unlimited":              {isUnlimited: true},
}

var invalidRates = map[string]string{
	"":                       "not a limit",
	"fast":                   "not a limit",
	"-1/s":                   "not a limit",
	"010/s":                  "not a limit",
	"1.000/s":                "ambiguous",
	"1,5/s":                  "ambiguous",
	"0.5/s":                  "1/2s",
	"1.25e1/s":               "not an integer",
	"1e-3/s":                 "not a limit",
	"1e99/s":                 "too large",
	"1e999999999/s":          "not a limit",
	"10/":                    "with a unit",
	"10/30":                  "with a unit",
	"10/s/s":                 "with a unit",
	"10/1h m":                "with a unit",
	"10/-1s":                 "with a unit",
	"10/1s1h":                "larger to smaller",
	"10/0s":                  "period of zero",
	"10/fortnight":           `unknown unit "fortnight"`,
	"10/year":                "in days",
	"10/3 months":            "in days",
	"10/9999999 days":        "exceeds the maximum duration",
	"99999999999999999999/s": "too large",
}

func TestParseRate(t *testing.T) {
	for text, expected := range validRates {
		if actual, err := parseRate(text); err != nil || actual != expected {
			t.Errorf("%q = %+v, %v; expected %+v", text, actual, err, expected)
		}
	}
	for text, expected := range invalidRates {
		if actual, err := parseRate(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q = %+v, %v; expected an error with %q", text, actual, err, expected)
		}
	}
}

func FuzzParseRate(f *testing.F) {
	for text := range validRates {
		f.Add(text)
	}
	for text := range invalidRates {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		actual, err := parseRate(text)
		if err != nil {
			return
		}
		if actual.count < 0 || actual.period < 0 {
			t.Fatalf("%q = %+v, expected no negative count or period", text, actual)
		}
		equivalentTexts := []string{strings.ToUpper(text), "\t" + strings.ReplaceAll(text, "/", " per ")}
		if actual.period > 0 {
			equivalentTexts = append(equivalentTexts, fmt.Sprintf("%d/%d.%09ds", actual.count, actual.period/time.Second, actual.period%time.Second))
		}
		for _, other := range equivalentTexts {
			if reparsed, err := parseRate(other); err != nil || reparsed != actual {
				t.Fatalf("%q = %+v, but %q = %+v, %v", text, actual, other, reparsed, err)
			}
		}
	})
}

package admin

import (
	"testing"
	"time"
)

func TestFormat_DurationsCountsAndPercentages(t *testing.T) {
	for _, testCase := range []struct{ actual, expected string }{
		{toSeconds(420 * time.Microsecond).String(), "0.42 ms"},
		{toSeconds(250 * time.Millisecond).String(), "250 ms"},
		{toSeconds(59900 * time.Millisecond).String(), "1 min"},
		{toSeconds(90 * time.Minute).String(), "1 h 30 min"},
		{toSeconds(50 * time.Hour).String(), "2 d 2 h"},
		{formatCount(999), "999"},
		{formatCount(1_234_567), "1,234,567"},
		{formatPercent(0, 0), "0%"},
		{formatPercent(1, 1_000_000), "<0.1%"},
		{formatPercent(3, 97), "3.0%"},
		{formatPercent(1_000_000, 1), ">99%"},
		{formatPercent(5, 0), "100%"},
	} {
		if testCase.actual != testCase.expected {
			t.Errorf("actual %q, expected %q", testCase.actual, testCase.expected)
		}
	}
}

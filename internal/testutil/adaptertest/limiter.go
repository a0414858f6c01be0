package adaptertest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// Day is 24 hours.
const Day = 24 * time.Hour

// Epoch is the time at which the fake clock of testing/synctest starts.
var Epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// SingleRule returns one rule, named "r".
func SingleRule(limit core.Limit) []core.Rule { return []core.Rule{{Name: "r", Limit: limit}} }

// NewMemoryLimiter returns an in-memory limiter, or fails the test.
func NewMemoryLimiter(t *testing.T, rules ...core.Rule) *core.Limiter {
	t.Helper()
	limiter, err := core.New(core.Config{Rules: rules})
	if err != nil {
		t.Fatal(err)
	}
	return limiter
}

// GetUsage returns how many units count against key under rule.
func GetUsage(t *testing.T, limiter *core.Limiter, rule, key string) int64 {
	t.Helper()
	decision, err := limiter.Peek(t.Context(), rule, key)
	if err != nil {
		t.Fatal(err)
	}
	return decision.Used
}

// FormatUsage formats decisions as a comma-separated list of "rule used/limit".
func FormatUsage(decisions []core.Decision) string {
	var items []string
	for _, decision := range decisions {
		items = append(items, fmt.Sprintf("%s %d/%d", decision.Rule, decision.Used, decision.Limit))
	}
	return strings.Join(items, ", ")
}

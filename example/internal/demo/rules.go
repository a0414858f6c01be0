package demo

import (
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// defaultRules apply unless the -rules flag names a file. example/rules.yaml defines the same
// rules.
var defaultRules = []core.Rule{
	{Name: "test", Limit: core.FixedWindow(10, time.Second)},
	{Name: "site", Limit: core.TokenBucket(50_000, time.Second, 50_000)},
	{Name: "user", Limit: core.SlidingWindow(100, time.Minute), Plans: map[string]core.Limit{
		"pro": core.SlidingWindow(1000, time.Minute),
	}},
	{Name: "route", Limit: core.FixedWindow(1000, time.Second)},
	{Name: "login", Limit: core.SlidingLog(5, time.Minute), Lockout: 30 * time.Second},
	{Name: "search", Limit: core.TokenBucket(5, time.Second, 10)},
	{Name: "export", Limit: core.LeakyBucket(2, time.Second, 10)},
}

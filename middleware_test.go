package ratelimit_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
	"github.com/ratelimit/ratelimit/middleware"
)

// TestMiddleware_EndToEnd is the main suite of both adapters. Each case runs on every
// store, under a fake clock. The tests of narrower subjects are in test/middleware.
func TestMiddleware_EndToEnd(t *testing.T) { RunTestCases(t, testCases) }

var testCases = []TestCase{
	{
		Name:       "default headers and rejection body",
		Rules:      SingleRule(core.FixedWindow(2, time.Minute)),
		Middleware: []Middleware{{Rule("r", ByIP)}},
		Steps: []Step{
			{At: 500 * time.Millisecond, Status: 200, BodyContains: "r has 1 left", Headers: []string{
				"X-RateLimit-Limit: 2", "X-RateLimit-Remaining: 1", "X-RateLimit-Reset: 946684861", "Retry-After: ", "RateLimit: "}},
			{Status: 200, Headers: []string{"X-RateLimit-Remaining: 0"}},
			{Status: 429, Headers: []string{"X-RateLimit-Remaining: 0", "Retry-After: 60", "Content-Type: application/problem+json"},
				BodyContains: `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","title":"Too Many Requests","status":429,"detail":"limit exceeded","violated-policies":["r"]}`},
			{Request: []string{"from 192.0.2.2:1"}, Status: 200},
		},
	},
	{
		Name:       "a fixed window reports its end",
		Rules:      SingleRule(core.FixedWindow(10, time.Minute)),
		Middleware: []Middleware{{Rule("r", ByIP)}},
		Steps: []Step{
			{Status: 200},
			{At: 18 * time.Second, Repeat: 9, Status: 200},
			{At: 20 * time.Second, Status: 429, Headers: []string{"Retry-After: 40"}},
			{At: 59 * time.Second, Status: 429},
			{At: 60 * time.Second, Status: 200},
		},
	},
	{
		Name:       "a sliding log admits when its oldest request expires",
		Rules:      SingleRule(core.SlidingLog(2, time.Minute)),
		Middleware: []Middleware{{Rule("r", ByIP)}},
		Steps: []Step{
			{Status: 200},
			{At: 30 * time.Second, Status: 200},
			{At: 59500 * time.Millisecond, Status: 429, Headers: []string{"Retry-After: 1"}},
			{At: 60 * time.Second, Status: 200},
			{Status: 429},
		},
	},
	{
		Name:       "a sliding window with a limit of 1",
		Rules:      SingleRule(core.SlidingWindow(1, time.Minute)),
		Middleware: []Middleware{{Rule("r", ByIP)}},
		Steps: []Step{
			{At: 59 * time.Second, Status: 200, Headers: []string{"X-RateLimit-Remaining: 0"}},
			{At: 61 * time.Second, Status: 429, Headers: []string{"Retry-After: 58"}},
			{At: 119 * time.Second, Status: 200},
		},
	},
	{
		Name:       "Retry-After rounds up",
		Rules:      SingleRule(core.TokenBucket(1, 2*time.Second, 1)),
		Middleware: []Middleware{{Rule("r", ByIP)}},
		Steps: []Step{
			{Status: 200},
			{Status: 429, Headers: []string{"Retry-After: 2"}},
			{At: 800 * time.Millisecond, Status: 429, Headers: []string{"Retry-After: 2"}},
			{At: 1800 * time.Millisecond, Status: 429, Headers: []string{"Retry-After: 1"}},
		},
	},
	{
		Name:       "a long window",
		Rules:      SingleRule(core.FixedWindow(5, 365*Day)),
		Middleware: []Middleware{{Rule("r", ByIP)}},
		Steps: []Step{
			{Repeat: 5, Status: 200},
			{At: 13 * time.Hour, Status: 429},
			{At: 25 * Day, Status: 429},
			{At: 364 * Day, Status: 429, Headers: []string{"Retry-After: 86400"}},
		},
	},
	{
		Name:       "IETF fields list every rule",
		Rules:      []core.Rule{{Name: "min", Limit: core.FixedWindow(10, time.Minute)}, {Name: "day", Limit: core.FixedWindow(100, Day)}},
		Middleware: []Middleware{{Rule("min", ByIP), Rule("day", ByIP), Headers(middleware.IETFHeaders)}},
		Steps: []Step{
			{Status: 200, Headers: []string{
				`RateLimit-Policy: "min";q=10;w=60, "day";q=100;w=86400`,
				`RateLimit: "min";a=9;r=9;w=60;t=60, "day";a=99;r=99;w=86400;t=86400`, "X-RateLimit-Limit: "}},
			{Repeat: 9, Status: 200},
			{At: 20 * time.Second, Status: 429, Headers: []string{`RateLimit: "min";a=0;r=0;w=40;t=40, "day";a=90;r=90;w=86380;t=86380`, "Retry-After: 40"}},
		},
	},
	{
		Name:       "IETF fields for escaped names, short windows and in-flight rules",
		Rules:      []core.Rule{{Name: `é"\`, Limit: core.FixedWindow(3, 500*time.Millisecond)}, {Name: "slots", Limit: core.InFlight(2)}},
		Middleware: []Middleware{{Rule(`é"\`, ByIP), Rule(`é"\`, Global), Rule("slots", Global), Headers(middleware.AllHeaders)}},
		Steps: []Step{
			{Status: 200, Headers: []string{
				`RateLimit-Policy: "%C3%A9\"\\";q=3, "slots";q=2;qu="concurrent-requests"`,
				`RateLimit: "%C3%A9\"\\";a=2;r=2;w=1;t=1, "slots";a=1;r=1`, "X-RateLimit-Limit: 2"}},
			{Repeat: 2, Status: 200},
			{Status: 429, BodyContains: `"violated-policies":["é\"\\"]`},
		},
	},
	{
		Name:       "no headers",
		Rules:      SingleRule(core.FixedWindow(1, time.Minute)),
		Middleware: []Middleware{{Rule("r", ByIP), Headers(middleware.NoHeaders)}},
		Steps: []Step{
			{Status: 200, Headers: []string{"X-RateLimit-Limit: ", "RateLimit: "}},
			{Status: 429, Headers: []string{"X-RateLimit-Limit: ", "Retry-After: 60"}},
		},
	},
	{
		Name:       "nested middleware reports the most restrictive decision",
		Rules:      []core.Rule{{Name: "outer", Limit: core.FixedWindow(3, time.Minute)}, {Name: "inner", Limit: core.FixedWindow(2, time.Second)}},
		Middleware: []Middleware{{Rule("outer", Global), Headers(middleware.AllHeaders)}, {Rule("inner", ByUserHeader), Headers(middleware.AllHeaders)}},
		Steps: []Step{
			{Request: []string{"User: a"}, Status: 200, BodyContains: "inner has 1 left", Headers: []string{"X-RateLimit-Limit: 2", `RateLimit-Policy: "outer";q=3;w=60, "inner";q=2;w=1`}},
			{Request: []string{"User: b"}, Status: 200},
			{Request: []string{"User: c"}, Status: 200, BodyContains: "outer has 0 left", Headers: []string{"X-RateLimit-Limit: 3", "X-RateLimit-Remaining: 0"}},
		},
	},
	{
		Name:       "a rejection charges no rule",
		Rules:      []core.Rule{{Name: "site", Limit: core.TokenBucket(10, time.Minute, 10)}, {Name: "user", Limit: core.SlidingWindow(2, time.Minute)}},
		Middleware: []Middleware{{Rule("site", Global), Rule("user", ByUserHeader), Headers(middleware.IETFHeaders)}},
		Steps: []Step{
			{Repeat: 2, Request: []string{"User: a"}, Status: 200},
			{Repeat: 6, Request: []string{"User: a"}, Status: 429, BodyContains: `["user"]`, Headers: []string{`RateLimit: "site";a=8;r=8;w=12;t=12, "user";a=0;r=0;w=60;t=60`}},
		},
	},
	{
		Name:       "several rejections report the longest Retry-After",
		Rules:      []core.Rule{{Name: "short", Limit: core.FixedWindow(1, time.Second)}, {Name: "long", Limit: core.FixedWindow(1, time.Minute)}},
		Middleware: []Middleware{{Rule("short", ByIP), Rule("long", ByIP)}},
		Steps: []Step{
			{Status: 200},
			{Status: 429, BodyContains: `["long","short"]`, Headers: []string{"Retry-After: 60"}},
		},
	},
	{
		Name:       "cost",
		Rules:      SingleRule(core.SlidingWindow(10, time.Minute)),
		Middleware: []Middleware{{Rule("r", ByIP), Cost(IntHeaderValue("Cost"))}},
		Steps: []Step{
			{Request: []string{"Cost: 8"}, Status: 200},
			{Request: []string{"Cost: 5"}, Status: 429, Headers: []string{"X-RateLimit-Remaining: 2"}},
			{Request: []string{"Cost: 1"}, Status: 200, Headers: []string{"X-RateLimit-Remaining: 1"}},
			{Request: []string{"Cost: 0"}, Status: 200, Headers: []string{"X-RateLimit-Remaining: 1"}},
			{Request: []string{"Cost: 11"}, Status: 429, BodyContains: "can never fit", Headers: []string{"Retry-After: "}},
			{Request: []string{"Cost: -1"}, Status: 500},
		},
	},
	{
		Name:       "a cost for one rule is settled afterwards",
		Rules:      []core.Rule{{Name: "calls", Limit: core.FixedWindow(500, time.Minute)}, {Name: "tokens", Limit: core.FixedWindow(100, time.Minute)}},
		Middleware: []Middleware{{Rule("calls", ByIP), Rule("tokens", ByIP), Cost(IntHeaderValue("Cost"), "tokens"), Headers(middleware.IETFHeaders)}},
		Steps: []Step{
			{Request: []string{"Cost: 50", "Settle: 10"}, Status: 200, BodyContains: "tokens has 50 left"},
			{Request: []string{"Cost: 1", "Settle: 200"}, Status: 200, BodyContains: "tokens has 89 left"},
			{Request: []string{"Cost: 1"}, Status: 429, Headers: []string{`RateLimit: "calls";a=498;r=498;w=60;t=60, "tokens";a=0;r=0;w=60;t=60`}},
		},
	},
	{
		Name:       "a key over its limit is rejected at a cost of 0",
		Rules:      SingleRule(core.DailyQuota(10_000, time.UTC)),
		Middleware: []Middleware{{Rule("r", ByIP), Cost(FixedCost(0))}},
		Steps: []Step{
			{Repeat: 2, Request: []string{"Settle: 6000"}, Status: 200, Headers: []string{"Settle-Error: "}},
			{Status: 429, Headers: []string{"X-RateLimit-Remaining: 0", "Retry-After: 86400"}},
			{At: Day, Status: 200},
		},
	},
	{
		Name:       "a closed rule",
		Rules:      SingleRule(core.FixedWindow(0, time.Minute)),
		Middleware: []Middleware{{Rule("r", ByIP), WithAllHeaders}},
		Steps: []Step{
			{Status: 429, BodyContains: `"detail":"closed"`, Headers: []string{
				"X-RateLimit-Limit: 0", "X-RateLimit-Remaining: 0", "Retry-After: ", `RateLimit-Policy: "r";q=0;w=60`, `RateLimit: "r";a=0;r=0`}},
		},
	},
	{
		Name:       "Settle without rule names needs a Cost option",
		Rules:      SingleRule(core.FixedWindow(5, time.Minute)),
		Middleware: []Middleware{{Rule("r", ByIP)}},
		Steps: []Step{
			{Request: []string{"Settle: 3"}, Status: 200, Headers: []string{"Settle-Error: true"}},
		},
	},
	{
		Name:       "only failures count",
		Rules:      []core.Rule{{Name: "all", Limit: core.FixedWindow(100, time.Minute)}, {Name: "failed", Limit: core.SlidingLog(2, time.Minute)}},
		Middleware: []Middleware{{Rule("all", ByIP), Rule("failed", ByIP), RefundIfStatus(200, "failed"), Headers(middleware.IETFHeaders)}},
		Steps: []Step{
			{Repeat: 5, Status: 200},
			{Repeat: 2, Request: []string{"Status: 401"}, Status: 401},
			{Status: 429, Headers: []string{`RateLimit: "all";a=93;r=93;w=60;t=60, "failed";a=0;r=0;w=60;t=60`}},
		},
	},
	{
		Name:  "skipped requests are not counted",
		Rules: SingleRule(core.FixedWindow(1, time.Minute)),
		Middleware: []Middleware{{
			Rule("r", Global), TrustProxies("10.0.0.1"),
			Skip(IsPathB),
			SkipIPs("198.51.100.0/24"),
		}},
		Steps: []Step{
			{Repeat: 2, Request: []string{"/b"}, Status: 200, BodyContains: "not limited", Headers: []string{"X-RateLimit-Limit: "}},
			{Repeat: 2, Request: []string{"from 10.0.0.1:1", "X-Forwarded-For: 198.51.100.7"}, Status: 200},
			{Status: 200},
			{Request: []string{"X-Forwarded-For: 198.51.100.7"}, Status: 429},
		},
	},
	{
		Name:  "a custom rejection",
		Rules: SingleRule(core.FixedWindow(0, time.Minute)),
		Middleware: []Middleware{{Rule("r", ByIP), OnReject(func(w http.ResponseWriter, r *http.Request, d core.Decision) {
			if status := IntHeaderValue("Status")(r); status != 0 {
				w.WriteHeader(int(status))
			}
			if r.Header.Get("Omit-Body") == "" {
				fmt.Fprintf(w, "%s: limit %s", d.Key, w.Header().Get("X-RateLimit-Limit"))
			}
		})}},
		Steps: []Step{
			{Status: 429, BodyContains: "ip:192.0.2.1: limit 0"},
			{Request: []string{"Omit-Body: yes"}, Status: 429},
			{Request: []string{"Status: 200"}, Status: 200, Headers: []string{"Handled: "}},
		},
	},
	{
		Name:  "a custom error",
		Rules: SingleRule(core.FixedWindow(1, time.Minute)),
		Middleware: []Middleware{{Rule("r", ByIP), Cost(IntHeaderValue("Cost")), OnError(func(w http.ResponseWriter, _ *http.Request, err error) {
			fmt.Fprint(w, err)
		})}},
		Steps: []Step{
			{Request: []string{"Cost: -1"}, Status: 500, BodyContains: "is negative"},
		},
	},
	{
		Name:       "API keys with plans",
		Rules:      []core.Rule{{Name: "r", Limit: core.FixedWindow(2, time.Minute), Plans: map[string]core.Limit{"keyed": core.FixedWindow(4, time.Minute), "staff": core.Unlimited()}}},
		Middleware: []Middleware{{Rule("r", ByAPIKeyHeader), Plan(HeaderValue("Plan"))}},
		Steps: []Step{
			{Repeat: 2, Status: 200},
			{Status: 429},
			{Request: []string{"from 192.0.2.2:1"}, Status: 200},
			{Repeat: 2, Request: []string{"X-API-Key: k", "Plan: unknown"}, Status: 200},
			{Repeat: 2, Request: []string{"X-API-Key: k", "Plan: keyed"}, Status: 200, Headers: []string{"X-RateLimit-Limit: 4"}},
			{Request: []string{"X-API-Key: k", "Plan: keyed"}, Status: 429},
			{Request: []string{"X-API-Key: k", "Plan: staff"}, Status: 200, Headers: []string{"X-RateLimit-Limit: "}},
		},
	},
	{
		Name: "a plan for each rule",
		Rules: []core.Rule{
			{Name: "user", Limit: core.FixedWindow(1, time.Minute), Plans: map[string]core.Limit{"pro": core.FixedWindow(10, time.Minute)}},
			{Name: "org", Limit: core.FixedWindow(2, time.Minute), Plans: map[string]core.Limit{"pro": core.FixedWindow(20, time.Minute)}},
		},
		Middleware: []Middleware{{Rule("user", ByUserHeader), Rule("org", ByTenantHeader), Plan(HeaderValue("Org-Plan"), "org"), Plan(HeaderValue("Plan"))}},
		Steps: []Step{
			{Request: []string{"Plan: pro"}, Status: 200, Headers: []string{"Usage: user 1/10, org 1/2"}},
			{Request: []string{"User: a", "Org-Plan: pro"}, Status: 200, Headers: []string{"Usage: user 1/1, org 2/20"}},
		},
	},
	{
		Name:       "custom limits",
		Rules:      []core.Rule{{Name: "r", Limit: core.FixedWindow(1, time.Minute), Plans: map[string]core.Limit{"pro": core.FixedWindow(9, time.Minute)}}, {Name: "site", Limit: core.FixedWindow(50, time.Minute)}},
		Middleware: []Middleware{{Rule("r", ByUserHeader), Rule("site", Global), Plan(HeaderValue("Plan")), CustomLimit(GetContractLimit, "r")}},
		Steps: []Step{
			{Status: 200, Headers: []string{"Usage: r 1/1, site 1/50"}},
			{Repeat: 2, Request: []string{"Contract: small", "Plan: pro"}, Status: 200, Headers: []string{"X-RateLimit-Limit: 3"}},
			{Request: []string{"Contract: small", "Plan: pro"}, Status: 429},
			{Request: []string{"Plan: pro"}, Status: 200, Headers: []string{"Usage: r 4/9, site 4/50"}},
			{Request: []string{"Contract: closed"}, Status: 429, BodyContains: `"detail":"closed"`, Headers: []string{"X-RateLimit-Limit: 0", "Retry-After: "}},
			{Request: []string{"Contract: bucket"}, Status: 500},
			{Request: []string{"Contract: invalid"}, Status: 500},
		},
	},
	{
		Name: "a schedule",
		Rules: []core.Rule{{Name: "r", Limit: core.FixedWindow(5, Day), Schedule: []core.Range{
			{When: core.Between(Epoch.Add(time.Minute), Epoch.Add(2*time.Minute)), Limit: core.FixedWindow(2, Day)}}}},
		Middleware: []Middleware{{Rule("r", ByIP)}},
		Steps: []Step{
			{Status: 200},
			{At: time.Minute, Status: 200, Headers: []string{"X-RateLimit-Limit: 2"}},
			{Status: 429},
			{At: 2 * time.Minute, Repeat: 3, Status: 200},
			{Status: 429},
		},
	},
	{
		Name:       "a monthly quota",
		Rules:      SingleRule(core.MonthlyQuota(1, time.UTC)),
		Middleware: []Middleware{{Rule("r", ByIP)}},
		Steps: []Step{
			{At: 58 * Day, Status: 200},
			{Status: 429, Headers: []string{"Retry-After: 172800"}},
			{At: 60 * Day, Status: 200},
		},
	},
	{
		Name:       "a lockout",
		Rules:      []core.Rule{{Name: "r", Limit: core.FixedWindow(1, time.Second), Lockout: time.Minute}},
		Middleware: []Middleware{{Rule("r", ByIP)}},
		Steps: []Step{
			{Status: 200},
			{Status: 429, Headers: []string{"Retry-After: 60"}},
			{At: 59 * time.Second, Status: 429, BodyContains: "locked out"},
			{At: time.Minute, Status: 200},
		},
	},
	{
		Name:       "a single shadow rule",
		Rules:      []core.Rule{{Name: "r", Limit: core.FixedWindow(2, time.Minute), Shadow: true}},
		Middleware: []Middleware{{Rule("r", ByIP), Headers(middleware.AllHeaders)}},
		Steps: []Step{
			{Status: 200, Headers: []string{"Usage: r 1/2"}},
			{Repeat: 5, Status: 200, Headers: []string{"X-RateLimit-Limit: ", "RateLimit: ", "Retry-After: ", "Usage: r 2/2"}},
		},
	},
	{
		Name:       "a shadow rule with an enforced rule",
		Rules:      []core.Rule{{Name: "trial", Limit: core.FixedWindow(2, time.Minute), Shadow: true}, {Name: "r", Limit: core.FixedWindow(4, time.Minute)}},
		Middleware: []Middleware{{Rule("trial", ByIP), Rule("r", ByIP), Headers(middleware.AllHeaders)}},
		Steps: []Step{
			{Repeat: 4, Status: 200, Headers: []string{"X-RateLimit-Limit: 4", `RateLimit-Policy: "r";q=4;w=60`}},
			{Status: 429, BodyContains: `["r"]`},
		},
	},
	{
		Name:       "a leaky bucket delays requests",
		Rules:      SingleRule(core.LeakyBucket(2, time.Second, 1)),
		Middleware: []Middleware{{Rule("r", ByIP)}},
		Steps: []Step{
			{Status: 200},
			{Repeat: 3, Status: 200, Delay: 500 * time.Millisecond},
		},
	},
	{
		Name:       "a window delays requests for up to MaxWait",
		Rules:      SingleRule(core.FixedWindow(1, 3*time.Second)),
		Middleware: []Middleware{{Rule("r", ByIP), MaxWait(time.Second)}},
		Steps: []Step{
			{Status: 200},
			{Status: 429},
			{At: 2 * time.Second, Status: 200, Delay: time.Second},
		},
	},
}

package middleware_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
	"github.com/ratelimit/ratelimit/middleware"
)

func TestNew_PanicsOnInvalidOptions(t *testing.T) {
	valid := Rule("r", ByIP)
	tests := []struct {
		config   Middleware
		expected []string
	}{
		{Middleware{}, []string{"needs 1 to 32 Rule options"}},
		{Middleware{Rule("typo", ByIP), TrustProxies("10.0.0.0/33"), MaxWait(-1)}, []string{`unknown rule "typo"`, `"10.0.0.0/33" is neither`, "MaxWait(-1ns)"}},
		{Middleware{Rule("r", Key{})}, []string{"the key is not set"}},
		{Middleware{Rule("r", Combine(ByIP, Key{NetHTTP: middleware.ByUID(nil), Gin: ginlimit.ByUID(nil)}))}, []string{"ByUID: the function is nil"}},
		{Middleware{Rule("r", ByHeader("X Key"))}, []string{"not a header name"}},
		{Middleware{Rule("r", ByFunc("uid", HeaderValue("U")))}, []string{`the label "uid"`}},
		{Middleware{valid, ClientIPHeader("X-Real-IP")}, []string{"needs TrustProxies"}},
		{Middleware{valid, Cost(IntHeaderValue("N"), "other"), RefundIfStatus(500, "other")}, []string{`Cost: the middleware has no Rule("other")`, "RefundIf: the middleware"}},
		{Middleware{valid, Plan(HeaderValue("A")), Plan(HeaderValue("B"))}, []string{`2 Plan options apply to Rule("r")`}},
		{Middleware{valid, Plan(HeaderValue("A"), "r"), Plan(HeaderValue("B"), "r"), Plan(HeaderValue("C"), "other")}, []string{"2 Plan options", `Plan: the middleware has no Rule("other")`}},
		{Middleware{valid, Cost(IntHeaderValue("A")), Cost(IntHeaderValue("B")), CustomLimit(GetContractLimit), CustomLimit(GetContractLimit)}, []string{"2 Cost options", "2 CustomLimit options"}},
		{Middleware{valid, {NetHTTP: middleware.CustomLimit(nil), Gin: ginlimit.CustomLimit(nil)}}, []string{"CustomLimit: the function is nil"}},
		{Middleware{valid, {NetHTTP: middleware.OnReject(nil), Gin: ginlimit.OnReject(nil)}, {}}, []string{"OnReject: the function is nil", "an option is nil"}},
		{Middleware{valid, IPv6Prefix(0), Headers(9)}, []string{"IPv6Prefix(0)", "Headers(9)"}},
	}
	RunOnEachAdapter(t, func(t *testing.T, newApp AppFactory) {
		for _, test := range tests {
			message := capturePanic(func() { newApp(NewMemoryLimiter(t, SingleRule(core.Unlimited())...), DoNothing, test.config) })
			for _, expected := range test.expected {
				if !strings.Contains(message, expected) {
					t.Errorf("the panic %q lacks %q", message, expected)
				}
			}
		}
	})
	if message := capturePanic(func() { middleware.Limit(core.FixedWindow(1, 0), ByIP.NetHTTP) }); !strings.Contains(message, "the period") {
		t.Errorf("an invalid limit caused the panic %q, expected one about the period", message)
	}
}

func capturePanic(f func()) (message string) {
	defer func() { message = fmt.Sprint(recover()) }()
	f()
	return ""
}

package requestkey

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/stringarena"
)

// In these tests the callback argument is a string, which returnArg passes through.
type strategy = Strategy[string]

func returnArg(arg string) string { return arg }

func combine(strategies ...strategy) strategy { return Combine(strategies) }

func buildKey(s strategy, source Source[string]) string {
	if source.Request == nil {
		source.Request = &http.Request{RemoteAddr: "192.0.2.1:443"}
	}
	builder := Builder[string]{IPv6PrefixBits: 48, Logger: slog.Default}
	return builder.Build(&s, &source, new(stringarena.Arena))
}

func TestBuild_FormatsKeys(t *testing.T) {
	longID := strings.Repeat("x", 3*keyBufferBytes)
	for _, test := range []struct {
		strategy strategy
		source   Source[string]
		expected string
	}{
		{Global[string](), Source[string]{}, "global"},
		{ByIP[string](), Source[string]{}, "ip:192.0.2.1"},
		{ByIP[string](), Source[string]{ResolvedClient: netip.MustParseAddr("203.0.113.7")}, "ip:203.0.113.7"},
		{ByIP[string](), Source[string]{Request: &http.Request{RemoteAddr: "[2001:db8:1:2::3]:443"}}, "ip:2001:db8:1::/48"},
		{ByIP[string](), Source[string]{Request: &http.Request{RemoteAddr: "@"}}, "ip:unknown"},
		{ByUID(returnArg), Source[string]{CallbackArg: "7"}, "uid:7"},
		{ByUID(returnArg), Source[string]{}, "ip:192.0.2.1"},
		{ByHeader[string]("X-Api-Key"), Source[string]{}, "ip:192.0.2.1"},
		{ByFunc("org", returnArg), Source[string]{CallbackArg: "acme"}, "org:acme"},
		{ByAPI[string](), Source[string]{Router: &fixedRoute{"GET", "/a"}}, "api:GET /a"},
		{ByAPI[string](), Source[string]{Router: &fixedRoute{"", "/a"}}, "api:/a"},
		{ByAPI[string](), Source[string]{Router: &fixedRoute{"GET", ""}}, "api:unmatched"},
		{ByAPIFunc(returnArg), Source[string]{CallbackArg: "list", Router: &fixedRoute{"GET", "/a"}}, "api:list"},
		{ByAPIName[string]("list"), Source[string]{}, "api:list"},
		{combine(ByUID(returnArg), Global[string]()), Source[string]{CallbackArg: `a|b\`}, `[uid:a\|b\\|global]`},
		{combine(combine(ByUID(returnArg)), ByIP[string]()), Source[string]{CallbackArg: longID}, "[uid:" + longID + "|ip:192.0.2.1]"},
	} {
		if actual := buildKey(test.strategy, test.source); actual != test.expected {
			t.Errorf("key = %q, expected %q", actual, test.expected)
		}
	}
}

type fixedRoute struct{ method, pattern string }

func (r *fixedRoute) Route(string) (method, pattern string) { return r.method, r.pattern }

func TestCombine_EvaluatesPartsInOrder(t *testing.T) {
	route := &fixedRoute{pattern: "/a"}
	rewritePath := func(string) string {
		route.pattern = "/b"
		return "7"
	}
	const expected = "[uid:7|api:/b]"
	if actual := buildKey(combine(ByUID(rewritePath), ByAPI[string]()), Source[string]{Router: route}); actual != expected {
		t.Errorf("key = %q, expected %q", actual, expected)
	}
}

func TestStrategy_ReportsItsInputs(t *testing.T) {
	type traits struct{ isByIP, needsRoute, hasCallback bool }
	for name, test := range map[string]struct {
		strategy strategy
		expected traits
	}{
		"ByIP":          {ByIP[string](), traits{isByIP: true}},
		"ByHeader":      {ByHeader[string]("Host"), traits{}},
		"ByAPI":         {ByAPI[string](), traits{needsRoute: true}},
		"ByAPIFunc":     {ByAPIFunc(returnArg), traits{hasCallback: true}},
		"combined ByIP": {combine(ByIP[string]()), traits{}},
		"nested":        {combine(combine(ByAPI[string](), ByUID(returnArg)), Global[string]()), traits{needsRoute: true, hasCallback: true}},
	} {
		actual := traits{test.strategy.IsByIP(), test.strategy.NeedsRoute(), test.strategy.HasCallback()}
		if actual != test.expected {
			t.Errorf("%s: traits = %+v, expected %+v", name, actual, test.expected)
		}
	}
}

func TestValidate_RejectsInvalidArguments(t *testing.T) {
	for expected, invalid := range map[string]strategy{
		"the key is not set":             {},
		"ByUID: the function is nil":     ByUID[string](nil),
		"ByAPIName: the name is empty":   ByAPIName[string](""),
		`"X Key" is not a header name`:   ByHeader[string]("X Key"),
		`the label "ip"`:                 ByFunc("ip", returnArg),
		`the label "a:b"`:                ByFunc("a:b", returnArg),
		"Combine: there are no keys":     combine(),
		"ByAPIFunc: the function is nil": combine(Global[string](), ByAPIFunc[string](nil)),
	} {
		if err := invalid.Validate(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Validate() = %v, expected an error containing %q", err, expected)
		}
	}
}

func TestBuildHeaderKey_MatchesByHeader(t *testing.T) {
	for _, test := range []struct{ name, value, equivalentValue string }{
		{"x-api-key", "secret", "secret"},
		{"Authorization", "Bearer token", "bEARER \t token "},
		{"Host", "a.example", "A.Example.:8080"},
	} {
		r := &http.Request{Host: test.equivalentValue, Header: http.Header{}}
		r.Header.Set(test.name, test.equivalentValue)
		expected := buildKey(ByHeader[string](test.name), Source[string]{Request: r})
		if actual, ok := BuildHeaderKey(test.name, test.value); actual != expected || !ok {
			t.Errorf("BuildHeaderKey(%q, %q) = %q, %v, expected %q, true", test.name, test.value, actual, ok, expected)
		}
	}
	if _, ok := BuildHeaderKey("X Key", "secret"); ok {
		t.Error("BuildHeaderKey accepted a header name with a space")
	}
}

func TestClientAddr_WarnsOnceUnlessProxiesAreTrusted(t *testing.T) {
	source := Source[string]{Request: &http.Request{RemoteAddr: "10.0.0.1:1", Header: http.Header{"X-Forwarded-For": {"203.0.113.7"}}}}
	for trustsProxies, expected := range map[bool]int{false: 1, true: 0} {
		var log bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&log, nil))
		builder := Builder[string]{TrustsProxies: trustsProxies, Logger: func() *slog.Logger { return logger }}
		for range 3 {
			builder.ClientAddr(&source)
		}
		if actual := strings.Count(log.String(), "TrustProxies"); actual != expected {
			t.Errorf("TrustsProxies = %v: logged %d warnings, expected %d", trustsProxies, actual, expected)
		}
	}
}

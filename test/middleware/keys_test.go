package middleware_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
	"github.com/ratelimit/ratelimit/middleware"
)

// rejectWithKey writes a rejected request's key as the body. With a limit of 0, it
// reveals the key of every request.
var rejectWithKey = OnReject(func(w http.ResponseWriter, _ *http.Request, d core.Decision) { fmt.Fprint(w, d.Key) })

func hashHeaderValue(value string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(value))) }

func TestKeys_HaveDocumentedFormat(t *testing.T) {
	proxied := Middleware{Rule("r", ByIP), TrustProxies("10.0.0.0/8")}
	bearer := Middleware{Rule("r", ByHeader("Authorization"))}
	tests := []struct {
		config   Middleware
		request  []string
		expected string
	}{
		{Middleware{Rule("r", Global)}, nil, "global"},
		{Middleware{Rule("r", ByIP)}, []string{"X-Forwarded-For: 203.0.113.7"}, "ip:192.0.2.1"},
		{Middleware{Rule("r", ByIP)}, []string{"from [2001:db8::1]:443"}, "ip:2001:db8::/64"},
		{Middleware{Rule("r", ByIP), IPv6Prefix(128)}, []string{"from [2001:DB8:0::1]:443"}, "ip:2001:db8::1"},
		{proxied, []string{"X-Forwarded-For: 203.0.113.7"}, "ip:192.0.2.1"},
		{proxied, []string{"from 10.0.0.1:1", "X-Forwarded-For: 203.0.113.7:5001"}, "ip:203.0.113.7"},
		{proxied, []string{"from 10.0.0.1:1", "X-Forwarded-For: 198.51.100.9, 203.0.113.7, 10.0.0.2"}, "ip:203.0.113.7"},
		{proxied, []string{"from 10.0.0.1:1", "X-Forwarded-For: junk, 203.0.113.7", "X-Forwarded-For: 10.0.0.2"}, "ip:203.0.113.7"},
		{proxied, []string{"from 10.0.0.1:1", "X-Forwarded-For: 203.0.113.7,198.51.100.1"}, "ip:198.51.100.1"}, // a load balancer that appends its own address
		{append(Middleware{TrustProxies("198.51.100.1")}, proxied...), []string{"from 10.0.0.1:1", "X-Forwarded-For: 203.0.113.7,198.51.100.1"}, "ip:203.0.113.7"},
		{append(Middleware{ClientIPHeader("x-real-ip")}, proxied...), []string{"from 10.0.0.1:1", "X-Real-IP: 203.0.113.7", "X-Forwarded-For: 198.51.100.9"}, "ip:203.0.113.7"},
		{Middleware{Rule("r", ByIP), TrustProxies("unix"), ClientIPHeader("forwarded")}, []string{"from @", "Forwarded: for=203.0.113.7"}, "ip:203.0.113.7"},
		{Middleware{Rule("r", ByUserHeader)}, []string{"User: 1001"}, "uid:1001"},
		{Middleware{Rule("r", ByUserHeader)}, nil, "ip:192.0.2.1"},
		{Middleware{Rule("r", ByUserHeader)}, []string{"User: " + strings.Repeat("x", 5000)}, "uid:" + strings.Repeat("x", 5000)},
		{Middleware{Rule("r", ByAPI)}, []string{"/b"}, "api:GET /b"},
		{Middleware{Rule("r", ByAPI)}, []string{"/nowhere/1"}, "api:unmatched"},
		{Middleware{Rule("r", Key{NetHTTP: middleware.ByAPIName("getOrder"), Gin: ginlimit.ByAPIName("getOrder")})}, nil, "api:getOrder"},
		{Middleware{Rule("r", Key{NetHTTP: middleware.ByAPIFunc(HeaderValue("Op")), Gin: ginlimit.ByAPIFunc(AdaptToGin(HeaderValue("Op")))})}, []string{"Op: list"}, "api:list"},
		{Middleware{Rule("r", ByAPIKeyHeader)}, []string{"X-API-Key: abc"}, "header:x-api-key:ba7816bf8f01cfea414140de5dae2223"},
		{Middleware{Rule("r", ByAPIKeyHeader)}, nil, "ip:192.0.2.1"},
		{bearer, []string{"Authorization: Bearer t1"}, "header:authorization:" + hashHeaderValue("Bearer t1")},
		{bearer, []string{"Authorization: bearer t1"}, "header:authorization:" + hashHeaderValue("Bearer t1")},
		{bearer, []string{"Authorization: BEARER \t t1 "}, "header:authorization:" + hashHeaderValue("Bearer t1")},
		{bearer, []string{"Authorization: Bearer T1"}, "header:authorization:" + hashHeaderValue("Bearer T1")},
		{bearer, []string{"Authorization: rawToken"}, "header:authorization:" + hashHeaderValue("rawToken")},
		{bearer, []string{"Authorization:  "}, "ip:192.0.2.1"},
		{Middleware{Rule("r", ByHeader("Proxy-Authorization"))}, []string{"Proxy-Authorization: basic  eDp5"}, "header:proxy-authorization:" + hashHeaderValue("Basic eDp5")},
		{Middleware{Rule("r", ByHeader("host"))}, []string{"Host: a.example"}, "header:host:" + hashHeaderValue("a.example")},
		{Middleware{Rule("r", ByHeader("Host"))}, []string{"Host: A.Example.:81"}, "header:host:" + hashHeaderValue("a.example")},
		{Middleware{Rule("r", ByHeader("Host"))}, []string{"Host: [2001:db8::1]"}, "header:host:" + hashHeaderValue("[2001:db8::1]")},
		{Middleware{Rule("r", ByIP)}, []string{"from [2001:0:4136:e378:8000:63bf:34ff:8ef8]:1"}, "ip:203.0.113.7"},
		{Middleware{Rule("r", ByIP)}, []string{"from [2002:cb00:7107:5::1]:1"}, "ip:2002:cb00:7107::/48"},
		{Middleware{Rule("r", ByIP), TrustProxies("64:ff9b::/96")}, []string{"from [64:ff9b::10.0.0.1]:1", "X-Forwarded-For: 203.0.113.7"}, "ip:203.0.113.7"},
		{Middleware{Rule("r", ByIP), TrustProxies("64:ff9b::/96")}, []string{"X-Forwarded-For: 203.0.113.7"}, "ip:192.0.2.1"},
		{Middleware{Rule("r", ByTenantHeader)}, []string{"Tenant: acme"}, "tenant:acme"},
		{Middleware{Rule("r", Combine(Combine(ByUserHeader, ByAPI), Global))}, []string{"User: 1"}, "[uid:1|api:GET /a|global]"},
		{Middleware{Rule("r", Combine(ByUserHeader, ByTenantHeader))}, []string{"User: a|tenant:b", "Tenant: c"}, `[uid:a\|tenant:b|tenant:c]`},
		{Middleware{Rule("r", Combine(ByUserHeader, ByTenantHeader))}, []string{`User: a\`, "Tenant: b|tenant:c"}, `[uid:a\\|tenant:b\|tenant:c]`},
	}
	RunOnEachAdapter(t, func(t *testing.T, newApp AppFactory) {
		for _, test := range tests {
			app := newApp(NewMemoryLimiter(t, SingleRule(core.FixedWindow(0, time.Minute))...), DoNothing, append(Middleware{rejectWithKey}, test.config...))
			if actual := SendGet(t.Context(), app, test.request...).Body.String(); actual != test.expected {
				t.Errorf("%.80q has key %.80q, expected %.80q", test.request, actual, test.expected)
			}
		}
	})
}

func TestByAPI_CountsByPattern(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		app := newApp(store.NewLimiter(t, SingleRule(core.FixedWindow(1, time.Minute))...), DoNothing, Middleware{Rule("r", ByAPI)})
		for _, s := range []Step{
			{Request: []string{"/orders/1"}, Status: 200}, {Request: []string{"/orders/2"}, Status: 429}, {Request: []string{"/a"}, Status: 200},
			{Request: []string{"/x"}, Status: 404}, {Request: []string{"/y"}, Status: 429},
		} {
			if err := s.Run(t, app); err != nil {
				t.Errorf("%s: %v", s.Request, err)
			}
		}
	})
}

func TestByHeader_HidesValueFromStoreAndLog(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		var output bytes.Buffer
		limiter, err := core.New(core.Config{
			Store: store.NewStore(), Logger: slog.New(slog.NewTextHandler(&output, nil)),
			Rules: []core.Rule{{Name: "r", Limit: core.FixedWindow(1, time.Minute), Shadow: true}},
		})
		if err != nil {
			t.Fatal(err)
		}
		app := newApp(limiter, func(c HandlerContext) { fmt.Fprint(&output, c.Request.Context()) }, Middleware{Rule("r", ByAPIKeyHeader)})
		for range 2 {
			SendGet(t.Context(), app, "X-API-Key: hunter2")
		}
		if store.Client != nil {
			fmt.Fprint(&output, store.Client.Keys(t.Context(), "*").Val())
		}
		if text := output.String(); strings.Contains(text, "hunter2") || !strings.Contains(text, "header:x-api-key:") {
			t.Errorf("expected the hashed key and not the secret in: %s", text)
		}
	})
}

func TestByIP_WarnsOnceAboutUntrustedProxy(t *testing.T) {
	RunOnEachAdapter(t, func(t *testing.T, newApp AppFactory) {
		var log bytes.Buffer
		limiter, err := core.New(core.Config{Rules: SingleRule(core.FixedWindow(9, time.Minute)), Logger: slog.New(slog.NewTextHandler(&log, nil))})
		if err != nil {
			t.Fatal(err)
		}
		app := newApp(limiter, DoNothing, Middleware{Rule("r", ByIP)})
		SendGet(t.Context(), app, "X-Forwarded-For: 203.0.113.7")
		SendGet(t.Context(), app, "from 10.0.0.1:1")
		if log.Len() > 0 {
			t.Fatalf("logged a warning for direct clients: %s", &log)
		}
		for range 3 {
			SendGet(t.Context(), app, "from 10.0.0.1:1", "X-Forwarded-For: 203.0.113.7")
		}
		if warningCount := strings.Count(log.String(), "TrustProxies"); warningCount != 1 {
			t.Errorf("logged %d warnings, expected 1: %s", warningCount, &log)
		}
	})
}

package middleware_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/gate"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
	"github.com/ratelimit/ratelimit/middleware"
)

var (
	orgExportAndIPRules = []core.Rule{
		{Name: "org", Limit: core.MonthlyQuota(50, time.UTC)},
		{Name: "export", Limit: core.FixedWindow(2, time.Minute)},
		{Name: "ip", Limit: core.FixedWindow(100, time.Minute)},
	}
	callAndTokenRules = []core.Rule{{Name: "calls", Limit: core.FixedWindow(100, time.Minute)}, {Name: "tokens", Limit: core.FixedWindow(9000, time.Minute)}}

	rejectWithUsage = OnReject(func(w http.ResponseWriter, r *http.Request, _ core.Decision) {
		fmt.Fprint(w, FormatUsage(middleware.Decisions(r)))
	})
)

func TestNesting_RollsBackAndSettles(t *testing.T) {
	RunTestCases(t, []TestCase{
		{
			Name:       "a rejection rolls back all outer rules except ByIP",
			Rules:      orgExportAndIPRules,
			Middleware: []Middleware{{Rule("ip", ByIP), Rule("org", ByTenantHeader), Cost(FixedCost(3), "org"), WithAllHeaders}, {Rule("export", ByUserHeader), WithAllHeaders, rejectWithUsage}},
			Steps: []Step{
				{Repeat: 2, Status: 200},
				{Repeat: 57, Status: 429},
				{Status: 429, BodyContains: "ip 60/100, org 6/50, export 2/2", Headers: []string{"X-RateLimit-Limit: 2",
					`RateLimit: "ip";a=40;r=40;w=60;t=60, "org";a=44;r=44;w=2678400;t=2678400, "export";a=0;r=0;w=60;t=60`}},
				{At: time.Minute, Status: 200, Headers: []string{"Usage: ip 1/100, org 9/50, export 1/2"}},
			},
		},
		{
			Name:       "a ByIP rejection rolls back through three instances",
			Rules:      orgExportAndIPRules,
			Middleware: []Middleware{{Rule("org", Global)}, {Rule("ip", ByIP)}, {Rule("export", ByIP), Headers(middleware.NoHeaders)}},
			Steps: []Step{
				{Repeat: 2, Status: 200},
				{Repeat: 8, Status: 429, Headers: []string{"X-RateLimit-Limit: 50", "X-RateLimit-Remaining: 48"}},
				{Request: []string{"from 192.0.2.2:1"}, Status: 200, Headers: []string{"Usage: org 3/50, ip 1/100, export 1/2"}},
			},
		},
		{
			Name:       "an error also rolls back",
			Rules:      orgExportAndIPRules,
			Middleware: []Middleware{{Rule("org", Global), WithAllHeaders}, {Rule("export", Global), Cost(IntHeaderValue("Cost"))}},
			Steps: []Step{
				{Repeat: 3, Request: []string{"Cost: -1"}, Status: 500, Headers: []string{"X-RateLimit-Remaining: 50", "X-RateLimit-Reset: 946684800", "Retry-After: "}},
				{Request: []string{"Cost: 1"}, Status: 200, Headers: []string{"Usage: org 1/50, export 1/2"}},
			},
		},
		{
			Name:       "a charge is refunded only once",
			Rules:      orgExportAndIPRules,
			Middleware: []Middleware{{Rule("org", Global), RefundIfStatus(429)}, {Rule("export", Global)}},
			Steps: []Step{
				{Repeat: 2, Status: 200},
				{Repeat: 3, Status: 429},
				{At: time.Minute, Status: 200, Headers: []string{"Usage: org 3/50, export 1/2"}},
			},
		},
		{
			Name:       "Settle corrects the innermost cost, or the rules that it names",
			Rules:      callAndTokenRules,
			Middleware: []Middleware{{Rule("calls", ByIP), Cost(FixedCost(5))}, {Rule("tokens", ByIP), Cost(FixedCost(1000)), Skip(IsPathB)}},
			Steps: []Step{
				{Request: []string{"Settle: 1234"}, Status: 200, Headers: []string{"Settle-Error: "}},
				{Request: []string{"Settle: 2", "Rule: calls"}, Status: 200, Headers: []string{"Usage: calls 10/100, tokens 2234/9000"}},
				{Request: []string{"Settle: 1", "Rule: calls", "Rule: tokens"}, Status: 200, Headers: []string{"Usage: calls 12/100, tokens 3234/9000"}},
				{Request: []string{"/b", "Settle: 1234"}, Status: 200, Headers: []string{"Usage: calls 13/100", "Settle-Error: true"}},
				{Request: []string{"Settle: 1", "Rule: typo"}, Status: 200, Headers: []string{"Usage: calls 18/100, tokens 3235/9000", "Settle-Error: true"}},
			},
		},
		{
			Name:       "Settle skips an instance without Cost, unless its rule is named",
			Rules:      callAndTokenRules,
			Middleware: []Middleware{{Rule("tokens", Global), Cost(FixedCost(1000))}, {Rule("calls", ByIP)}},
			Steps: []Step{
				{Request: []string{"Settle: 7"}, Status: 200},
				{Request: []string{"Settle: 9", "Rule: calls"}, Status: 200, Headers: []string{"Usage: tokens 1007/9000, calls 2/100", "Settle-Error: "}},
				{Status: 200, Headers: []string{"Usage: tokens 2007/9000, calls 11/100"}},
			},
		},
	})
}

func TestNesting_InnerInheritsClientAddress(t *testing.T) {
	proxied := []string{"from 10.0.0.1:1", "X-Forwarded-For: 203.0.113.7", "X-Real-IP: 203.0.113.8"}
	unlimitedRule := Rule("open", Global)
	tests := []struct {
		outer, inner Middleware
		expected     string
	}{
		{Middleware{unlimitedRule, TrustProxies("10.0.0.0/8")}, nil, "ip:203.0.113.7"},
		{Middleware{unlimitedRule, TrustProxies("10.0.0.0/8"), ClientIPHeader("X-Real-IP")}, nil, "ip:203.0.113.8"},
		{Middleware{unlimitedRule, TrustProxies("10.0.0.0/8"), Skip(func(*http.Request) bool { return true })}, nil, "ip:203.0.113.7"},
		{Middleware{unlimitedRule, TrustProxies("10.0.0.0/8")}, Middleware{TrustProxies("192.0.2.9")}, "ip:10.0.0.1"},
		{Middleware{unlimitedRule}, nil, "ip:10.0.0.1"},
	}
	RunOnEachAdapter(t, func(t *testing.T, newApp AppFactory) {
		for i, test := range tests {
			limiter := NewMemoryLimiter(t, core.Rule{Name: "open", Limit: core.Unlimited()}, core.Rule{Name: "r", Limit: core.FixedWindow(0, time.Minute)})
			app := newApp(limiter, DoNothing, test.outer, Middleware{unlimitedRule}, append(Middleware{Rule("r", ByIP), rejectWithKey}, test.inner...))
			if actual := SendGet(t.Context(), app, proxied...).Body.String(); actual != test.expected {
				t.Errorf("case %d: the key is %q, expected %q", i, actual, test.expected)
			}
		}
	})
}

func TestNesting_MatchesRequestThroughOtherMiddleware(t *testing.T) {
	wrappersByName := map[string][]Wrapper{
		"nothing": nil, "StripPrefix": {stripPrefix}, "WithContext": {addContextValue}, "Clone": {cloneRequest}, "a rewrite": {rewriteRequest},
		"a wrapped writer": {hideWriter}, "TimeoutHandler": {addTimeoutHandler}, "a buffer": {bufferResponse},
		"several": {cloneRequest, stripPrefix, addTimeoutHandler, hideWriter, addContextValue},
	}
	RunOnEachAdapterPair(t, func(t *testing.T, outer, inner WrapperFactory) {
		storetest.RunOnEachStore(t, func(t *testing.T, store storetest.Backend) {
			orgLimiter := store.NewLimiter(t, orgExportAndIPRules[0])
			exportLimiter := store.NewLimiter(t, orgExportAndIPRules[1])
			for name, wrappers := range wrappersByName {
				app := applyWrappers(inner(exportLimiter, Middleware{Rule("export", ByTenantHeader), Headers(middleware.NoHeaders)})(NewHandler(HandleByHeaders)), wrappers...)
				app = outer(orgLimiter, Middleware{Rule("org", ByTenantHeader)})(app)
				for _, status := range []int{200, 200, 429, 429} {
					s := Step{Request: []string{"/v1/export", "Tenant: " + name}, Status: status}
					if status == 429 {
						s.Headers = []string{"X-RateLimit-Remaining: 48"}
					}
					if err := s.Run(t, app); err != nil {
						t.Errorf("%s: %v", name, err)
					}
				}
				if usage := GetUsage(t, orgLimiter, "org", "tenant:"+name); usage != 2 {
					t.Errorf("%s: usage = %d, expected 2", name, usage)
				}
			}
		})
	})
}

func TestSubRequest_RejectionKeepsBatchCharge(t *testing.T) {
	setItemPath := func(r *http.Request) *http.Request {
		target := *r.URL
		target.Path = "/item"
		r.URL = &target
		return r
	}
	subRequests := map[string]func(*http.Request) *http.Request{
		"new": func(r *http.Request) *http.Request {
			itemRequest, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, "/item", nil)
			itemRequest.Header = r.Header
			return itemRequest
		},
		"clone":                   func(r *http.Request) *http.Request { return setItemPath(r.Clone(r.Context())) },
		"copy":                    func(r *http.Request) *http.Request { return setItemPath(r.WithContext(r.Context())) },
		"clone with the same URL": func(r *http.Request) *http.Request { return r.Clone(r.Context()) },
	}
	RunOnEachAdapterPair(t, func(t *testing.T, outer, inner WrapperFactory) {
		storetest.RunOnEachStore(t, func(t *testing.T, store storetest.Backend) {
			limiter := store.NewLimiter(t, orgExportAndIPRules...)
			itemHandler := outer(limiter, Middleware{Rule("ip", ByTenantHeader)})(inner(limiter, Middleware{Rule("export", ByTenantHeader)})(NewHandler(DoNothing)))
			for name, newSubRequest := range subRequests {
				batchHandler := outer(limiter, Middleware{Rule("org", ByTenantHeader)})(NewHandler(func(c HandlerContext) {
					var group sync.WaitGroup
					for range IntHeaderValue("Items")(c.Request) {
						group.Go(func() { itemHandler.ServeHTTP(httptest.NewRecorder(), newSubRequest(c.Request)) })
					}
					group.Wait()
				}))
				for _, size := range []string{"3", "1", "4"} { // every item of the last two batches is rejected
					SendGet(t.Context(), batchHandler, "Tenant: "+name, "Items: "+size)
				}
				key := "tenant:" + name
				batchCount := GetUsage(t, limiter, "org", key)
				itemCount := GetUsage(t, limiter, "ip", key)
				if batchCount != 3 || itemCount != 2 {
					t.Errorf("%s: %d batches and %d items are charged, expected 3 and 2", name, batchCount, itemCount)
				}
			}
		})
	})
}

func TestSubRequest_HasOwnDecisionsAndParentClient(t *testing.T) {
	RunOnEachAdapterPair(t, func(t *testing.T, outer, inner WrapperFactory) {
		limiter := NewMemoryLimiter(t, orgExportAndIPRules...)
		itemHandler := inner(limiter, Middleware{Rule("export", ByIP)})(NewHandler(func(c HandlerContext) {
			d, _ := c.Decision()
			fmt.Fprint(c, FormatUsage(c.Decisions()), " ", d.Key, " ", c.Settle(9) != nil)
		}))
		batchHandler := outer(limiter, Middleware{Rule("org", Global), Cost(FixedCost(1)), TrustProxies("10.0.0.1")})(NewHandler(func(c HandlerContext) {
			itemRequest, _ := http.NewRequestWithContext(c.Request.Context(), http.MethodGet, "/item", nil)
			itemHandler.ServeHTTP(c, itemRequest)
		}))
		actual := SendGet(t.Context(), batchHandler, "from 10.0.0.1:1", "X-Forwarded-For: 203.0.113.7").Body.String()
		if expected := "export 1/2 ip:203.0.113.7 true"; actual != expected {
			t.Errorf("body = %q, expected %q", actual, expected)
		}
	})
}

func TestNesting_RejectedRetryKeepsOuterCharge(t *testing.T) {
	RunOnEachAdapterPair(t, func(t *testing.T, outer, inner WrapperFactory) {
		limiter := NewMemoryLimiter(t, orgExportAndIPRules...)
		innerHandler := inner(limiter, Middleware{Rule("export", Global)})(NewHandler(DoNothing))
		SendGet(t.Context(), outer(limiter, Middleware{Rule("org", Global)})(NewHandler(func(c HandlerContext) {
			for range 3 {
				innerHandler.ServeHTTP(c, c.Request)
			}
		})))
		if usage := GetUsage(t, limiter, "org", "global"); usage != 1 {
			t.Errorf("usage = %d, expected 1", usage)
		}
	})
}

func TestNesting_CanceledInnerWaitRollsBack(t *testing.T) {
	RunOnEachAdapterPair(t, func(t *testing.T, outer, inner WrapperFactory) {
		storetest.RunOnEachStore(t, func(t *testing.T, store storetest.Backend) {
			limiter := store.NewLimiter(t, orgExportAndIPRules[0], core.Rule{Name: "paced", Limit: core.LeakyBucket(1, time.Minute, 5)})
			pacedHandler := inner(limiter, Middleware{Rule("paced", Global)})(NewHandler(DoNothing))
			wrapOuter := outer(limiter, Middleware{Rule("org", Global)})
			SendGet(t.Context(), wrapOuter(pacedHandler))
			for _, app := range []http.Handler{wrapOuter(pacedHandler), wrapOuter(addTimeoutHandler(pacedHandler))} {
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(time.Second, cancel)
				status := SendGet(ctx, app).Code
				time.Sleep(time.Second)
				synctest.Wait()
				if usage := GetUsage(t, limiter, "org", "global"); status != 503 || usage != 1 {
					t.Errorf("status = %d and usage = %d, expected 503 and 1", status, usage)
				}
			}
		})
	})
}

func TestRollBackCharges_RefundsEveryRule(t *testing.T) {
	RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
		limiter := store.NewLimiter(t, orgExportAndIPRules...)
		app := newApp(limiter, func(c HandlerContext) {
			itemRequest := httptest.NewRequestWithContext(c.Request.Context(), http.MethodGet, "/item", nil)
			gate.RollBackCharges(itemRequest.Context(), httptest.NewRecorder(), itemRequest)
			if !IsPathB(c.Request) {
				gate.RollBackCharges(c.Request.Context(), c, c.Request)
			}
			d, _ := c.Decision()
			fmt.Fprint(c, FormatUsage(c.Decisions()), ": ", d.Remaining)
		}, Middleware{Rule("export", ByIP)}, Middleware{Rule("ip", ByIP), Rule("org", Global)})
		for _, s := range []Step{
			{Status: 200, BodyContains: "export 0/2, ip 0/100, org 0/50: 2", Headers: []string{"X-RateLimit-Remaining: 2"}},
			{Request: []string{"/b"}, Status: 200, BodyContains: "export 1/2, ip 1/100, org 1/50: 1"},
			{Status: 200, BodyContains: "export 1/2, ip 1/100, org 1/50: 1", Headers: []string{"X-RateLimit-Remaining: 1"}},
		} {
			if err := s.Run(t, app); err != nil {
				t.Error(err)
			}
		}
	})
}

func TestSettle_AfterHandlerAffectsOnlyOwnCharge(t *testing.T) {
	RunOnEachAdapter(t, func(t *testing.T, newApp AppFactory) {
		limiter := NewMemoryLimiter(t, callAndTokenRules...)
		var firstRequest *http.Request
		app := newApp(limiter, func(c HandlerContext) {
			if firstRequest == nil {
				firstRequest = c.Request
				return
			}
			errWithoutCost := middleware.Settle(firstRequest, 50, "calls")
			errWithCost := middleware.Settle(firstRequest, 7)
			if errWithoutCost == nil || errWithCost != nil {
				t.Errorf("Settle returned %v without Cost and %v with Cost, expected an error and nil", errWithoutCost, errWithCost)
			}
		}, Middleware{Rule("tokens", ByUserHeader), Cost(FixedCost(1000))}, Middleware{Rule("calls", ByUserHeader)})
		SendGet(t.Context(), app, "User: a")
		SendGet(t.Context(), app, "User: b")
		actual := []int64{GetUsage(t, limiter, "calls", "uid:a"), GetUsage(t, limiter, "tokens", "uid:a"), GetUsage(t, limiter, "calls", "uid:b"), GetUsage(t, limiter, "tokens", "uid:b")}
		if expected := []int64{1, 7, 1, 1000}; !slices.Equal(actual, expected) {
			t.Errorf("the counts are %v, expected %v", actual, expected)
		}
	})
}

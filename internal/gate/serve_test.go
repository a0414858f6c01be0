package gate

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/requestkey"
)

type testConfig = Config[*http.Request]

// A fakeAdapter runs itself as the next handler, which receives only the context.
type fakeAdapter func(context.Context)

func (fakeAdapter) Request(r *http.Request) *http.Request { return r }

func (fakeAdapter) Route(r *http.Request) (method, pattern string) { return r.Method, r.URL.Path }

func (a fakeAdapter) CallNext(_ http.ResponseWriter, r, _ *http.Request, _ bool) (status int, statusExplicit bool) {
	a(r.Context())
	return http.StatusOK, true
}

func (fakeAdapter) Abort(w http.ResponseWriter, r, _ *http.Request, _ int, respond func(http.ResponseWriter, *http.Request)) {
	respond(w, r)
}

func newTestGate(limiter *core.Limiter, configure func(*testConfig)) *Gate[*http.Request] {
	return New(limiter, []func(*testConfig){configure})
}

func addGlobalRule(config *testConfig) {
	config.Rule(DefaultRuleName, requestkey.Global[*http.Request]())
}

// serveRequest sends GET /a through g, and returns the response's status.
func serveRequest(g *Gate[*http.Request], handle fakeAdapter) int {
	w := httptest.NewRecorder()
	r := httptest.NewRequest(http.MethodGet, "/a", nil)
	g.Serve(handle, w, r, r)
	return w.Code
}

func TestServe_ReturnsResultForEachBinding(t *testing.T) {
	for bindingCount := 1; bindingCount <= inlineRuleCount+1; bindingCount++ {
		var actual, expected []string
		g := newTestGate(NewSingleRuleLimiter(core.FixedWindow(9, time.Hour)), func(config *testConfig) {
			for i := range bindingCount {
				config.Rule(DefaultRuleName, requestkey.ByAPIName[*http.Request](strconv.Itoa(i)))
				expected = append(expected, "api:"+strconv.Itoa(i))
			}
		})
		serveRequest(g, func(ctx context.Context) {
			for _, decision := range Decisions(ctx) {
				actual = append(actual, decision.Key)
			}
		})
		if !slices.Equal(actual, expected) {
			t.Errorf("keys = %q, expected %q", actual, expected)
		}
	}
}

func TestServe_ReportsShadowResultRightAfterReload(t *testing.T) {
	limit := core.FixedWindow(9, time.Hour)
	limiter := NewSingleRuleLimiter(limit)
	g := newTestGate(limiter, addGlobalRule)
	for _, isShadow := range []bool{false, true, false} {
		if err := limiter.SetRules([]core.Rule{{Name: DefaultRuleName, Limit: limit, Shadow: isShadow}}); err != nil {
			t.Fatal(err)
		}
		var decisions []core.Decision
		serveRequest(g, func(ctx context.Context) { decisions = Decisions(ctx) })
		if len(decisions) != 1 || decisions[0].Shadow != isShadow || decisions[0].Limit != 9 {
			t.Errorf("decisions = %+v, expected one with Shadow = %v and Limit = 9", decisions, isShadow)
		}
	}
}

func TestServe_ReleasesConcurrencySlotAfterHandler(t *testing.T) {
	g := newTestGate(NewSingleRuleLimiter(core.InFlight(1)), addGlobalRule)
	doNothing := func(context.Context) {}
	var statusDuringHandler int
	serveRequest(g, func(context.Context) { statusDuringHandler = serveRequest(g, doNothing) })
	statusAfterHandler := serveRequest(g, doNothing)
	if statusDuringHandler != http.StatusTooManyRequests || statusAfterHandler != http.StatusOK {
		t.Errorf("status = %d during the handler and %d afterwards, expected 429 and 200", statusDuringHandler, statusAfterHandler)
	}
}

func TestAssignBindings_PrefersOptionThatNamesRule(t *testing.T) {
	var config testConfig
	for _, rule := range []string{"a", "b", "c", "b"} {
		config.Rule(rule, requestkey.Global[*http.Request]())
	}
	getCost := func(*http.Request) int64 { return 1 }
	config.Cost(getCost, nil)
	config.Cost(getCost, []string{"b"})
	config.resolveOptions()
	if err := config.errs.Err(); err != nil {
		t.Fatal(err)
	}
	for i, expected := range [][]int{{0, 2}, {1, 3}} {
		if actual := config.costOptions[i].bindingIndexes; !slices.Equal(actual, expected) {
			t.Errorf("option %d has the bindings %v, expected %v", i, actual, expected)
		}
	}
}

package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	"github.com/ratelimit/ratelimit/middleware"
	"github.com/ratelimit/ratelimit/promlimit"
)

var featureTables = []table{
	{"features-memory", "each feature through both adapters, in memory", benchmarkFeaturesInMemory},
	{"features-redis", "each feature through both adapters, on Redis with 256 callers", benchmarkFeaturesOnRedis},
}

// A feature is a variation of the baseline middleware, which has one rule keyed by IP address.
type feature struct {
	name           string
	rule           core.Rule
	stdOption      middleware.Option // an additional option for net/http
	ginOption      ginlimit.Option   // the same option for gin
	outerRules     []string          // global rules, each in its own outer middleware instance
	expectedStatus int               // 0 means 204
	prepare        func(*core.Limiter)
}

func matchAnyStatus(int) bool { return true }

var (
	rejectAllRule = core.Rule{Limit: core.FixedWindow(0, time.Hour)}
	customWindow  = core.FixedWindow(2*highLimit, time.Hour)
)

var features = []feature{
	{name: "none"},
	{name: "rejection", rule: rejectAllRule, expectedStatus: http.StatusTooManyRequests},
	{name: "IETF headers", stdOption: middleware.Headers(middleware.IETFHeaders), ginOption: ginlimit.Headers(ginlimit.IETFHeaders)},
	{name: "a second rule", stdOption: middleware.Rule("api", middleware.Global()), ginOption: ginlimit.Rule("api", ginlimit.Global())},
	{name: "nested: two instances", outerRules: []string{"site"}},
	{name: "nested: three instances", outerRules: []string{"site", "group"}},
	{name: "nested: the inner of two rejects", outerRules: []string{"site"}, rule: rejectAllRule, expectedStatus: http.StatusTooManyRequests},
	{name: "plan", rule: core.Rule{Plans: map[string]core.Limit{"pro": highLimitWindow}},
		stdOption: middleware.Plan(func(*http.Request) string { return "pro" }), ginOption: ginlimit.Plan(func(*gin.Context) string { return "pro" })},
	{name: "custom limit", stdOption: middleware.CustomLimit(func(*http.Request) core.Limit { return customWindow }),
		ginOption: ginlimit.CustomLimit(func(*gin.Context) core.Limit { return customWindow })},
	{name: "schedule", rule: core.Rule{Schedule: []core.Range{{When: core.EveryDay("09:00", "17:00", time.UTC), Limit: highLimitWindow}}}},
	{name: "quota", rule: core.Rule{Limit: core.MonthlyQuota(highLimit, time.UTC)}},
	{name: "queue", rule: core.Rule{Limit: highLimitBucket}, stdOption: middleware.MaxWait(time.Second), ginOption: ginlimit.MaxWait(time.Second)},
	{name: "leaky bucket", rule: core.Rule{Limit: core.LeakyBucket(1_000_000, time.Second, 1000)}},
	{name: "cost", stdOption: middleware.Cost(func(*http.Request) int64 { return 3 }), ginOption: ginlimit.Cost(func(*gin.Context) int64 { return 3 })},
	{name: "refund", stdOption: middleware.RefundIf(matchAnyStatus), ginOption: ginlimit.RefundIf(matchAnyStatus)},
	{name: "lockout", rule: core.Rule{Lockout: time.Minute}},
	{name: "1,000 other keys blocked", prepare: func(lim *core.Limiter) {
		for _, key := range generateUserKeys(1000) {
			panicOnError(lim.Block(context.Background(), "api", key, time.Hour))
		}
	}},
	{name: "in-flight", rule: core.Rule{Limit: core.InFlight(1000)}},
	{name: "shadow", rule: core.Rule{Shadow: true}},
	{name: "metrics", prepare: func(lim *core.Limiter) { promlimit.New(lim) }},
}

// newHandlers returns a limiter on store, and a net/http handler and a gin handler that use the
// feature.
func (f feature) newHandlers(store core.Store) (*core.Limiter, [2]http.Handler) {
	f.rule.Name = "api"
	f.rule.Limit = cmp.Or(f.rule.Limit, highLimitWindow)
	rules := []core.Rule{f.rule}
	for _, name := range f.outerRules {
		rules = append(rules, core.Rule{Name: name, Limit: highLimitWindow})
	}
	lim := newLimiter(store, rules...)
	if f.prepare != nil {
		f.prepare(lim)
	}
	stdOptions := []middleware.Option{middleware.Rule("api", middleware.ByIP())}
	ginOptions := []ginlimit.Option{ginlimit.Rule("api", ginlimit.ByIP())}
	if f.stdOption != nil {
		stdOptions = append(stdOptions, f.stdOption)
		ginOptions = append(ginOptions, f.ginOption)
	}
	stdHandler := middleware.New(lim, stdOptions...)(noContent)
	ginMiddlewares := []gin.HandlerFunc{ginlimit.New(lim, ginOptions...)}
	for _, name := range f.outerRules {
		stdHandler = middleware.New(lim, middleware.Rule(name, middleware.Global()))(stdHandler)
		ginMiddlewares = slices.Insert(ginMiddlewares, 0, ginlimit.New(lim, ginlimit.Rule(name, ginlimit.Global())))
	}
	return lim, [2]http.Handler{stdHandler, newGinHandler(ginMiddlewares...)}
}

func benchmarkFeaturesInMemory() {
	var implementations []implementation
	for _, f := range features {
		implementations = append(implementations, implementation{"ours, " + f.name, func() []float64 {
			_, handlers := f.newHandlers(nil)
			expectedStatus := cmp.Or(f.expectedStatus, http.StatusNoContent)
			return append(measureRequests(handlers[0], expectedStatus), measureRequests(handlers[1], expectedStatus)...)
		}})
	}
	runComparisonAtMost(3, []column{{title: "net/http ns"}, perCallColumns[1], {title: "gin ns"}, perCallColumns[1]}, implementations...)
}

func benchmarkFeaturesOnRedis() {
	backend := startRedis()
	addresses := generateAddresses(10_000)
	defer backend.close()
	var implementations []implementation
	for _, f := range features {
		implementations = append(implementations, implementation{"ours, " + f.name, func() (values []float64) {
			client := backend.flushAndConnect()
			defer client.Close()
			lim, handlers := f.newHandlers(core.NewRedisStore(client))
			var failed atomic.Bool
			lim.Observe(core.Observer{StoreCall: func(_ int, _ time.Duration, err error) { failed.CompareAndSwap(false, err != nil) }})
			clients := sync.Pool{New: func() any { return newHandlerClient(context.Background()) }}
			for _, handler := range handlers {
				result := runClosedLoop(256, addresses, *runDuration, func(_ context.Context, address string) (bool, error) {
					c := clients.Get().(*handlerClient)
					defer clients.Put(c)
					if c.sendRequest(handler, address) != cmp.Or(f.expectedStatus, http.StatusNoContent) || failed.Load() {
						return false, errors.New(f.name + ": a response had an unexpected status, or a Redis call failed")
					}
					return true, nil
				})
				values = append(values, result.decisionsPerSecond())
			}
			return values
		}})
	}
	runComparisonAtMost(3, []column{{title: "net/http requests/s"}, {title: "gin requests/s"}}, implementations...)
}

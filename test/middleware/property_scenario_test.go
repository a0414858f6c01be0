package middleware_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/core"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
)

// A scenario is an application and the requests to send to it. Every request passes
// through the middleware in Group, and then through that of one of the Routes.
type scenario struct {
	Group    []middlewareSpec
	Routes   [2][]middlewareSpec
	Requests []requestSpec
	HTTP2    bool
}

type middlewareSpec struct {
	Adapter      string
	Bindings     []bindingSpec
	MaxWait      time.Duration
	RefundIf     int    // the status to refund, or 0
	BodyReader   string // a key of bodyReaders, which the Skip callback runs
	InnerWrapper string // a key of innerWrappers, which runs after this instance
}

// A bindingSpec describes a Rule option. No two bindings share a rule.
type bindingSpec struct {
	Rule    string
	Kind    string
	Count   int64
	Key     string
	HasCost bool
}

// A requestSpec describes one request, and what its handler does.
type requestSpec struct {
	SendAt, HandlerDuration, DisconnectAfter time.Duration // a DisconnectAfter of 0 means never
	Route, User, IP                          int
	Cost, SettledCost                        int64 // a negative SettledCost means no call to Settle
	Status                                   int
	Body                                     requestBody
}

// period is long enough for no key to expire on a real server, whose clock is not fake.
const period = 20 * time.Second

var (
	// No usage under these limits expires during a scenario, so it is the sum of the charges.
	longTermKinds = map[string]func(int64) core.Limit{
		"yearly window":         func(n int64) core.Limit { return core.FixedWindow(n, 365*Day) },
		"yearly sliding window": func(n int64) core.Limit { return core.SlidingWindow(n, 365*Day) },
		"yearly log":            func(n int64) core.Limit { return core.SlidingLog(n, 365*Day) },
		"quota":                 func(n int64) core.Limit { return core.MonthlyQuota(n, time.UTC) },
	}
	shortTermKinds = map[string]func(int64) core.Limit{
		"log":            func(n int64) core.Limit { return core.SlidingLog(n, period) },
		"sliding window": func(n int64) core.Limit { return core.SlidingWindow(n, period) },
		"token":          func(n int64) core.Limit { return core.TokenBucket(1, period, n) },
		"leaky":          func(n int64) core.Limit { return core.LeakyBucket(1, period, n) },
		"in-flight":      core.InFlight,
	}
	keysByName    = map[string]Key{"global": Global, "ip": ByIP, "user": ByUserHeader}
	bodyReaders   = map[string]func(*http.Request){"nothing": func(*http.Request) {}, "form": readForm, "all": readAndRestore, "start": peekAndRestore}
	innerWrappers = map[string]Wrapper{
		"nothing": func(next http.Handler) http.Handler { return next }, "WithContext": addContextValue, "Clone": cloneRequest,
		"wrapped writer": hideWriter, "TimeoutHandler": addTimeoutHandler, "MaxBytesHandler": limitBodySize,
	}
)

func (binding bindingSpec) buildLimit() core.Limit {
	if limit, ok := longTermKinds[binding.Kind]; ok {
		return limit(binding.Count)
	}
	return shortTermKinds[binding.Kind](binding.Count)
}

func drawChoice[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "") }

func drawName[T any](t *rapid.T, choices map[string]T) string {
	return drawChoice(t, slices.Sorted(maps.Keys(choices))...)
}

var scenarioGenerator = rapid.Custom(func(t *rapid.T) scenario {
	s := scenario{Group: drawMiddleware(t, "group", 1), HTTP2: drawChoice(t, false, false, true)}
	s.Routes = [2][]middlewareSpec{drawMiddleware(t, "a", 1), drawMiddleware(t, "b", 0)}
	s.Requests = rapid.SliceOfN(requestGenerator, 6, 30).Draw(t, "")
	for i := range s.Requests {
		// No two events are simultaneous, so a disconnect never races with a store call.
		request := &s.Requests[i]
		request.SendAt += time.Duration(i) * time.Millisecond
		if request.DisconnectAfter > 0 {
			request.DisconnectAfter += 333 * time.Microsecond
		}
	}
	return s
})

func drawMiddleware(t *rapid.T, name string, minCount int) []middlewareSpec {
	specs := make([]middlewareSpec, rapid.IntRange(minCount, 2).Draw(t, ""))
	for i := range specs {
		spec := &specs[i]
		spec.Adapter = drawName(t, WrapperFactories)
		spec.BodyReader = drawName(t, bodyReaders)
		spec.InnerWrapper = drawName(t, innerWrappers)
		spec.MaxWait = drawChoice(t, 0, period/2, 3*period)
		spec.RefundIf = drawChoice(t, 0, 0, 200, 502)
		for j := range drawChoice(t, 1, 1, 2, 3) {
			binding := bindingSpec{Rule: fmt.Sprint(name, i, ".", j), Key: drawName(t, keysByName), HasCost: drawChoice(t, false, false, true)}
			if drawChoice(t, false, true) {
				binding.Kind = drawName(t, shortTermKinds)
				binding.Count = drawChoice[int64](t, 4, 8, 2, 1)
			} else {
				binding.Kind = drawName(t, longTermKinds)
				binding.Count = drawChoice[int64](t, 100, 12, 5, 2)
			}
			spec.Bindings = append(spec.Bindings, binding)
		}
	}
	return specs
}

var requestGenerator = rapid.Custom(func(t *rapid.T) requestSpec {
	return requestSpec{
		SendAt: time.Duration(rapid.IntRange(0, 8).Draw(t, "")) * period / 4, HandlerDuration: drawChoice(t, 0, time.Second, period),
		DisconnectAfter: drawChoice(t, 0, 0, time.Second/2, period/2), Route: drawChoice(t, 0, 1), User: drawChoice(t, 1, 2, 3), IP: drawChoice(t, 1, 2),
		Cost: drawChoice[int64](t, 1, 1, 2, 3, 0, -1), SettledCost: drawChoice[int64](t, -1, -1, 0, 1, 4), Status: drawChoice(t, 200, 401, 502),
		Body: requestBody{size: drawChoice(t, 0, 10, 5000, 64*kib), chunked: drawChoice(t, false, true)},
	}
})

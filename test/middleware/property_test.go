package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/core"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
	"github.com/ratelimit/ratelimit/internal/testutil/proptest"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
	"github.com/ratelimit/ratelimit/middleware"
)

// scenarioCountByStore is how many scenarios run on each store. Slower stores run fewer.
var scenarioCountByStore = map[string]int{"memory": 200, "miniredis": 20, "redis": 40, "cluster": 40}

func TestProperty_NestedMiddlewareMatchesModel(t *testing.T) {
	test := func(t *testing.T, environment storetest.Environment) {
		proptest.Check(t, scenarioCountByStore[environment.Name], func(t *rapid.T) {
			s := scenarioGenerator.Draw(t, "scenario")
			rapid.SyncTest(t, func(t *rapid.T) {
				var scenarioErr error
				err := environment.WithBackend(func(b storetest.Backend) { scenarioErr = s.run(b) })
				if err = errors.Join(err, scenarioErr); err != nil {
					t.Fatal(err)
				}
			})
		})
	}
	storetest.RunOnEachEnvironment(t, test)
	storetest.RunOnCluster(t, test)
}

// A requestTrace records what happened to a request, as observed outside the limiter.
type requestTrace struct {
	requestSpec
	specs          []middlewareSpec
	intervals      []timeInterval // the time inside each middleware instance that allowed it
	receivedStatus int            // 0 if no response arrived

	handlerRan, handlerResponded bool // the handler does not respond after a disconnect
	errs                         []error
}

type timeInterval struct{ from, until time.Duration }

// A scenarioRun is one run of a scenario.
type scenarioRun struct {
	limiter *core.Limiter
	mu      sync.Mutex
	traces  []*requestTrace
}

func (s scenario) run(b storetest.Backend) error {
	config := core.Config{Store: b.NewStore(), Logger: slog.New(slog.DiscardHandler)}
	var bindings []bindingSpec
	for _, spec := range slices.Concat(s.Group, s.Routes[0], s.Routes[1]) {
		for _, binding := range spec.Bindings {
			bindings = append(bindings, binding)
			config.Rules = append(config.Rules, core.Rule{Name: binding.Rule, Limit: binding.buildLimit()})
		}
	}
	limiter, err := core.New(config)
	if err != nil {
		return err
	}
	run := &scenarioRun{limiter: limiter}
	for _, request := range s.Requests {
		run.traces = append(run.traces, &requestTrace{requestSpec: request, specs: slices.Concat(s.Group, s.Routes[request.Route])})
	}
	mux := http.NewServeMux()
	for i, specs := range s.Routes {
		mux.Handle(fmt.Sprint("/", i), run.buildHandler(specs, http.HandlerFunc(run.handle)))
	}
	outermost := NewNetHTTPWrapper(limiter, Middleware{Rule(bindings[0].Rule, ByIP), TrustProxies("10.0.0.1"), Skip(func(*http.Request) bool { return true })})
	server := startPipeServer(&http.Server{Handler: outermost(run.buildHandler(s.Group, stripPrefix(mux)))}, s.HTTP2)
	var group sync.WaitGroup
	for i := range run.traces {
		group.Go(func() { run.sendRequest(server, i) })
	}
	group.Wait()
	server.stop()

	run.mu.Lock()
	defer run.mu.Unlock()
	return run.verify(bindings)
}

func (run *scenarioRun) buildHandler(specs []middlewareSpec, h http.Handler) http.Handler {
	for _, spec := range slices.Backward(specs) {
		config := Middleware{MaxWait(spec.MaxWait), WithAllHeaders, Skip(func(r *http.Request) bool { bodyReaders[spec.BodyReader](r); return false })}
		for _, binding := range spec.Bindings {
			config = append(config, Rule(binding.Rule, keysByName[binding.Key]))
			if binding.HasCost {
				config = append(config, Cost(IntHeaderValue("Cost"), binding.Rule))
			}
		}
		if spec.RefundIf != 0 {
			config = append(config, RefundIfStatus(spec.RefundIf))
		}
		h = applyWrappers(h, WrapperFactories[spec.Adapter](run.limiter, config), run.recordInterval, innerWrappers[spec.InnerWrapper])
	}
	return h
}

func (run *scenarioRun) updateTrace(r *http.Request, update func(*requestTrace)) {
	run.mu.Lock()
	defer run.mu.Unlock()
	update(run.traces[IntHeaderValue("Request-Index")(r)])
}

func (run *scenarioRun) recordInterval(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var depth int
		run.updateTrace(r, func(t *requestTrace) {
			depth = len(t.intervals)
			t.intervals = append(t.intervals, timeInterval{from: time.Since(Epoch)})
		})
		next.ServeHTTP(w, r)
		run.updateTrace(r, func(t *requestTrace) { t.intervals[depth].until = time.Since(Epoch) })
	})
}

func (run *scenarioRun) handle(w http.ResponseWriter, r *http.Request) {
	request := run.traces[IntHeaderValue("Request-Index")(r)].requestSpec
	var errs []error
	if body, err := io.ReadAll(r.Body); string(body) != request.Body.buildText() {
		errs = append(errs, fmt.Errorf("the handler read %d bytes: %w", len(body), err))
	}
	if request.DisconnectAfter > 0 && time.Since(Epoch) > request.SendAt+request.DisconnectAfter {
		errs = append(errs, errors.New("the handler ran after the client had disconnected"))
	}
	handlerResponded := false
	select {
	case <-r.Context().Done():
	case <-time.After(request.HandlerDuration):
		handlerResponded = true
		if request.SettledCost >= 0 {
			_ = middleware.Settle(r, request.SettledCost) // fails if no middleware instance has a Cost option
		}
		w.WriteHeader(request.Status)
		fmt.Fprint(w, "done")
	}
	run.updateTrace(r, func(t *requestTrace) {
		t.handlerRan = true
		t.handlerResponded = handlerResponded
		t.errs = errs
	})
}

func (run *scenarioRun) sendRequest(server *pipeServer, i int) {
	request := run.traces[i].requestSpec
	time.Sleep(request.SendAt)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if request.DisconnectAfter > 0 {
		defer time.AfterFunc(request.DisconnectAfter, cancel).Stop()
	}
	r := request.Body.newRequest(ctx, fmt.Sprint("/v1/", request.Route))
	r.Header = http.Header{
		"Request-Index": {strconv.Itoa(i)}, "User": {strconv.Itoa(request.User)}, "Cost": {strconv.FormatInt(request.Cost, 10)},
		"X-Forwarded-For": {fmt.Sprint("203.0.113.", request.IP)}, "Content-Type": {urlEncodedType},
	}
	status, _ := server.sendRequest(r)
	run.updateTrace(r, func(t *requestTrace) { t.receivedStatus = status })
}

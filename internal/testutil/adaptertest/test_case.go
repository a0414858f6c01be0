package adaptertest

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

// A TestCase is an application's configuration, and a sequence of requests to send to it.
type TestCase struct {
	Name       string
	Rules      []core.Rule
	Middleware []Middleware // outermost first
	Steps      []Step
}

// A Step is a request and its expected response.
type Step struct {
	At      time.Duration // when to send, since Epoch; 0 means right after the previous step
	Repeat  int           // how many times to send; 0 means once
	Request []string      // see SendGet

	Status       int
	Headers      []string // each is "Name: value", or "Name: " if the header must be absent
	BodyContains string
	Delay        time.Duration // how long the response takes on the fake clock
}

// RunTestCases runs each test case on each store and adapter, with [HandleByHeaders] as
// the handler.
func RunTestCases(t *testing.T, testCases []TestCase) {
	for _, testCase := range testCases {
		t.Run(testCase.Name, func(t *testing.T) {
			RunOnEachStoreAndAdapter(t, func(t *testing.T, store storetest.Backend, newApp AppFactory) {
				app := newApp(store.NewLimiter(t, testCase.Rules...), HandleByHeaders, testCase.Middleware...)
				for i, step := range testCase.Steps {
					time.Sleep(time.Until(Epoch.Add(step.At)))
					for range cmp.Or(step.Repeat, 1) {
						if err := step.Run(t, app); err != nil {
							t.Fatalf("step %d: %v", i+1, err)
						}
					}
				}
			})
		})
	}
}

// Run sends the step's request once, ignoring At and Repeat. It returns an error that
// lists each difference from the expected response. A status of 429 or above must also
// be uncacheable, and must not come from [HandleByHeaders].
func (s Step) Run(t *testing.T, app http.Handler) error {
	start := time.Now()
	w := SendGet(t.Context(), app, s.Request...)
	var errs []error
	if w.Code != s.Status || !strings.Contains(w.Body.String(), s.BodyContains) {
		errs = append(errs, fmt.Errorf("response = %d %q, expected %d containing %q", w.Code, w.Body, s.Status, s.BodyContains))
	}
	if delay := time.Since(start); delay != s.Delay {
		errs = append(errs, fmt.Errorf("delay = %v, expected %v", delay, s.Delay))
	}
	isRejection := s.Status >= http.StatusTooManyRequests
	if isRejection && w.Header().Get("Handled") != "" {
		errs = append(errs, errors.New("the handler ran for a rejected request"))
	}
	if isRejection && w.Header().Get("Cache-Control") != "no-store" {
		errs = append(errs, errors.New("the rejection lacks Cache-Control: no-store"))
	}
	for _, header := range s.Headers {
		name, expected, _ := strings.Cut(header, ": ")
		if actual := strings.Join(w.Result().Header.Values(name), "\n"); actual != expected {
			errs = append(errs, fmt.Errorf("%s = %q, expected %q", name, actual, expected))
		}
	}
	return errors.Join(errs...)
}

// HandleByHeaders is a handler that the request's headers control. Settle is a cost to
// settle, Rule names the rules to settle, and Status is the status to write.
//
// The response's body describes the request's decision. Its Handled header shows that
// the handler ran, Usage lists each rule's usage, and Settle-Error is "true" if settling
// failed with core.ErrInvalidRequest.
func HandleByHeaders(c HandlerContext) {
	c.Header().Set("Handled", "yes")
	if c.Request.Header.Get("Settle") != "" {
		if err := c.Settle(IntHeaderValue("Settle")(c.Request), c.Request.Header.Values("Rule")...); err != nil {
			c.Header().Set("Settle-Error", strconv.FormatBool(errors.Is(err, core.ErrInvalidRequest)))
		}
	}
	c.Header().Set("Usage", FormatUsage(c.Decisions()))
	if status := IntHeaderValue("Status")(c.Request); status != 0 {
		c.WriteHeader(int(status))
	}
	if decision, ok := c.Decision(); ok {
		_, _ = fmt.Fprintf(c, "%s has %d left", decision.Rule, decision.Remaining)
	} else {
		_, _ = fmt.Fprint(c, "not limited")
	}
}

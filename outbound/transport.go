// Package outbound limits the calls that an HTTP client makes to another API, so that
// all instances together stay within that API's limits.
package outbound

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/validation"
)

// Config configures a [Transport]. Only Rules is required.
type Config struct {
	// Rules are the names of the limiter's rules that apply to each call. A call is
	// charged to all of them or to none.
	Rules []string
	// Key returns the key to which a call is charged. The default is "api:" followed
	// by the URL's host, such as "api:example.com".
	Key func(*http.Request) string
	// Cost returns the number of units that a call is charged. The default is 1.
	Cost func(*http.Request) int64
	// Plan returns the name of the plan whose limits apply to a call.
	Plan func(*http.Request) string
	// MaxWait is the longest time that a call may be delayed. By default, the only
	// bound is the request's context, which includes the client's Timeout.
	MaxWait time.Duration
	// MaxRetryAfter is the longest block that the Retry-After header of one response
	// can cause. The default is 10 minutes.
	MaxRetryAfter time.Duration
	// Base sends the requests. The default is [http.DefaultTransport].
	Base http.RoundTripper
}

// A Transport is an [http.RoundTripper] that delays each call until its rules allow it.
// Under a [core.InFlight] limit, a call holds its concurrency slot until the response
// body ends or is closed.
//
// A 429 or 503 response with Retry-After is returned unchanged, and blocks the call's
// key on every instance for the duration in that header. Later calls wait for the block
// to expire if MaxWait and their deadline allow it.
type Transport struct {
	limiter *core.Limiter
	config  Config
}

// A RefusedError means that a call was rejected without being sent, because it could not be allowed
// within MaxWait or its deadline, because the wait queue was full, or for another reason that its
// Decision gives. It matches [core.ErrRefused].
type RefusedError struct{ Decision core.Decision }

func (e *RefusedError) Error() string {
	message := fmt.Sprintf("ratelimit: rule %q rejected the call: %v", e.Decision.Rule, e.Decision.Reason)
	if e.Decision.RetryAfter > 0 {
		message += fmt.Sprintf("; retry in %v", e.Decision.RetryAfter)
	}
	return message
}

// Unwrap returns [core.ErrRefused].
func (e *RefusedError) Unwrap() error { return core.ErrRefused }

// New returns a transport, or an error that joins all validation errors.
func New(lim *core.Limiter, config Config) (*Transport, error) {
	if lim == nil {
		return nil, errors.New("ratelimit: the limiter is nil")
	}
	config.MaxWait = cmp.Or(config.MaxWait, math.MaxInt64)
	config.MaxRetryAfter = cmp.Or(config.MaxRetryAfter, defaultMaxRetryAfter)

	var errs validation.Errors
	ruleCount := len(config.Rules)
	errs.AddIf(ruleCount == 0 || ruleCount > core.MaxChecks, "ratelimit: len(Rules) is %d, expected 1 to %d", ruleCount, core.MaxChecks)
	errs.AddIf(config.MaxWait < 0, "ratelimit: MaxWait %v is negative", config.MaxWait)
	errs.AddIf(config.MaxRetryAfter < minBlockDuration || config.MaxRetryAfter > maxBlockDuration,
		"ratelimit: MaxRetryAfter %v is not from 1ms to 366 days", config.MaxRetryAfter)
	for _, rule := range config.Rules {
		errs.Add(lim.Require(rule))
	}
	if err := errs.Err(); err != nil {
		return nil, err
	}

	config.Rules = slices.Clone(config.Rules)
	if config.Key == nil {
		config.Key = buildHostKey
	}
	if config.Base == nil {
		config.Base = http.DefaultTransport
	}
	return &Transport{limiter: lim, config: config}, nil
}

// buildHostKey is the default Config.Key. It ignores letter case and the scheme's
// default port, so that equivalent URLs share a key.
func buildHostKey(r *http.Request) string {
	defaultPort := ":443"
	if r.URL.Scheme == "http" {
		defaultPort = ":80"
	}
	return "api:" + strings.ToLower(strings.TrimSuffix(r.URL.Host, defaultPort))
}

// RoundTrip waits until the rules allow r, and then sends it. It returns a
// [*RefusedError] if r is rejected, or the error of r's context if that ends first.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	key := t.config.Key(r)
	reservation, err := t.waitForAdmission(r.Context(), t.buildLimiterRequest(r, key))
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // a RoundTripper must close the body even when it fails
		}
		return nil, err
	}
	send := func() (*http.Response, error) {
		response, err := t.config.Base.RoundTrip(r)
		if err == nil {
			// Block the key before the concurrency slot is released to the next call.
			t.applyRetryAfter(r.Context(), key, response)
		}
		return response, err
	}
	if reservation == nil {
		return send()
	}
	return callWithReservation(r.Context(), reservation, send)
}

func (t *Transport) buildLimiterRequest(r *http.Request, key string) core.Request {
	check := core.Check{Key: key}
	if t.config.Cost != nil {
		check.Cost = t.config.Cost(r)
		check.Free = check.Cost == 0 // without Free, a Cost of 0 means 1
	}
	var req core.Request
	if t.config.Plan != nil {
		req.Plan = t.config.Plan(r)
	}
	for _, rule := range t.config.Rules {
		check.Rule = rule
		req.Checks = append(req.Checks, check)
	}
	return req
}

// CloseIdleConnections closes the idle connections of Base, if Base supports that.
// [http.Client.CloseIdleConnections] calls this method.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.config.Base}).CloseIdleConnections()
}

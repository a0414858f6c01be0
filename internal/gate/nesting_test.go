package gate

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestMatchRequest_DistinguishesSubRequests(t *testing.T) {
	state := &requestState{responseHeader: http.Header{}}
	state.begin(httptest.NewRequest(http.MethodGet, "/v1/orders", nil))
	timeoutCtx, cancel := context.WithTimeout(state, time.Hour)
	defer cancel()
	newRequest := func(path string) *http.Request {
		return httptest.NewRequestWithContext(state, http.MethodGet, path, nil)
	}
	bufferHeader := http.Header{}

	for name, test := range map[string]struct {
		responseHeader http.Header
		request        *http.Request
		expected       bool
	}{
		"unchanged":                      {state.responseHeader, &state.request, true},
		"clone":                          {state.responseHeader, state.request.Clone(state), true},
		"stripped prefix":                {state.responseHeader, newRequest("/orders"), true},
		"other path":                     {state.responseHeader, newRequest("/items"), false},
		"buffered shallow copy":          {bufferHeader, state.request.WithContext(state), true},
		"buffered clone":                 {bufferHeader, state.request.Clone(state), false},
		"buffered clone under a timeout": {bufferHeader, state.request.Clone(timeoutCtx), true},
	} {
		if actual := state.matchRequest(test.responseHeader, test.request) == state; actual != test.expected {
			t.Errorf("%s: matched = %v, expected %v", name, actual, test.expected)
		}
	}
}

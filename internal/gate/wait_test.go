package gate

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitContext_ShortensDeadlineForUnsuspendableTimeouts(t *testing.T) {
	const contextTimeout = time.Minute
	for name, test := range map[string]struct {
		readTimeout, writeTimeout, outerDelay time.Duration
		body                                  string
		expected                              time.Duration
	}{
		"no server timeouts":       {expected: contextTimeout},
		"WriteTimeout":             {writeTimeout: 8 * time.Second, expected: 6 * time.Second},
		"long WriteTimeout":        {writeTimeout: time.Hour, expected: contextTimeout},
		"ReadTimeout without body": {readTimeout: 4 * time.Second, expected: contextTimeout},
		"ReadTimeout with body":    {readTimeout: 4 * time.Second, writeTimeout: 8 * time.Second, body: "x", expected: 3 * time.Second},
		"outer delay":              {writeTimeout: 8 * time.Second, outerDelay: time.Second, expected: 5 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := &http.Server{ReadTimeout: test.readTimeout, WriteTimeout: test.writeTimeout}
			ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), http.ServerContextKey, server), contextTimeout)
			defer cancel()
			state := &requestState{writer: httptest.NewRecorder(), outer: new(requestState)} // a recorder cannot set deadlines
			state.outer.decision.Waited = test.outerDelay
			state.begin(httptest.NewRequestWithContext(ctx, http.MethodPost, "/", strings.NewReader(test.body)))

			deadline, _ := waitContext{state}.Deadline()
			if actual := time.Until(deadline); actual != test.expected {
				t.Errorf("%s: the deadline is in %v, expected %v", name, actual, test.expected)
			}
		})
	}
}

package response

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/ratelimit/ratelimit/core"
)

func assertProblem(t *testing.T, write func(http.ResponseWriter), expected problem) {
	t.Helper()
	w := httptest.NewRecorder()
	w.Header().Set("Content-Length", "1") // as other middleware may have set it
	write(w)
	var actual problem
	if err := json.Unmarshal(w.Body.Bytes(), &actual); err != nil {
		t.Fatal(err)
	}
	expected.Title = http.StatusText(expected.Status)
	if w.Code != expected.Status || !reflect.DeepEqual(actual, expected) {
		t.Errorf("response = %d %+v, expected %+v", w.Code, actual, expected)
	}
	assertHeaders(t, w.Header(), http.Header{"Content-Type": {"application/problem+json"}})
}

func TestRejectionWriter_ReusesBodyOnlyForSameRejection(t *testing.T) {
	var writer RejectionWriter
	rules := make([]string, 1) // reused between calls, as a caller's buffer may be
	for _, test := range []struct {
		reason         core.Reason
		rule           string
		expectedType   string
		expectedStatus int
	}{
		{core.Exceeded, "a", typeQuotaExceeded, 429},
		{core.Exceeded, "a", typeQuotaExceeded, 429},
		{core.Exceeded, "b", typeQuotaExceeded, 429},
		{core.Unavailable, "b", typeReducedCapacity, 503},
	} {
		rules[0] = test.rule
		assertProblem(t, func(w http.ResponseWriter) { writer.Write(w, test.reason, rules) },
			problem{Type: test.expectedType, Status: test.expectedStatus, Detail: test.reason.String(), Policies: []string{test.rule}})
	}
}

func TestWriteError_DescribesStatus(t *testing.T) {
	for status, detail := range map[int]string{500: "the rate limit could not be checked", 503: "the request was canceled or timed out before it was admitted"} {
		assertProblem(t, func(w http.ResponseWriter) { WriteError(w, status) }, problem{Status: status, Detail: detail})
	}
}

func TestWriteOverloaded_NamesShedPolicy(t *testing.T) {
	assertProblem(t, WriteOverloaded, problem{Type: typeReducedCapacity, Status: 503, Detail: "the service is overloaded", Policies: []string{"shed"}})
}

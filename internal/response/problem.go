package response

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core"
)

// The problem types that the IETF rate-limit draft registers.
const (
	typeQuotaExceeded   = "https://iana.org/assignments/http-problem-types#quota-exceeded"
	typeReducedCapacity = "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity"
)

// A problem is an application/problem+json body (RFC 9457).
type problem struct {
	Type     string   `json:"type,omitempty"`
	Title    string   `json:"title"`
	Status   int      `json:"status"`
	Detail   string   `json:"detail"`
	Policies []string `json:"violated-policies,omitempty"`
}

// A RejectionWriter writes the default body of rejected requests. It caches the last
// body, because consecutive requests are usually rejected for one reason. The zero value
// is ready for concurrent use.
type RejectionWriter struct {
	last atomic.Pointer[encodedRejection]
}

type encodedRejection struct {
	reason core.Reason
	rules  []string
	body   []byte
}

// RejectionStatus returns the status of a request that was rejected for reason: 503 if
// the store is unavailable, and otherwise 429.
func RejectionStatus(reason core.Reason) int {
	if reason == core.Unavailable {
		return http.StatusServiceUnavailable
	}
	return http.StatusTooManyRequests
}

// Write writes the status and the body for a request that the named rules rejected.
// Call [SetRejectionHeaders] first.
func (rw *RejectionWriter) Write(w http.ResponseWriter, reason core.Reason, rules []string) {
	rejection := rw.last.Load()
	if rejection == nil || rejection.reason != reason || !slices.Equal(rejection.rules, rules) {
		rejection = encodeRejection(reason, slices.Clone(rules))
		rw.last.Store(rejection)
	}
	writeProblem(w, RejectionStatus(reason), rejection.body)
}

func encodeRejection(reason core.Reason, rules []string) *encodedRejection {
	body := problem{Type: typeQuotaExceeded, Status: RejectionStatus(reason), Detail: reason.String(), Policies: rules}
	if reason == core.Unavailable {
		body.Type = typeReducedCapacity
	}
	return &encodedRejection{reason: reason, rules: rules, body: body.encode()}
}

// WriteError writes the default response for a request on which the limiter returned
// an error. status is 503 if the request's context ended, and otherwise 500. The body
// omits the error's text, which is meant for the operator. Call [SetRejectionHeaders]
// first.
func WriteError(w http.ResponseWriter, status int) {
	body := problem{Status: status, Detail: "the rate limit could not be checked"}
	if status == http.StatusServiceUnavailable {
		body.Detail = "the request was canceled or timed out before it was admitted"
	}
	writeProblem(w, status, body.encode())
}

// WriteOverloaded writes the default 503 response for a request that the load shedder
// rejected. Call [SetRejectionHeaders] first.
func WriteOverloaded(w http.ResponseWriter) {
	body := problem{Type: typeReducedCapacity, Status: http.StatusServiceUnavailable, Detail: "the service is overloaded", Policies: []string{"shed"}}
	writeProblem(w, body.Status, body.encode())
}

// encode sets Title from Status, and returns p as one line of JSON.
func (p *problem) encode() []byte {
	p.Title = http.StatusText(p.Status)
	body, _ := json.Marshal(p) // strings and integers always marshal
	return append(body, '\n')
}

func writeProblem(w http.ResponseWriter, status int, body []byte) {
	header := w.Header()
	header["Content-Type"] = []string{"application/problem+json"}
	delete(header, "Content-Length")
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only if the client has disconnected
}

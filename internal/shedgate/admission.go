package shedgate

import (
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit/shed"
)

// maxPathSegments is how many leading path segments identify a route if the router's
// pattern does not.
const maxPathSegments = 4

// An Admission is an admitted request's permit from the shedder. Complete and Discard
// both release the permit, and only the first call of either has any effect.
type Admission struct {
	ticket      shed.Ticket
	request     *http.Request
	customRoute string // the result of the ShedRoute option, or ""
}

// Complete releases the permit, and records the request's latency under its route. Call
// it when the handler returns or starts to stream. By then the router has set pattern,
// so the request does not have to be routed a second time.
func (a *Admission) Complete(status int, pattern string) {
	r := a.request
	switch {
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || r.Context().Err() != nil:
		a.ticket.Discard()
	case status >= http.StatusMultipleChoices:
		// Redirects and client errors skip most of the work, so each status has its own
		// baseline. The path is omitted, because clients can request arbitrary paths.
		a.ticket.Done(a.customRoute, pattern, http.StatusText(status))
	case a.customRoute != "":
		a.ticket.Done(a.customRoute)
	case isWildcardPattern(pattern) && r.URL != nil:
		var buffer [1 + maxPathSegments]string
		a.ticket.Done(appendPathSegments(append(buffer[:0], r.Method), r.URL.Path)...)
	default:
		a.ticket.Done(r.Method, pattern)
	}
}

// Discard releases the permit without recording a latency. It is for requests whose
// duration does not reflect the service's load, such as after a panic or an upgrade.
func (a *Admission) Discard() { a.ticket.Discard() }

// RestartTiming excludes the time so far from the request's latency. It implements
// waitnotify.LatencyTimer for the ResponseWriters that embed an Admission.
func (a *Admission) RestartTiming() { a.ticket.Restart() }

// isWildcardPattern reports whether pattern is empty or matches a whole subtree of
// paths, and so does not identify one route.
func isWildcardPattern(pattern string) bool {
	return pattern == "" || strings.HasSuffix(pattern, "/") || strings.HasSuffix(pattern, "...}") || strings.Contains(pattern, "*")
}

// appendPathSegments appends the leading segments of path until parts reaches its
// capacity. It replaces each segment that contains a digit with "{id}".
func appendPathSegments(parts []string, path string) []string {
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		if len(parts) == cap(parts) {
			break
		}
		if strings.ContainsFunc(segment, isDigit) {
			segment = "{id}"
		}
		parts = append(parts, segment)
	}
	return parts
}

func isDigit(r rune) bool { return r >= '0' && r <= '9' }

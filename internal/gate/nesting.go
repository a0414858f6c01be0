package gate

import (
	"net/http"
	"reflect"
	"strings"
)

// matchRequest returns s if r, whose context contains s, is the request for which s was
// created. It returns nil if s is nil, or if r is a sub-request that the handler
// dispatched, such as an item of a batch. responseHeader belongs to r's ResponseWriter.
//
// Other middleware can copy the request and wrap the writer, so this is a heuristic
// that compares the parts that usually stay the same. An ambiguous request counts as a
// sub-request, which is the safe choice: its rejection rolls back no outer charge.
func (s *requestState) matchRequest(responseHeader http.Header, r *http.Request) *requestState {
	if s == nil {
		return nil
	}
	isShallowCopy := isSameMap(s.request.Header, r.Header)
	var isSameRequest bool
	if isSameMap(s.responseHeader, responseHeader) {
		isSameRequest = isShallowCopy || r.RequestURI != "" && r.RequestURI == s.request.RequestURI || hasSameTarget(&s.request, r)
	} else {
		// The header map differs, so other middleware may be buffering the response, and may never
		// forward it to the client.
		isSameRequest = hasSameTarget(&s.request, r) && (isShallowCopy || s.hasInnerTimeout(r))
	}
	if !isSameRequest {
		return nil
	}
	return s
}

// isSameMap reports whether a and b are the same map, not merely equal maps.
func isSameMap(a, b http.Header) bool {
	return reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer()
}

// hasSameTarget reports whether both requests have the same method, body length, query
// and path. A prefix may have been stripped from the inner path.
func hasSameTarget(outer, inner *http.Request) bool {
	return inner.Method == outer.Method && inner.ContentLength == outer.ContentLength &&
		inner.URL != nil && outer.URL != nil &&
		inner.URL.RawQuery == outer.URL.RawQuery && strings.HasSuffix(outer.URL.Path, inner.URL.Path)
}

// hasInnerTimeout reports whether r's context has a deadline and can be canceled
// separately from s, as it can after http.TimeoutHandler.
func (s *requestState) hasInnerTimeout(r *http.Request) bool {
	_, hasDeadline := r.Context().Deadline()
	return hasDeadline && r.Context().Done() != s.Done()
}

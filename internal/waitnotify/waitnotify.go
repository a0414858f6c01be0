// Package waitnotify lets rate-limiting middleware notify outer load-shedding
// middleware that it delayed a request deliberately. The shedder then excludes the
// delay from the request's latency, and does not treat it as overload.
package waitnotify

import "net/http"

// A LatencyTimer is a ResponseWriter that measures its request's latency.
type LatencyTimer interface {
	// RestartTiming excludes the time so far from the latency.
	RestartTiming()
}

// Report restarts every LatencyTimer among w and the writers that w wraps. Call it when
// the request's delay has ended.
func Report(w http.ResponseWriter) {
	for {
		if timer, ok := w.(LatencyTimer); ok {
			timer.RestartTiming()
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return
		}
		w = wrapper.Unwrap()
	}
}

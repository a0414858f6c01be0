package middleware_test

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
)

// This file has the other middleware that tests insert around and between rate limits.

// newTransformWrapper returns middleware that replaces the writer and the request.
func newTransformWrapper(transform func(http.ResponseWriter, *http.Request) (http.ResponseWriter, *http.Request)) Wrapper {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(transform(w, r)) })
	}
}

type unrelatedKey struct{}

var (
	addContextValue = newTransformWrapper(func(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, *http.Request) {
		return w, r.WithContext(context.WithValue(r.Context(), unrelatedKey{}, 1))
	})
	cloneRequest = newTransformWrapper(func(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, *http.Request) {
		return w, r.Clone(r.Context())
	})
	rewriteRequest = newTransformWrapper(func(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, *http.Request) {
		r = r.Clone(r.Context())
		r.Method = http.MethodPut
		r.URL.Path = "/elsewhere"
		return w, r
	})
	hideWriter = newTransformWrapper(func(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, *http.Request) {
		return struct{ http.ResponseWriter }{w}, r
	})
)

func stripPrefix(next http.Handler) http.Handler { return http.StripPrefix("/v1", next) }

func addTimeoutHandler(next http.Handler) http.Handler {
	return http.TimeoutHandler(next, time.Hour, "")
}

func bufferResponse(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		buffer := httptest.NewRecorder()
		next.ServeHTTP(buffer, r)
		maps.Copy(w.Header(), buffer.Header())
		w.WriteHeader(buffer.Code)
		_, _ = buffer.Body.WriteTo(w)
	})
}

func applyWrappers(h http.Handler, wrappers ...Wrapper) http.Handler {
	for _, wrapper := range slices.Backward(wrappers) {
		h = wrapper(h)
	}
	return h
}

func limitBodySize(next http.Handler) http.Handler { return http.MaxBytesHandler(next, 1<<20) }

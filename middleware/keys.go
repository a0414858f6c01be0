package middleware

import (
	"net/http"

	"github.com/ratelimit/ratelimit/internal/requestkey"
)

// A Key is a strategy for deriving the key that a request is counted under, such as its client's
// address or its user. Keys of different kinds have different prefixes, so they never collide.
type Key struct {
	strategy requestkey.Strategy[*http.Request]
}

// Global counts all requests together, under the key "global".
func Global() Key { return Key{requestkey.Global[*http.Request]()} }

// ByIP counts requests per client address, under keys such as "ip:192.0.2.1". IPv6
// clients are counted per /64 network; see [IPv6Prefix]. The client is the connecting
// peer, unless [TrustProxies] lists that peer.
func ByIP() Key { return Key{requestkey.ByIP[*http.Request]()} }

// ByUID counts requests per user, under keys such as "uid:1001". If getUID returns an
// empty string, it falls back to [ByIP].
func ByUID(getUID func(*http.Request) string) Key { return Key{requestkey.ByUID(getUID)} }

// ByAPI counts requests per route pattern, under keys such as "api:GET /orders/{id}".
// Register the middleware inside a router that sets Request.Pattern, such as ServeMux
// or chi, or directly around a ServeMux. Requests that match no route share one key.
func ByAPI() Key { return Key{requestkey.ByAPI[*http.Request]()} }

// ByAPIName counts all requests under one fixed key, such as "api:getOrder".
func ByAPIName(name string) Key { return Key{requestkey.ByAPIName[*http.Request](name)} }

// ByAPIFunc is like [ByAPI], but takes the route from getRoute. That function must
// return a pattern instead of the path, because clients can send any number of distinct
// paths.
func ByAPIFunc(getRoute func(*http.Request) string) Key { return Key{requestkey.ByAPIFunc(getRoute)} }

// ByHeader counts requests per value of the named header, such as an API key. The value
// is hashed, so it never appears in a store or a log. If the header is missing,
// ByHeader falls back to [ByIP].
//
// Authenticate requests first, or a client gets a separate limit for each value that it
// invents. Equivalent forms of an Authorization scheme produce the same key, as do
// equivalent forms of a Host.
func ByHeader(name string) Key { return Key{requestkey.ByHeader[*http.Request](name)} }

// ByFunc counts requests per result of getValue, under the key "label:result". If the
// result is empty, it falls back to [ByIP].
func ByFunc(label string, getValue func(*http.Request) string) Key {
	return Key{requestkey.ByFunc(label, getValue)}
}

// Combine counts requests per combination of keys, under keys such as
// "[uid:1001|api:getOrder]".
func Combine(keys ...Key) Key {
	parts := make([]requestkey.Strategy[*http.Request], len(keys))
	for i, key := range keys {
		parts[i] = key.strategy
	}
	return Key{requestkey.Combine(parts)}
}

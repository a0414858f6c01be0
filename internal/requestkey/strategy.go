// Package requestkey derives a rate-limit key, such as "ip:192.0.2.1" or "uid:1001",
// from an HTTP request.
//
// A [Strategy] describes which part of the request to use, and a [Builder] applies it
// to a [Source]. The type parameter C is the argument of the user's callbacks:
// *http.Request or *gin.Context. The public By functions of packages middleware and
// ginlimit wrap the constructors of the same names, and document each key format.
package requestkey

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// A Strategy describes how to derive a key. It is data instead of a function, so that
// a [Builder] can assemble the key in a stack buffer. A constructor that receives an
// invalid argument returns a Strategy for which [Strategy.Validate] fails.
type Strategy[C any] struct {
	kind       strategyKind
	needsRoute bool
	prefix     string         // the whole key for kindConstant
	headerName string         // in canonical form; only for kindHeader
	callback   func(C) string // the user's function, or nil
	parts      []Strategy[C]  // only for kindCombined; no part is itself combined
	err        error
}

type strategyKind uint8

const (
	kindUnset strategyKind = iota
	kindConstant
	kindIP
	kindIdentity
	kindHeader
	kindRoute
	kindCombined
)

// reservedLabels are the key prefixes of the built-in strategies.
var reservedLabels = []string{"ip", "uid", "api", "header"}

// Global uses one key for all requests.
func Global[C any]() Strategy[C] { return Strategy[C]{kind: kindConstant, prefix: "global"} }

// ByIP uses the client's address.
func ByIP[C any]() Strategy[C] { return Strategy[C]{kind: kindIP} }

// ByUID uses the user ID that getUID returns.
func ByUID[C any](getUID func(C) string) Strategy[C] {
	return newCallbackStrategy(kindIdentity, "ByUID", "uid:", getUID)
}

// ByAPI uses the route in the [Source].
func ByAPI[C any]() Strategy[C] {
	return Strategy[C]{kind: kindRoute, needsRoute: true, prefix: "api:"}
}

// ByAPIFunc uses the route that getRoute returns.
func ByAPIFunc[C any](getRoute func(C) string) Strategy[C] {
	return newCallbackStrategy(kindRoute, "ByAPIFunc", "api:", getRoute)
}

// ByAPIName uses a fixed route name.
func ByAPIName[C any](name string) Strategy[C] {
	if name == "" {
		return Strategy[C]{err: errors.New("ByAPIName: the name is empty")}
	}
	return Strategy[C]{kind: kindConstant, prefix: "api:" + name}
}

// ByHeader uses a hash of the named header's value.
func ByHeader[C any](name string) Strategy[C] {
	if !IsToken(name) {
		return Strategy[C]{err: fmt.Errorf("ByHeader: %q is not a header name", name)}
	}
	return Strategy[C]{kind: kindHeader, prefix: "header:" + strings.ToLower(name) + ":", headerName: http.CanonicalHeaderKey(name)}
}

// ByFunc uses label and the string that getValue returns.
func ByFunc[C any](label string, getValue func(C) string) Strategy[C] {
	if !IsToken(label) || slices.Contains(reservedLabels, label) {
		return Strategy[C]{err: fmt.Errorf("ByFunc: the label %q must be an HTTP token other than ip, uid, api and header", label)}
	}
	return newCallbackStrategy(kindIdentity, "ByFunc", label+":", getValue)
}

// Combine joins the keys of several strategies into one key.
func Combine[C any](strategies []Strategy[C]) Strategy[C] {
	if len(strategies) == 0 {
		return Strategy[C]{err: errors.New("Combine: there are no keys")}
	}
	combined := Strategy[C]{kind: kindCombined}
	for _, strategy := range strategies {
		switch {
		case strategy.Validate() != nil:
			return strategy
		case strategy.kind == kindCombined:
			combined.parts = append(combined.parts, strategy.parts...)
		default:
			combined.parts = append(combined.parts, strategy)
		}
		combined.needsRoute = combined.needsRoute || strategy.needsRoute
	}
	return combined
}

func newCallbackStrategy[C any](kind strategyKind, constructorName, prefix string, callback func(C) string) Strategy[C] {
	if callback == nil {
		return Strategy[C]{err: fmt.Errorf("%s: the function is nil", constructorName)}
	}
	return Strategy[C]{kind: kind, prefix: prefix, callback: callback}
}

// Validate returns an error if s is the zero value or its constructor received an
// invalid argument.
func (s *Strategy[C]) Validate() error {
	if s.kind == kindUnset && s.err == nil {
		return errors.New("the key is not set: use a strategy such as ByIP()")
	}
	return s.err
}

// IsByIP reports whether s is exactly [ByIP]. It is false for a strategy that only
// contains ByIP or falls back to it.
func (s *Strategy[C]) IsByIP() bool { return s.kind == kindIP }

// NeedsRoute reports whether s uses the Router of its [Source].
func (s *Strategy[C]) NeedsRoute() bool { return s.needsRoute }

// HasCallback reports whether building a key calls a function supplied by the user.
func (s *Strategy[C]) HasCallback() bool {
	return s.callback != nil || slices.ContainsFunc(s.parts, func(part Strategy[C]) bool { return part.callback != nil })
}

// IsToken reports whether name is an HTTP token (RFC 9110, section 5.6.2) without '|', which
// separates the parts of a combined key. Header names and key labels must be tokens.
func IsToken(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}|`, r)
	})
}

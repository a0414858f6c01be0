package requestkey

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
)

// hashBytes is how much of a header value's SHA-256 digest goes into the key.
const hashBytes = 16

// BuildHeaderKey returns the key that ByHeader(name) gives a request in which that
// header has the given value. It reports false if name is not a valid header name.
func BuildHeaderKey(name, value string) (key string, ok bool) {
	strategy := ByHeader[*http.Request](name)
	r := &http.Request{Host: value, Header: http.Header{strategy.headerName: {value}}}
	return string(appendHeaderHash([]byte(strategy.prefix), r, strategy.headerName)), strategy.Validate() == nil
}

// appendHeaderHash appends the hexadecimal hash of the named header's normalized
// value. It appends nothing if the header is missing or empty.
func appendHeaderHash(dst []byte, r *http.Request, name string) []byte {
	var buffer [keyBufferBytes]byte
	value := appendNormalizedHeader(buffer[:0], r, name)
	if len(value) == 0 {
		return dst
	}
	digest := sha256.Sum256(value)
	return hex.AppendEncode(dst, digest[:hashBytes])
}

// appendNormalizedHeader appends the first value of the named header. If HTTP allows
// several equivalent forms of the value, it appends one canonical form. Otherwise a
// client could get a separate limit for each form.
func appendNormalizedHeader(dst []byte, r *http.Request, name string) []byte {
	var value string
	if values := r.Header[name]; len(values) > 0 {
		value = values[0]
	}
	switch name {
	case "Host":
		return append(dst, normalizeHost(r.Host)...)
	case "Authorization", "Proxy-Authorization":
		return appendCredentials(dst, strings.TrimSpace(value))
	}
	return append(dst, value...)
}

// normalizeHost returns host in lower case, without a trailing dot and without its
// port. Routers ignore the port, so a client could send a different one each time.
func normalizeHost(host string) string {
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// appendCredentials appends an Authorization value in the form "Bearer token": a
// capitalized scheme, one space, and the credentials unchanged.
func appendCredentials(dst []byte, value string) []byte {
	schemeEnd := strings.IndexAny(value, " \t")
	if schemeEnd < 0 {
		return append(dst, value...)
	}
	for i, char := range []byte(value[:schemeEnd]) {
		switch {
		case i == 0 && 'a' <= char && char <= 'z':
			char -= 'a' - 'A'
		case i > 0 && 'A' <= char && char <= 'Z':
			char += 'a' - 'A'
		}
		dst = append(dst, char)
	}
	return append(append(dst, ' '), strings.TrimSpace(value[schemeEnd:])...)
}

// Package response formats what the HTTP middleware sends to clients: the rate-limit
// headers (headers.go and ietf_headers.go) and the default bodies of rejections and
// errors (problem.go). The caller chooses which decisions a response describes.
package response

import (
	"net/http"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/stringarena"
)

// A HeaderStyle is a bit set of rate-limit header families.
type HeaderStyle uint8

// The header styles. The adapters document the headers of each.
const (
	NoHeaders HeaderStyle = iota
	LegacyHeaders
	IETFHeaders
	AllHeaders = LegacyHeaders | IETFHeaders
)

// Includes reports whether s has every family in other.
func (s HeaderStyle) Includes(other HeaderStyle) bool { return s&other == other }

// These names are in canonical form, so they can index an http.Header directly. That
// avoids the allocations of Header.Set.
const (
	limitHeader      = "X-Ratelimit-Limit"
	remainingHeader  = "X-Ratelimit-Remaining"
	resetHeader      = "X-Ratelimit-Reset"
	ietfPolicyHeader = "Ratelimit-Policy"
	ietfStateHeader  = "Ratelimit"
)

// cacheOverrideHeaders take precedence over Cache-Control in some caches.
var cacheOverrideHeaders = [...]string{"Expires", "Surrogate-Control", "Cdn-Cache-Control", "Cloudflare-Cdn-Cache-Control", "X-Accel-Expires"}

// SetRejectionHeaders sets the headers of any response that replaces the handler's. It
// forbids caching, so that no other client receives the response, and it sets
// Retry-After if retryAfter is positive.
func SetRejectionHeaders(header http.Header, retryAfter time.Duration) {
	for _, name := range cacheOverrideHeaders {
		delete(header, name)
	}
	values := []string{"no-store", strconv.FormatInt(ceilSeconds(retryAfter), 10)}
	header["Cache-Control"] = values[0:1:1]
	if retryAfter > 0 {
		header["Retry-After"] = values[1:2:2]
	}
}

// HasHeaderValues reports whether rate-limit headers can describe decision. They
// cannot if no limit applied, if the usage is unknown, or if the rule is a shadow rule.
func HasHeaderValues(decision *core.Decision) bool {
	return decision.Limit != core.NoLimit && decision.Reason != core.Unavailable && !decision.Shadow
}

// A Formatter sets rate-limit headers with few allocations when consecutive requests
// reuse it. The zero value is ready to use. It is not safe for concurrent use.
type Formatter struct {
	// Arena stores the header values. The caller may store other strings in it.
	Arena stringarena.Arena

	lastLimit cachedNumber
	lastReset cachedNumber
}

// A cachedNumber is a formatted number that the next request is likely to need too.
type cachedNumber struct {
	value int64
	text  string
}

// LegacyValues is the backing array of the three legacy headers' value slices.
type LegacyValues [3]string

// SetLegacyHeaders sets X-RateLimit-Limit, -Remaining and -Reset from decision, which
// was made at decidedAtUnixNano. The header keeps references into values, so each
// response needs its own.
func (f *Formatter) SetLegacyHeaders(header http.Header, decision *core.Decision, decidedAtUnixNano int64, values *LegacyValues) {
	resetAtUnix := ceilSeconds(time.Duration(decidedAtUnixNano) + decision.ResetAfter)
	values[0] = f.formatCached(&f.lastLimit, decision.Limit)
	values[1] = f.Arena.FormatInt(decision.Remaining)
	values[2] = f.formatCached(&f.lastReset, resetAtUnix)
	header[limitHeader] = values[0:1:1]
	header[remainingHeader] = values[1:2:2]
	header[resetHeader] = values[2:3:3]
}

func (f *Formatter) formatCached(cached *cachedNumber, value int64) string {
	if cached.value != value || cached.text == "" {
		*cached = cachedNumber{value, f.Arena.FormatInt(value)}
	}
	return cached.text
}

// ceilSeconds rounds up, so that a client that waits for the result never retries early.
func ceilSeconds(duration time.Duration) int64 {
	return int64((duration + time.Second - 1) / time.Second)
}

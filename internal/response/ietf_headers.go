package response

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// ietfBufferBytes is the size of the stack buffer for each header, enough for about
// four rules.
const ietfBufferBytes = 160

// SetIETFHeaders sets RateLimit-Policy and RateLimit, as specified by
// draft-ietf-httpapi-ratelimit-headers-12, with one item for each rule in decisions.
// It overwrites the elements of decisions.
func (f *Formatter) SetIETFHeaders(header http.Header, decisions []core.Decision) {
	decisions = selectPolicies(decisions)
	if len(decisions) == 0 {
		return
	}
	var policyBuffer, stateBuffer [ietfBufferBytes]byte
	policy := policyBuffer[:0]
	state := stateBuffer[:0]
	for i := range decisions {
		if i > 0 {
			policy = append(policy, ", "...)
			state = append(state, ", "...)
		}
		policy = appendPolicyItem(policy, &decisions[i])
		state = appendStateItem(state, &decisions[i])
	}
	values := []string{f.Arena.Copy(policy), f.Arena.Copy(state)}
	header[ietfPolicyHeader] = values[0:1:1]
	header[ietfStateHeader] = values[1:2:2]
}

// selectPolicies filters decisions in place to those that the headers list. A policy
// name may appear only once, so it keeps the most restrictive decision of each rule.
func selectPolicies(decisions []core.Decision) []core.Decision {
	selected := decisions[:0]
	for _, decision := range decisions {
		index := slices.IndexFunc(selected, func(other core.Decision) bool { return strings.EqualFold(other.Rule, decision.Rule) })
		switch {
		case !HasHeaderValues(&decision):
		case index < 0:
			selected = append(selected, decision)
		case decision.Tighter(selected[index]):
			selected[index] = decision
		}
	}
	return selected
}

// appendPolicyItem appends an item of RateLimit-Policy: the quota (q), and either its
// unit (qu) or its window (w). The draft allows only whole seconds in w.
func appendPolicyItem(dst []byte, decision *core.Decision) []byte {
	dst = appendQuotedName(dst, decision.Rule)
	dst = appendParameter(dst, 'q', decision.Limit)
	switch {
	case decision.IsInFlight():
		dst = append(dst, `;qu="concurrent-requests"`...)
	case decision.Window > 0 && decision.Window%time.Second == 0:
		dst = appendParameter(dst, 'w', ceilSeconds(decision.Window))
	}
	return dst
}

// appendStateItem appends an item of RateLimit: the available quota (a), and the
// seconds until a retry or a reset (w). It repeats them as r and t, their names in
// earlier drafts, which newer clients ignore.
func appendStateItem(dst []byte, decision *core.Decision) []byte {
	dst = appendQuotedName(dst, decision.Rule)
	dst = appendParameter(dst, 'a', decision.Remaining)
	dst = appendParameter(dst, 'r', decision.Remaining)
	delay := decision.ResetAfter
	if decision.RetryAfter > 0 {
		delay = decision.RetryAfter
	}
	canSucceed := decision.Allowed || decision.RetryAfter > 0
	if canSucceed && (delay > 0 || decision.Window > 0) {
		dst = appendParameter(dst, 'w', ceilSeconds(delay))
		dst = appendParameter(dst, 't', ceilSeconds(delay))
	}
	return dst
}

func appendParameter(dst []byte, name byte, value int64) []byte {
	return strconv.AppendInt(append(dst, ';', name, '='), value, 10)
}

// appendQuotedName appends name as a structured-field string (RFC 9651). Such a string
// can contain only ASCII, so other bytes and '%' are percent-encoded.
func appendQuotedName(dst []byte, name string) []byte {
	const hexDigits = "0123456789ABCDEF"
	dst = append(dst, '"')
	for _, char := range []byte(name) {
		switch {
		case char > '~' || char == '%':
			dst = append(dst, '%', hexDigits[char>>4], hexDigits[char&15])
		case char == '"' || char == '\\':
			dst = append(dst, '\\', char)
		default:
			dst = append(dst, char)
		}
	}
	return append(dst, '"')
}

package admin

import (
	"net/url"
	"slices"
)

// encodeLink returns a relative URL from alternating field names and values, and omits
// the fields whose value is empty. The URL has no path, so it works at any path where
// the handler is registered.
func encodeLink(namesAndValues ...string) string {
	fields := url.Values{}
	for pair := range slices.Chunk(namesAndValues, 2) {
		if pair[1] != "" {
			fields.Set(pair[0], pair[1])
		}
	}
	return "?" + fields.Encode()
}

// buildLink returns a URL with the query's rule, key and plan, and any further fields.
func (q query) buildLink(namesAndValues ...string) string {
	return encodeLink(append([]string{"rule", q.ruleName, "key", q.formatKeyField(), "plan", q.plan}, namesAndValues...)...)
}

// buildResultLink returns the URL to which a successful POST redirects.
func (q query) buildResultLink() string {
	if q.action == actionLookUp {
		return q.buildLink()
	}
	return q.buildLink("done", q.action)
}

// formatKeyField returns the value of the key field in links and forms, which is "" if
// the query has no key.
func (q query) formatKeyField() string {
	if !q.hasKey {
		return ""
	}
	return formatKey(q.key)
}

package admin

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// formatKey returns a representation of key that an operator can read, copy and
// submit, whatever bytes key contains. An unambiguous, printable key is returned
// unchanged, and any other key as a quoted Go string.
func formatKey(key string) string {
	isPrintable := utf8.ValidString(key) && !strings.ContainsFunc(key, func(r rune) bool { return !strconv.IsPrint(r) })
	if isPrintable && key != "" && key[0] != '"' && key == strings.TrimSpace(key) {
		return key
	}
	return strconv.Quote(key)
}

// parseKey is the inverse of formatKey.
func parseKey(text string) (string, error) {
	if !strings.HasPrefix(text, `"`) {
		return text, nil
	}
	key, err := strconv.Unquote(text)
	if err != nil {
		return "", newBadRequestError(`key: a key that starts with a quote must be a valid quoted Go string, such as "uid:\x00"`)
	}
	return key, nil
}

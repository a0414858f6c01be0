package rulefile

import (
	"fmt"
	"strings"
)

// newKeywordParser returns a function that parses text as one of keywords.
func newKeywordParser(keywords ...string) func(text string) (string, error) {
	return func(text string) (string, error) {
		if keyword, ok := matchKeyword(keywords, text); ok {
			return keyword, nil
		}
		return "", fmt.Errorf("%q is not %s", text, formatAlternatives(keywords))
	}
}

// matchKeyword returns the element of keywords that equals text after foldKeyword.
func matchKeyword(keywords []string, text string) (string, bool) {
	folded := foldKeyword(text)
	for _, keyword := range keywords {
		if foldKeyword(keyword) == folded {
			return keyword, true
		}
	}
	return "", false
}

// formatAlternatives returns keywords in the form "a, b or c".
func formatAlternatives(keywords []string) string {
	lastIndex := len(keywords) - 1
	if lastIndex == 0 {
		return keywords[0]
	}
	return strings.Join(keywords[:lastIndex], ", ") + " or " + keywords[lastIndex]
}

var separatorRemover = strings.NewReplacer("-", "", "_", "", " ", "")

// foldKeyword removes letter case and separators, so that "on-failure", "on_failure"
// and "On Failure" are equal.
func foldKeyword(keyword string) string { return separatorRemover.Replace(normalizeText(keyword)) }

// normalizeText converts text to lower case, trims it, and replaces each run of white
// space with one space.
func normalizeText(text string) string {
	return strings.Join(strings.Fields(strings.ToLower(text)), " ")
}

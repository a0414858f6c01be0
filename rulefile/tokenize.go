package rulefile

import (
	"regexp"
	"strings"

	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/token"
)

var (
	// blankLineIndentPattern matches the indentation of a blank or comment-only line.
	blankLineIndentPattern = regexp.MustCompile(`(?m)^[ \t]+(#|$)`)
	// paddingPattern matches the optional white space after "{", "[" or "," and before ":".
	paddingPattern = regexp.MustCompile(`[{\[,][ \t]+|\S[ \t]+:`)
	// mergeKeyPattern matches a merge key, with the !!merge tag that yq adds, if present.
	mergeKeyPattern = regexp.MustCompile(`(?:!!merge +)?<< *:[ \t]?`)
)

// tokenize returns the YAML tokens of text. It first rewrites the valid YAML that the
// lexer does not handle, mostly tabs, without changing any line number.
func tokenize(text string) token.Tokens {
	text = blankLineIndentPattern.ReplaceAllString(text, "$1")
	text = paddingPattern.ReplaceAllStringFunc(text, func(padding string) string { return strings.ReplaceAll(padding, "\t", "") })
	text = mergeKeyPattern.ReplaceAllString(text, "<<: ")
	return joinWrappedScalars(lexer.Tokenize(text))
}

// joinWrappedScalars joins the tokens of an unquoted scalar that spans several lines
// inside brackets. PyYAML writes such scalars, and the lexer returns a token for each line.
func joinWrappedScalars(tokens token.Tokens) token.Tokens {
	var joined token.Tokens
	var previous *token.Token // not nil inside brackets, because a bracket is a token
	bracketDepth := 0
	for _, t := range tokens {
		bracketDepth = updateBracketDepth(bracketDepth, t)
		isContinuation := bracketDepth > 0 && isPlainScalar(t) && isPlainScalar(previous) && t.NextType() != token.MappingValueType
		if isContinuation && len(previous.Value) <= maxScalarBytes {
			previous.Type = token.StringType
			previous.Value += " " + t.Value
			continue
		}
		joined.Add(t)
		previous = t
	}
	return joined
}

// isPlainScalar reports whether t is unquoted text other than the name of an anchor or alias.
func isPlainScalar(t *token.Token) bool {
	return t.Indicator == token.NotIndicator && t.PreviousType() != token.AnchorType && t.PreviousType() != token.AliasType
}

// updateBracketDepth returns the number of open brackets after t, given depth before t.
func updateBracketDepth(depth int, t *token.Token) int {
	switch t.Type {
	case token.SequenceStartType, token.MappingStartType:
		return depth + 1
	case token.SequenceEndType, token.MappingEndType:
		return max(depth-1, 0)
	default:
		return depth
	}
}

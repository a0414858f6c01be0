package lua

import (
	"iter"
	"slices"
	"strings"
)

// This tokenizer supports the Lua that the templates use: line comments, single-quoted
// strings without escapes, and decimal numbers.

// splitTokens returns the tokens of source. It omits comments, and returns each line
// break as a token.
func splitTokens(source string) []string {
	var tokens []string
	for line := range strings.Lines(source) {
		line = strings.TrimSpace(line)
		for line != "" && !strings.HasPrefix(line, "--") {
			size := measureToken(line)
			tokens = append(tokens, line[:size])
			line = strings.TrimLeft(line[size:], " ")
		}
		tokens = append(tokens, "\n")
	}
	return tokens
}

// measureToken returns the size in bytes of the token at the start of text.
func measureToken(text string) int {
	switch first := text[0]; {
	case first == '\'':
		return strings.IndexByte(text[1:], '\'') + len("''")
	case isDigit(first):
		return len(text) - len(strings.TrimLeft(text, "0123456789."))
	case first == '.':
		return len(text) - len(strings.TrimLeft(text, "."))
	case isLetter(first):
		size := 1
		for size < len(text) && isAlphanumeric(text[size]) {
			size++
		}
		return size
	case strings.IndexByte("=~<>", first) >= 0 && strings.HasPrefix(text[1:], "="):
		return len("==")
	}
	return 1
}

// findDeclarations yields the index of each token that declares a local, a loop
// variable or a parameter.
func findDeclarations(tokens []string) iter.Seq[int] {
	return func(yield func(int) bool) {
		for index, token := range tokens {
			next := index + 1
			switch {
			case token == "local" && tokens[next] == "function":
				next++
			case token == "function":
				next += slices.Index(tokens[next:], "(") + 1
			case token != "local" && token != "for":
				continue
			}
			for ; isName(tokens[next]); next += 2 {
				if !yield(next) {
					return
				}
				if tokens[next+1] != "," {
					break
				}
			}
		}
	}
}

// findVariables yields the index of each name that is not a table field. Keywords
// count as names.
func findVariables(tokens []string) iter.Seq[int] {
	return func(yield func(int) bool) {
		braceDepth := 0
		for index, token := range tokens {
			switch {
			case token == "{":
				braceDepth++
			case token == "}":
				braceDepth--
			case isName(token):
				isField := index > 0 && tokens[index-1] == "." || braceDepth > 0 && tokens[index+1] == "="
				if !isField && !yield(index) {
					return
				}
			}
		}
	}
}

func isName(token string) bool { return token != "" && isLetter(token[0]) }

func isLetter(c byte) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '_' }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isAlphanumeric(c byte) bool { return isLetter(c) || isDigit(c) }

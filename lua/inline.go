package lua

import (
	"bytes"
	"fmt"
	"iter"
	"strings"
	"unicode"
)

// scanLine yields the consecutive pieces of a line of Lua, up to any comment. A piece is a string
// literal, a name or number, or one other character.
func scanLine(line string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for line != "" && !strings.HasPrefix(line, "--") {
			size := 1
			switch {
			case line[0] == '\'':
				size = strings.IndexByte(line[1:], '\'') + len("''")
			case isWordCharacter(rune(line[0])):
				size = len(line) - len(strings.TrimLeftFunc(line, isWordCharacter))
			}
			if !yield(line[:size]) {
				return
			}
			line = line[size:]
		}
	}
}

func isWordCharacter(c rune) bool { return c == '_' || unicode.IsLetter(c) || unicode.IsDigit(c) }

// findLiteral returns the literal of the constant that piece names, or "" if it names none.
func findLiteral(piece string) string {
	if !unicode.IsUpper(rune(piece[0])) { // Most pieces need no map lookup.
		return ""
	}
	return literalByName[piece]
}

// declareConstants returns a Lua declaration, one to a line, of each constant that body uses.
func declareConstants(body string) string {
	isUsed := map[string]bool{}
	for line := range strings.Lines(body) {
		for piece := range scanLine(line) {
			if findLiteral(piece) != "" {
				isUsed[piece] = true
			}
		}
	}
	var declarations strings.Builder
	for _, constant := range constants {
		if isUsed[constant.name] {
			fmt.Fprintf(&declarations, "local %s = %s -- %s\n", constant.name, constant.literal, constant.description)
		}
	}
	return declarations.String()
}

// inlineConstants replaces each constant in source by its literal, so that it costs no
// instruction or upvalue, and removes the declarations and all comments. The line numbers do not
// change, so those in a Redis error can be looked up in the readable script.
func inlineConstants(source string) string {
	var result []byte
	for line := range strings.Lines(source) {
		declared, isDeclaration := strings.CutPrefix(line, "local ")
		name, _, _ := strings.Cut(declared, " ")
		if !isDeclaration || literalByName[name] == "" {
			result = appendInlined(result, strings.TrimSpace(line))
		}
		result = append(result, '\n')
	}
	return string(result)
}

// appendInlined appends a line without its comment, and with literals instead of constants.
func appendInlined(dst []byte, line string) []byte {
	for piece := range scanLine(line) {
		switch literal := findLiteral(piece); {
		case literal == "":
			dst = append(dst, piece...)
		case literal[0] == '-': // After another minus sign, it would start a comment.
			dst = append(dst, "("+literal+")"...)
		default:
			dst = append(dst, literal...)
		}
	}
	return bytes.TrimRight(dst, " ")
}

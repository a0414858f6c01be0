package rulefile

import (
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml/token"
)

const (
	maxFileBytes   = 256 << 10
	maxDepth       = 16      // nesting levels; a valid file needs at most 7
	maxScalarBytes = 256     // in one key or value
	maxTokens      = 30_000  // keys, values and punctuation
	tokensPerEntry = 3       // a key, a colon and a value
	maxValues      = 100_000 // with aliases expanded
)

// checkInputLimits records an error for the first token that is unsupported or that
// would make parsing expensive. The YAML parser is recursive, copies the path of keys
// into every value, and takes quadratic time in the number of keys in a mapping.
func (p *fileParser) checkInputLimits(tokens token.Tokens) {
	var nesting nestingTracker
	for i, t := range tokens {
		nesting.addToken(t)
		line := t.Position.Line
		switch {
		case t.Type == token.CommentType:
			continue
		case t.Type == token.TagType || t.Type == token.MappingKeyType:
			p.addErrorf(line, "%.40q: YAML tags and complex keys are not supported", t.Value)
		case nesting.depth() > maxDepth:
			p.addErrorf(line, "values are nested more than %d levels deep", maxDepth)
		case i > maxTokens:
			p.addErrorf(line, "the file is too long: the maximum is about %d entries", maxTokens/tokensPerEntry)
		case len(t.Value) > maxScalarBytes:
			p.addErrorf(line, "a key or value is longer than %d bytes", maxScalarBytes)
		case strings.ContainsRune(t.Value, utf8.RuneError) || strings.ContainsRune(t.Value, 0):
			p.addErrorf(line, "the text is not UTF-8: save the file as UTF-8")
		default:
			continue
		}
		return
	}
}

// A nestingTracker estimates the nesting depth from tokens, before they are parsed.
type nestingTracker struct {
	indents      []int // the column of each open block mapping or sequence
	bracketDepth int
	entryColumn  int // the column at which the current key or list entry starts
}

func (n *nestingTracker) addToken(t *token.Token) {
	if t.Prev == nil || t.Prev.Position.Line != t.Position.Line || t.Prev.Type == token.SequenceEntryType {
		n.entryColumn = t.Position.Column
	}
	n.bracketDepth = updateBracketDepth(n.bracketDepth, t)
	if t.Type != token.SequenceEntryType && t.Type != token.MappingValueType {
		return
	}
	// Outside brackets, an entry closes every block that is indented at least as far.
	for n.bracketDepth == 0 && len(n.indents) > 0 && n.indents[len(n.indents)-1] >= n.entryColumn {
		n.indents = n.indents[:len(n.indents)-1]
	}
	if n.bracketDepth == 0 || t.Type == token.SequenceEntryType {
		n.indents = append(n.indents, n.entryColumn)
	}
}

func (n *nestingTracker) depth() int { return len(n.indents) + n.bracketDepth }

// checkOneDocument records an error if tokens contain a second YAML document. It checks
// the tokens, because the parser drops everything after an empty document without an error.
func (p *fileParser) checkOneDocument(tokens token.Tokens) {
	hasContent := false
	endLine := 0 // the line of the marker that ends the first document
	for _, t := range tokens {
		switch {
		case t.Type == token.CommentType:
		case t.Type == token.DocumentHeaderType || t.Type == token.DocumentEndType:
			if hasContent && endLine == 0 {
				endLine = t.Position.Line
			}
		case endLine > 0:
			p.addErrorf(endLine, "a second document is not supported: put all rules in one document")
			return
		case t.Type == token.MappingValueType:
			hasContent = true
		}
	}
}

package rulefile

import (
	"errors"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var newlineNormalizer = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// readTree returns the root node of the only document in data. It returns nil if it
// records an error.
func (p *fileParser) readTree(data []byte) *node {
	documents, ok := p.parseYAML(data)
	if !ok {
		return nil
	}
	var root *node
	for _, document := range documents {
		if document.Body == nil || document.Body.Type() == ast.DirectiveType {
			continue
		}
		if root != nil {
			p.addErrorf(root.line, "unexpected text before the document that contains the rules")
		}
		builder := treeBuilder{fileParser: p, anchors: map[string]*node{}}
		root = builder.buildNode(document.Body)
	}
	switch {
	case root == nil:
		p.addErrorf(1, "the file is empty")
	case root.valueCount > maxValues:
		p.addErrorf(root.line, "the file has more than %d values after its aliases are expanded", maxValues)
	case len(p.errs) == 0:
		return root
	}
	return nil
}

// parseYAML decodes data as UTF-8 or UTF-16, checks the input limits, and runs the YAML
// parser, which also accepts JSON. It reports false if it records an error.
func (p *fileParser) parseYAML(data []byte) ([]*ast.DocumentNode, bool) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		p.addErrorf(0, "%w", err)
		return nil, false
	}
	text := newlineNormalizer.Replace(string(decoded)) // the lexer miscounts lines that end in CRLF
	tokens := tokenize(text)
	p.checkInputLimits(tokens)
	p.checkOneDocument(tokens)
	if len(p.errs) > 0 {
		return nil, false
	}
	// readEntries reports duplicate keys together with the file's other errors.
	parsed, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if syntaxErr, ok := errors.AsType[yaml.Error](err); ok && syntaxErr.GetToken() != nil {
		line := syntaxErr.GetToken().Position.Line
		p.addErrorf(line, "not valid YAML or JSON: %s%s", syntaxErr.GetMessage(), getSyntaxHint(text, line))
		return nil, false
	}
	if err != nil {
		p.addErrorf(0, "not valid YAML or JSON: %w", err)
		return nil, false
	}
	return parsed.Docs, true
}

// getSyntaxHint returns a suffix for a syntax error if the line has a no-break space,
// which looks like a space in an editor. Otherwise it returns "".
func getSyntaxHint(text string, line int) string {
	lines := strings.Split(text, "\n")
	if line >= 1 && line <= len(lines) && strings.Contains(lines[line-1], "\u00a0") {
		return "; the line has a no-break space, which is not white space in YAML"
	}
	return ""
}

package rulefile

import (
	"strings"

	"github.com/goccy/go-yaml/ast"
)

type nodeKind int

const (
	kindEmpty nodeKind = iota
	kindScalar
	kindMapping
	kindList
)

// String describes the kind in an error message.
func (k nodeKind) String() string {
	return [...]string{"nothing", "a single value", `"name: value" pairs`, "a list"}[k]
}

// A node is a YAML value, with its key if its parent is a mapping. A scalar keeps its
// source text, so YAML's implicit typing of values such as 010, 9:30 and no has no effect.
type node struct {
	key      string
	line     int
	kind     nodeKind
	text     string
	children []*node
	// valueCount counts the node and its descendants with aliases expanded. It saturates
	// at maxValues+1.
	valueCount int
}

func (n *node) addChild(child *node) {
	n.children = append(n.children, child)
	n.valueCount = min(n.valueCount+child.valueCount, maxValues+1)
}

// A treeBuilder converts the YAML parser's syntax tree to nodes. An alias shares the
// children of its anchor, so the expanded size of a file is known without expanding it.
type treeBuilder struct {
	*fileParser
	anchors     map[string]*node
	mergedCount int // the entries that all merge keys in the document have copied
}

func (b *treeBuilder) buildNode(source ast.Node) *node {
	n := &node{line: source.GetToken().Position.Line, valueCount: 1}
	switch source := source.(type) {
	case *ast.NullNode:
	case *ast.AnchorNode:
		anchor := b.buildNode(source.Value)
		b.anchors[source.Name.GetToken().Value] = anchor
		*n = *anchor // a copy, because fillMapping overwrites the key and line
	case *ast.AliasNode:
		name := source.Value.GetToken().Value
		if anchor := b.anchors[name]; anchor != nil {
			*n = *anchor
		} else {
			b.addErrorf(n.line, "the alias *%s has no anchor before it", name)
		}
	case *ast.SequenceNode:
		n.kind = kindList
		for _, item := range source.Values {
			n.addChild(b.buildNode(item))
		}
	case *ast.MappingNode:
		n.kind = kindMapping
		b.fillMapping(n, source.Values)
	case *ast.LiteralNode:
		n.kind = kindScalar
		n.text = strings.TrimSpace(source.Value.Value)
	default:
		n.kind = kindScalar
		n.text = strings.TrimSpace(source.GetToken().Value)
	}
	return n
}

// fillMapping adds pairs to mapping. It applies a merge key last, so that explicit keys
// take precedence.
func (b *treeBuilder) fillMapping(mapping *node, pairs []*ast.MappingValueNode) {
	var merge *node
	definedKeys := map[string]bool{}
	for _, pair := range pairs {
		key := b.buildNode(pair.Key)
		child := b.buildNode(pair.Value)
		child.key = key.text
		child.line = key.line
		switch {
		case !pair.Key.IsMergeKey():
			definedKeys[child.key] = true
			mapping.addChild(child)
		case merge != nil:
			b.addErrorf(child.line, "a second << is not allowed: merge several mappings with a list, as in <<: [*a, *b]")
		default:
			merge = child
		}
	}
	if merge != nil {
		b.applyMerge(mapping, merge, definedKeys)
	}
}

// applyMerge adds to mapping the entries of merge whose keys are not in definedKeys. If
// merge is a list of mappings, earlier mappings take precedence.
func (b *treeBuilder) applyMerge(mapping, merge *node, definedKeys map[string]bool) {
	sources := []*node{merge}
	if merge.kind == kindList {
		sources = merge.children
	}
	for _, source := range sources {
		if source.kind != kindMapping {
			b.addErrorf(merge.line, "<< can merge only mappings, such as *a or [*a, *b]")
			return
		}
		// Unlike an alias, a merge copies entries, so the total is bounded as it grows.
		b.mergedCount += len(source.children)
		if b.mergedCount > maxValues {
			mapping.valueCount = maxValues + 1 // makes readTree reject the file
			return
		}
		for _, child := range source.children {
			if !definedKeys[child.key] {
				mapping.addChild(child)
			}
		}
		// A separate loop keeps duplicate keys within source, for readEntries to report.
		for _, child := range source.children {
			definedKeys[child.key] = true
		}
	}
}

package rulefile

import "fmt"

// A nodeReader reads typed values from nodes. It starts each error message with
// errorPrefix, which names the rule that is being read.
type nodeReader struct {
	*fileParser
	errorPrefix string
}

// addNodeError records err at the line of n, with the key of n if it has one.
func (r nodeReader) addNodeError(n *node, err error) {
	if n.key != "" {
		err = fmt.Errorf("%s: %w", n.key, err)
	}
	r.addErrorf(n.line, "%s%w", r.errorPrefix, err)
}

// checkKind reports whether n has the expected kind, and records an error if not.
func (r nodeReader) checkKind(n *node, expected nodeKind) bool {
	if n.kind != expected {
		r.addNodeError(n, fmt.Errorf("expected %v, found %v", expected, n.kind))
	}
	return n.kind == expected
}

// readEntries returns the entries of the optional mapping n. An entry whose key equals
// an earlier key after normalizeKey is recorded as an error and omitted.
func (r nodeReader) readEntries(n *node, normalizeKey func(string) string) []*node {
	if n == nil || n.kind == kindEmpty || !r.checkKind(n, kindMapping) {
		return nil
	}
	var entries []*node
	lineByKey := map[string]int{}
	for _, child := range n.children {
		key := normalizeKey(child.key)
		if line, isDuplicate := lineByKey[key]; isDuplicate {
			r.addNodeError(child, fmt.Errorf("duplicate key: it is also on line %d", line))
			continue
		}
		lineByKey[key] = child.line
		entries = append(entries, child)
	}
	return entries
}

// readNamedEntries returns the entries of a mapping whose keys are rule or plan names,
// which are compared exactly.
func (r nodeReader) readNamedEntries(n *node) []*node {
	return r.readEntries(n, func(name string) string { return name })
}

// readFields returns the entries of the mapping n, indexed by the element of names that
// each key matches. It records an error for each key that matches none.
func (r nodeReader) readFields(n *node, names ...string) map[string]*node {
	fields := map[string]*node{}
	for _, child := range r.readEntries(n, foldKeyword) {
		if name, ok := matchKeyword(names, child.key); ok {
			fields[name] = child
		} else {
			r.addErrorf(child.line, "%sunknown field %q: use %s", r.errorPrefix, child.key, formatAlternatives(names))
		}
	}
	return fields
}

// readValue parses the optional scalar n. It returns the zero value and false if n is
// nil or invalid, and records an error if n is invalid.
func (r nodeReader) readValue[T any](n *node, parse func(string) (T, error)) (T, bool) {
	var zero T
	if n == nil || !r.checkKind(n, kindScalar) {
		return zero, false
	}
	value, err := parse(n.text)
	if err != nil {
		r.addNodeError(n, err)
		return zero, false
	}
	return value, true
}

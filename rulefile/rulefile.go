// Package rulefile reads a limiter's rules from a YAML or JSON file, once or
// whenever the file changes:
//
//	rules:
//	  login:
//	    algorithm: sliding-log
//	    limit: 5/min
//	    lockout: 30s
//
// docs/rules-file.md describes every field.
package rulefile

import (
	"fmt"
	"io"
	"os"

	"github.com/ratelimit/ratelimit/core"
)

// Load reads the file at path and parses it as [Parse] does.
func Load(path string) ([]core.Rule, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse returns the rules in data, which is up to 256 KiB of YAML or JSON. The rules
// are valid for [core.New]. If data is invalid, the error lists every validation
// error on its own line, in the form "name:line: cause".
func Parse(name string, data []byte) ([]core.Rule, error) {
	p := parseFile(name, data)
	if err := p.joinErrors(); err != nil {
		return nil, err
	}
	return p.rules, nil
}

// A fileParser accumulates the rules and the errors of one file. After an error, it
// substitutes a valid placeholder for the invalid value and continues, so that each
// error is reported exactly once.
type fileParser struct {
	fileName          string
	rules             []core.Rule
	lineByField       map[fieldPath]int
	rangeDescriptions map[fieldPath]string // the times of each schedule range, for Check
	errs              []parseError
}

// parseFile builds a node tree from data, reads rules from the tree, and lets core
// validate the rules.
func parseFile(name string, data []byte) *fileParser {
	p := &fileParser{fileName: name, lineByField: map[fieldPath]int{}, rangeDescriptions: map[fieldPath]string{}}
	if len(data) > maxFileBytes {
		p.addErrorf(0, "the file is larger than %d KiB", maxFileBytes>>10)
		return p
	}
	if root := p.readTree(data); root != nil {
		p.readRules(root)
	}
	if len(p.rules) > 0 {
		_, err := core.New(core.Config{Rules: p.rules})
		p.addCoreErrors(err)
	}
	return p
}

// readFile reads at most maxFileBytes+1 bytes, which is enough for parseFile to reject
// an oversized file.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading rules: %w", err)
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, maxFileBytes+1))
}

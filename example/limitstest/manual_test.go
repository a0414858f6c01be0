// Package limitstest shows how an application tests its own rate limits with
// testing/synctest. docs/testing.md contains a copy of limits_test.go.
package limitstest

import (
	"bytes"
	"os"
	"testing"
)

func TestManual_ContainsExampleTest(t *testing.T) {
	const (
		examplePath = "limits_test.go"
		pagePath    = "../../docs/testing.md"
	)
	if !bytes.Contains(readFile(t, pagePath), readFile(t, examplePath)) {
		t.Errorf("%s does not contain the current text of %s", pagePath, examplePath)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// Package proptest runs property tests reproducibly.
package proptest

import (
	"flag"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// Check checks property on caseCount cases from a fixed seed, and writes no failure files. The
// flags -rapid.checks and -rapid.seed (0 for a random seed) override these defaults. The
// settings are global, so tests that call Check must not be parallel.
func Check(t *testing.T, caseCount int, property func(*rapid.T)) {
	t.Helper()
	explicitFlags := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { explicitFlags[f.Name] = true })
	for name, value := range map[string]string{"rapid.checks": strconv.Itoa(caseCount), "rapid.seed": "1", "rapid.nofailfile": "true"} {
		if explicitFlags[name] {
			continue
		}
		// Unlike flag.Set, this does not mark the flag as set on the command line.
		if err := flag.Lookup(name).Value.Set(value); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, property)
}

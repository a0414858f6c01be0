package promlimit_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestDependencies_ExcludeOptionalLibraries(t *testing.T) {
	const prometheus, gin = "github.com/prometheus/", "github.com/gin-gonic/"
	for name, forbiddenPrefixes := range map[string][]string{
		"core":       {prometheus, gin},
		"middleware": {prometheus, gin},
		"ginlimit":   {prometheus},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../"+name).CombinedOutput()
			if err != nil {
				t.Fatalf("go list: %v\n%s", err, out)
			}
			for _, prefix := range forbiddenPrefixes {
				if strings.Contains(string(out), prefix) {
					t.Errorf("%s depends on %s", name, prefix)
				}
			}
		})
	}
}

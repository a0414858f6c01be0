package lua

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var updateGoldenFiles = flag.Bool("update", false, "rewrite the scripts in testdata")

// listGoldenVariants returns the variant of each script in testdata, by file name.
func listGoldenVariants() map[string]Variant {
	variants := map[string]Variant{
		"adjustments.lua": {Algorithms: 1<<len(algorithms) - 1, IsAdjustment: true},
		"multi_rule.lua":  {Algorithms: 1<<AlgorithmNumber("token_bucket") | 1<<AlgorithmNumber("in_flight"), IsMultiRule: true},
		"cross_slot.lua":  {Algorithms: 1 << AlgorithmNumber("fixed_window"), IsCrossSlot: true, UsesAppClock: true},
	}
	for number, algorithm := range algorithms {
		variants[algorithm.name()+".lua"] = Variant{Algorithms: 1 << number}
	}
	return variants
}

// indentSource indents each line of source by its block depth. The second and
// later lines of a statement are indented further.
func indentSource(source string) string {
	blockOpeners := []string{"then", "do", "repeat", "function", "else", "{"}
	blockClosers := []string{"end", "until", "else", "elseif", "}"}
	continuations := []string{"=", ",", "..", "*", "and", "or"}
	var result strings.Builder
	depth := 0
	braceDepth := 0
	isContinuation := false
	for line := range strings.Lines(source) {
		tokens := splitTokens(line)
		indent := depth
		if slices.Contains(blockClosers, tokens[0]) {
			indent--
		} else if isContinuation {
			indent += 2
		}
		if line != "\n" {
			result.WriteString(strings.Repeat("  ", indent))
		}
		result.WriteString(line)
		for _, token := range tokens {
			if slices.Contains(blockOpeners, token) {
				depth++
			}
			if slices.Contains(blockClosers, token) {
				depth--
			}
		}
		braceDepth += strings.Count(line, "{") - strings.Count(line, "}")
		isContinuation = braceDepth == 0 && len(tokens) > 1 && slices.Contains(continuations, tokens[len(tokens)-2])
	}
	return result.String()
}

func TestRenderSource_MatchesGoldenFiles(t *testing.T) {
	for file, variant := range listGoldenVariants() {
		path := filepath.Join("testdata", file)
		actual := indentSource(renderSource(variant))
		if *updateGoldenFiles {
			if err := os.WriteFile(path, []byte(actual), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		expected, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if actual != string(expected) {
			t.Errorf(`%s differs from the rendered script: run "go test ./lua -update" and review the diff`, path)
		}
	}
}

func TestGoldenFiles_UseEveryConstant(t *testing.T) {
	var sources strings.Builder
	for _, variant := range listGoldenVariants() {
		sources.WriteString(renderSource(variant))
	}
	for _, constant := range constants {
		if !strings.Contains(sources.String(), "local "+constant.name+" =") {
			t.Errorf("no script in testdata uses the constant %s", constant.name)
		}
	}
}

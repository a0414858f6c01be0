package acceptance

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	// These imports keep the snippets' dependencies in go.mod.
	_ "go.opentelemetry.io/otel/metric"
	_ "google.golang.org/grpc"

	_ "github.com/ratelimit/ratelimit/promlimit"
	"github.com/ratelimit/ratelimit/rulefile"
)

// snippetTemplate wraps a snippet that is not a complete file in a function body.
const snippetTemplate = `package snippet

import (
	"context"; "errors"; "expvar"; "fmt"; "log"; "log/slog"; "net/http"; "os"; "strconv"; "strings"; "time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"MODULE/admin"; "MODULE/core"; "MODULE/ginlimit"; "MODULE/middleware"; "MODULE/outbound"
	"MODULE/promlimit"; "MODULE/rulefile"; "MODULE/shed"
)

var (
	ctx     context.Context
	lim     *core.Limiter
	rdb     *redis.Client
	mux     *http.ServeMux
	handler http.Handler
	router  *gin.Engine
)

func _() {
//line %s:%d
%s
}`

func listPages(t *testing.T) []string {
	rootPages, err := filepath.Glob("../*.md")
	assertNoError(t, err)
	manual, err := filepath.Glob("../docs/*.md")
	assertNoError(t, err)
	return append(rootPages, manual...)
}

// forEachCodeBlock calls visit for each fenced code block with the given language, in all pages.
func forEachCodeBlock(t *testing.T, language string, visit func(page string, line int, code string)) {
	fence := regexp.MustCompile("(?ms)^ *```" + language + "\n(.*?)^ *```")
	found := false
	for _, page := range listPages(t) {
		text := readFile(t, page)
		for _, match := range fence.FindAllStringSubmatchIndex(text, -1) {
			found = true
			visit(page, 1+strings.Count(text[:match[2]], "\n"), text[match[2]:match[3]])
		}
	}
	if !found {
		t.Fatalf("the docs have no %s code block", language)
	}
}

func TestDocs_GoSnippetsCompile(t *testing.T) {
	dir := t.TempDir()
	overlay := map[string]string{}
	packages := []string{}
	forEachCodeBlock(t, "go", func(page string, line int, code string) {
		if !strings.HasPrefix(code, "package ") {
			code = fmt.Sprintf(strings.ReplaceAll(snippetTemplate, "MODULE", modulePath), filepath.Base(page), line, code)
		}
		name := fmt.Sprint("snippet", len(packages))
		overlay[name+"/snippet.go"], packages = filepath.Join(dir, name), append(packages, "./"+name)
		writeFile(t, filepath.Join(dir, name), code)
	})
	config, err := json.Marshal(map[string]map[string]string{"Replace": overlay})
	assertNoError(t, err)
	writeFile(t, filepath.Join(dir, "overlay.json"), string(config))

	// Snippets have unused variables and imports, so the build always fails. Only other errors count.
	output, _ := exec.Command("go", append([]string{"build", "-gcflags=-e", "-overlay", filepath.Join(dir, "overlay.json")}, packages...)...).CombinedOutput()
	ignoredOutput := regexp.MustCompile(`^#|^go: downloading|and not used`)
	for line := range strings.Lines(string(output)) {
		if !ignoredOutput.MatchString(line) {
			t.Error(strings.TrimSpace(line))
		}
	}
	if !strings.Contains(string(output), "and not used") {
		t.Errorf("the compiler did not run: %s", output)
	}
}

func TestDocs_RulesFilesParse(t *testing.T) {
	forEachCodeBlock(t, "yaml", func(page string, line int, code string) {
		if regexp.MustCompile(`(?m)^rules:`).MatchString(code) {
			if _, err := rulefile.Parse("snippet", []byte(code)); err != nil {
				t.Errorf("%s:%d: %v", page, line, err)
			}
		}
	})
}

func TestDocs_LinksResolve(t *testing.T) {
	for _, page := range listPages(t) {
		for _, link := range linkPattern.FindAllStringSubmatch(readProse(t, page), -1) {
			if strings.Contains(link[1], ":") {
				continue // External URLs are not checked.
			}
			relativePath, anchor, hasAnchor := strings.Cut(link[1], "#")
			target := page
			if relativePath != "" {
				target = filepath.Join(filepath.Dir(page), relativePath)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: link %s: %v", page, link[1], err)
			} else if hasAnchor && !listAnchors(t, target)[anchor] {
				t.Errorf("%s: link %s: %s has no heading with the anchor %q", page, link[1], target, anchor)
			}
		}
	}
}

var (
	linkPattern        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	codeBlockPattern   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	headingPattern     = regexp.MustCompile(`(?m)^#{1,6} +(.*\S)`)
	punctuationPattern = regexp.MustCompile(`[^\pL\pN _-]`)
)

// readProse returns the text of page without its fenced code blocks.
func readProse(t *testing.T, page string) string {
	return codeBlockPattern.ReplaceAllString(readFile(t, page), "")
}

// listAnchors returns the set of anchors that GitHub generates for the headings of page.
func listAnchors(t *testing.T, page string) map[string]bool {
	anchors := map[string]bool{}
	for _, heading := range headingPattern.FindAllStringSubmatch(readProse(t, page), -1) {
		title := punctuationPattern.ReplaceAllString(linkPattern.ReplaceAllString(heading[1], ""), "")
		base := strings.ReplaceAll(strings.ToLower(title), " ", "-")
		anchor := base
		for duplicateCount := 1; anchors[anchor]; duplicateCount++ {
			anchor = fmt.Sprint(base, "-", duplicateCount)
		}
		anchors[anchor] = true
	}
	return anchors
}

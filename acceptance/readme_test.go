package acceptance

import (
	"bufio"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

func TestReadme_FirstProgramSendsDocumentedResponse(t *testing.T) {
	requireProgram(t, "curl")
	const readmeAddr = "localhost:8080"
	readme := readFile(t, "../README.md")
	program := findSubmatch(t, readme, "(?s)```go\n(.*?)```")
	url := findSubmatch(t, readme, "`curl -i '([^']+)'`")
	expected := parseResponse(t, findSubmatch(t, readme, "(?s)```http\n(.*?)```"))

	// The README's port may be in use, so both the program and curl get a free one.
	if !strings.Contains(program, readmeAddr) || !strings.HasPrefix(url, readmeAddr+"/") {
		t.Fatalf("the README's first program and its curl URL %q must both use %s", url, readmeAddr)
	}
	addr, err := redistest.FreeAddr()
	assertNoError(t, err)
	startProgram(t, strings.ReplaceAll(program, readmeAddr, addr))
	waitUntilListening(t, addr)

	start := time.Now()
	output := runCurl(t, "-i", strings.Replace(url, readmeAddr, addr, 1))
	elapsedSeconds := int64(time.Since(start).Seconds())

	allowed, rejected, _ := strings.CutLast(output, "HTTP/1.1 ")
	if strings.Count(allowed, "HTTP/1.1 200 OK") != 3 || strings.Count(allowed, "\r\n\r\nhello\n") != 3 {
		t.Fatalf("expected three responses with the body \"hello\" before the last response:\n%s", output)
	}
	// runCurl trims the newline that ends the body.
	actual := parseResponse(t, "HTTP/1.1 "+rejected+"\n")
	if actual.status != expected.status || actual.body != expected.body {
		t.Errorf("the last response is %s %q, expected %s %q", actual.status, actual.body, expected.status, expected.body)
	}
	if !maps.EqualFunc(actual.header, expected.header, slices.Equal) {
		t.Errorf("the headers are %v, expected %v", actual.header, expected.header)
	}
	assertSecondsNear(t, "Retry-After", actual.retryAfter, expected.retryAfter, elapsedSeconds)
	// Date and X-RateLimit-Reset are rounded separately, which adds one second of tolerance.
	assertSecondsNear(t, "X-RateLimit-Reset minus Date", actual.resetAfter, expected.resetAfter, elapsedSeconds+1)
}

// A parsedResponse is a 429 response whose time-dependent headers are separated from the others.
type parsedResponse struct {
	status     string
	body       string
	header     http.Header // without Date, Retry-After and X-RateLimit-Reset
	retryAfter int64       // in seconds
	resetAfter int64       // X-RateLimit-Reset minus Date, in seconds
}

func parseResponse(t *testing.T, text string) parsedResponse {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(strings.NewReader(text)), nil)
	assertNoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	assertNoError(t, err)

	removeHeader := func(name string) string {
		defer response.Header.Del(name)
		return response.Header.Get(name)
	}
	date, err := http.ParseTime(removeHeader("Date"))
	assertNoError(t, err)
	retryAfter, err := strconv.ParseInt(removeHeader("Retry-After"), 10, 64)
	assertNoError(t, err)
	resetAt, err := strconv.ParseInt(removeHeader("X-RateLimit-Reset"), 10, 64)
	assertNoError(t, err)
	return parsedResponse{
		status: response.Status, body: string(body), header: response.Header,
		retryAfter: retryAfter, resetAfter: resetAt - date.Unix(),
	}
}

func assertSecondsNear(t *testing.T, name string, actual, expected, tolerance int64) {
	t.Helper()
	if actual < expected-tolerance || actual > expected+tolerance {
		t.Errorf("%s is %d s, expected %d s with a tolerance of %d s", name, actual, expected, tolerance)
	}
}

// findSubmatch returns the first group of the first match of pattern in text.
func findSubmatch(t *testing.T, text, pattern string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no match for %q", pattern)
	}
	return match[1]
}

// startProgram compiles the Go program in source, and runs it until the test ends.
func startProgram(t *testing.T, source string) {
	t.Helper()
	directory := t.TempDir()
	sourcePath := filepath.Join(directory, "main.go")
	binaryPath := filepath.Join(directory, "program")
	writeFile(t, sourcePath, source)
	runCommand(t, ".", "go", "build", "-o", binaryPath, sourcePath)

	process := exec.Command(binaryPath)
	process.Stderr = t.Output()
	assertNoError(t, process.Start())
	t.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
}

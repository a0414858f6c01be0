package example_test

import (
	"bufio"
	"cmp"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

var serverNames = []string{"gin", "stdlib"}

func TestExampleServers_EnforceLimits(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the servers are stopped with a signal")
	}
	binDirectory := t.TempDir()
	if output, err := exec.Command("go", "build", "-o", binDirectory, "./gin", "./stdlib").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for _, name := range serverNames {
		t.Run(name, func(t *testing.T) { assertRoutes(t, startServer(t, filepath.Join(binDirectory, name))) })
		t.Run(name+" with rules.yaml", func(t *testing.T) {
			assertRoutes(t, startServer(t, filepath.Join(binDirectory, name), "-rules", "rules.yaml"))
		})
	}
	t.Run("both on one Redis", func(t *testing.T) { assertSharedLimit(t, binDirectory) })
}

func assertRoutes(t *testing.T, s server) {
	url := s.url
	for path, expectedLimit := range map[string]string{"/api/test": "10", "/search": "10", "/export": "11", "/v1/usage": "100", "/v1/search/orders": "10", "/slow": "", "/healthz": ""} {
		if status, header, _ := sendRequest(t, http.MethodGet, url+path); status != 200 || header.Get("X-RateLimit-Limit") != expectedLimit {
			t.Errorf("%s: status %d with headers %v, expected 200 with X-RateLimit-Limit %q", path, status, header, expectedLimit)
		}
	}
	for range 5 {
		sendRequest(t, http.MethodPost, url+"/login")
	}
	if status, _, body := sendRequest(t, http.MethodPost, url+"/login"); status != 429 || !strings.HasPrefix(body, "Too many failed logins") {
		t.Errorf("the sixth login returned %d %q, expected 429 with the custom body", status, body)
	}
	if _, _, metrics := sendRequest(t, http.MethodGet, url+"/metrics"); !strings.Contains(metrics, `rule="login"`) {
		t.Error("/metrics has no series for the login rule")
	}
	_, _, page := sendRequest(t, http.MethodGet, s.adminURL)
	if !strings.Contains(page, "ip:127.0.0.1") || !strings.Contains(page, "locked out") || !strings.Contains(page, "Load shedding") {
		t.Errorf("the admin page does not show the locked-out client or the shedder:\n%s", page)
	}
}

// assertSharedLimit checks that two servers on one Redis enforce one limit. It extends the window
// to an hour, so that the admitted count does not depend on the machine's speed.
func assertSharedLimit(t *testing.T, binDirectory string) {
	source, err := os.ReadFile("rules.yaml")
	if err != nil {
		t.Fatal(err)
	}
	rules := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(rules, []byte(strings.Replace(string(source), " 10/s", " 300/h", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	redis := redistest.Start(t).Addr
	urls := []string{
		startServer(t, filepath.Join(binDirectory, "gin"), "-rules", rules, "-redis", redis).url,
		startServer(t, filepath.Join(binDirectory, "stdlib"), "-rules", rules, "-redis", "redis://"+redis+"/0").url,
	}
	var admitted atomic.Int64
	var callers sync.WaitGroup
	for i := range 40 {
		callers.Go(func() {
			for range 25 {
				if status, _, _ := sendRequest(t, http.MethodGet, urls[i%2]+"/api/test"); status == 200 {
					admitted.Add(1)
				}
			}
		})
	}
	callers.Wait()
	if admitted.Load() != 300 {
		t.Errorf("%d of 1000 requests were admitted, expected 300", admitted.Load())
	}
}

type server struct{ url, adminURL string }

// startServer runs binary until the test ends, and then checks that it exits without an error.
func startServer(t *testing.T, binary string, args ...string) server {
	process := exec.Command(binary, append(args, "-addr", "127.0.0.1:0")...)
	process.Stderr = t.Output()
	output, err := process.StdoutPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		http.DefaultClient.CloseIdleConnections()
		_ = process.Process.Signal(os.Interrupt)
		if err := process.Wait(); err != nil {
			t.Errorf("%s: %v", binary, err)
		}
	})
	urlPattern := regexp.MustCompile(`http://[\d.]+:\d+`)
	s := server{}
	for lines := bufio.NewScanner(output); s.adminURL == "" && lines.Scan(); {
		found := urlPattern.FindString(lines.Text())
		s.url = cmp.Or(s.url, found)
		if found != s.url {
			s.adminURL = found
		}
	}
	return s
}

func sendRequest(t *testing.T, method, url string) (status int, header http.Header, body string) {
	r, _ := http.NewRequestWithContext(t.Context(), method, url, nil)
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Error(err)
		return 0, nil, ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, response.Header, string(text)
}

package acceptance

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
	"github.com/ratelimit/ratelimit/middleware"
)

const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	proxy_cache_path cache keys_zone=responses:1m;
	server {
		listen %s;
		location / {
			proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
			proxy_pass %[2]s;
		}
		location /cached/ {
			proxy_cache responses;
			proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
			proxy_pass %[2]s;
		}
	}
}`

func startNginx(t *testing.T, upstream string) (url string) {
	addr, err := redistest.FreeAddr()
	assertNoError(t, err)
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "nginx.conf"), fmt.Sprintf(nginxConfig, addr, upstream))
	nginx := exec.Command("nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	nginx.Stderr = os.Stderr
	assertNoError(t, nginx.Start())
	t.Cleanup(func() { _, _ = nginx.Process.Kill(), nginx.Wait() })
	waitUntilListening(t, addr)
	return "http://" + addr
}

// newOneRequestHandlers returns a handler for each adapter that trusts nginx, and allows one
// request per client address.
func newOneRequestHandlers() map[string]http.Handler {
	limit := core.FixedWindow(1, time.Hour)
	router := gin.Default()
	router.GET("/*page", ginlimit.Limit(limit, ginlimit.ByIP(), ginlimit.TrustProxies("127.0.0.1")), gin.WrapH(helloHandler))
	return map[string]http.Handler{
		"net/http": middleware.Limit(limit, middleware.ByIP(), middleware.TrustProxies("127.0.0.1"))(helloHandler),
		"gin":      router,
	}
}

func TestNginx_LimitsByForwardedAddress(t *testing.T) {
	requireProgram(t, "nginx")
	requireProgram(t, "curl")
	for name, app := range newOneRequestHandlers() {
		server := httptest.NewServer(app)
		defer server.Close()
		proxy := startNginx(t, server.URL)
		for _, request := range []struct{ url, sourceIP, forwardedFor, expected string }{
			{proxy, "127.0.0.2", "", "200"},
			{proxy, "127.0.0.2", "", "429"},
			{proxy, "127.0.0.2", "203.0.113.7", "429"},
			{server.URL, "127.0.0.2", "203.0.113.7", "429"},
			{proxy, "127.0.0.3", "127.0.0.2", "200"},
		} {
			actual := runCurl(t, "--interface", request.sourceIP, "-H", "X-Forwarded-For: "+request.forwardedFor, "-o", os.DevNull, "-w", "%{http_code}", request.url)
			if actual != request.expected {
				t.Errorf("%s: %+v: actual status is %s", name, request, actual)
			}
		}
	}
}

func TestNginx_DoesNotCacheRejections(t *testing.T) {
	requireProgram(t, "nginx")
	requireProgram(t, "curl")
	for name, app := range newOneRequestHandlers() {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "public, max-age=60")
			w.Header().Set("X-Accel-Expires", "60")
			app.ServeHTTP(w, r)
		}))
		defer server.Close()
		proxy := startNginx(t, server.URL)
		for _, request := range []struct{ page, sourceIP, expected string }{
			{"a", "127.0.0.2", "200"},
			{"a", "127.0.0.2", "200"}, // from the cache
			{"b", "127.0.0.2", "429"},
			{"b", "127.0.0.3", "200"},
		} {
			if actual := runCurl(t, "--interface", request.sourceIP, "-o", os.DevNull, "-w", "%{http_code}", proxy+"/cached/"+request.page); actual != request.expected {
				t.Errorf("%s: %+v: actual status is %s", name, request, actual)
			}
		}
	}
}

func runCurl(t *testing.T, args ...string) string {
	return runCommand(t, ".", append([]string{"curl", "--silent", "--noproxy", "*", "--max-time", "60"}, args...)...)
}

// Without a Retry-After header, curl would retry after 1 s and be rejected again.
func TestCurl_WaitsForRetryAfter(t *testing.T) {
	requireProgram(t, "curl")
	server := httptest.NewServer(middleware.Limit(core.FixedWindow(1, 2500*time.Millisecond), middleware.ByIP())(helloHandler))
	defer server.Close()
	runCurl(t, server.URL)
	if actual := runCurl(t, "--retry", "1", server.URL); !strings.HasSuffix(actual, "hello") {
		t.Errorf("the retry printed %q, expected the suffix \"hello\"", actual)
	}
}

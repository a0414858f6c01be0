// Package demo holds the code that the two example servers share: flags, the limiter, the admin
// page and graceful shutdown.
package demo

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/example/internal/local"
	"github.com/ratelimit/ratelimit/promlimit"
	"github.com/ratelimit/ratelimit/rulefile"
	"github.com/ratelimit/ratelimit/shed"
)

var (
	addr      = flag.String("addr", "127.0.0.1:8080", "address to listen on")
	adminAddr = flag.String("admin", "127.0.0.1:0", "loopback address of the admin page")
	redisAddr = flag.String("redis", "", "Redis URL or host:port (default: count in memory)")
	rulesPath = flag.String("rules", "", "rules file to load and watch, such as example/rules.yaml")
)

const instructions = `Listening on URL. Try:

  # fixed window, 10 requests per second for the route
  curl -s -o /dev/null -w '%{http_code} ' 'URL/api/test?[1-12]'
  # token bucket for each IP address, with a burst of 10
  curl -si 'URL/search?[1-12]'
  # leaky bucket: requests are delayed to two per second
  curl -s 'URL/export?[1-6]'
  # sliding log of failed logins, with a lockout and a custom 429
  curl -s -d password=wrong 'URL/login?[1-7]'
  # three rules: site, user (sliding window) and route
  curl -si -H 'X-User: 1001' URL/v1/orders
  # nested middleware: rejected searches do not count against the user's limit
  curl -s -H 'X-User: 7' 'URL/v1/search/orders?[1-15]' URL/v1/usage
  # load shedding: requests beyond a slow backend's capacity receive 503 immediately
  curl -sZ --parallel-immediate --parallel-max 100 -o /dev/null -w '%{http_code}\n' 'URL/slow?[1-2000]' 2>/dev/null | sort | uniq -c
  curl -s URL/metrics | grep ^ratelimit

To see the rejected keys, and to reset or block them, open the admin page at ADMIN

`

// A RouterFactory builds a server's handler.
type RouterFactory func(*core.Limiter, *shed.Shedder) http.Handler

// Run parses the flags, and serves the handler from newRouter until the process is interrupted.
func Run(newRouter RouterFactory) {
	flag.Parse()
	if err := runServers(newRouter); err != nil {
		log.Fatal(err)
	}
}

func runServers(newRouter RouterFactory) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	store, err := openStore(*redisAddr)
	if err != nil {
		return err
	}
	lim, err := core.New(core.Config{Store: store, Rules: defaultRules})
	if err != nil {
		return err
	}
	prometheus.MustRegister(promlimit.New(lim))
	shedder := shed.New(shed.Config{})
	handler := newRouter(lim, shedder)
	adminPage, err := admin.New(lim, admin.Config{Authorize: local.IsLocalRequest, Shedders: map[string]*shed.Shedder{"slow": shedder}})
	if err != nil {
		return err
	}
	if *rulesPath != "" {
		if err := rulefile.Watch(ctx, lim, *rulesPath); err != nil {
			return err
		}
	}
	return serveUntilDone(ctx, handler, adminPage)
}

func openStore(address string) (core.Store, error) {
	if address == "" {
		return core.NewMemoryStore(), nil
	}
	if !strings.Contains(address, "://") {
		address = "redis://" + address
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return nil, fmt.Errorf("-redis: %w", err)
	}
	return core.NewRedisStore(redis.NewClient(options)), nil
}

func serveUntilDone(ctx context.Context, handler, adminPage http.Handler) error {
	serveErrors := make(chan error, 2)
	server, err := startServer(*addr, handler, serveErrors)
	if err != nil {
		return err
	}
	adminServer, err := startServer(*adminAddr, adminPage, serveErrors)
	if err != nil {
		return fmt.Errorf("-admin: %w", err)
	}
	fmt.Print(strings.NewReplacer("URL", "http://"+server.Addr, "ADMIN", "http://"+adminServer.Addr).Replace(instructions))

	select {
	case err := <-serveErrors:
		return err
	case <-ctx.Done():
	}
	shutdownCtx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(server.Shutdown(shutdownCtx), adminServer.Close())
}

func startServer(address string, handler http.Handler, serveErrors chan<- error) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	server := &http.Server{Addr: listener.Addr().String(), Handler: handler, ReadHeaderTimeout: 5 * time.Second}
	go func() { serveErrors <- server.Serve(listener) }()
	return server, nil
}

// Paidapi is a multi-tenant gin server. It has per-customer limits, quotas per billing month, token
// costs that are settled after the work, a usage endpoint and the admin page. docs/paid-api.md
// explains it.
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/example/internal/local"
)

const instructions = `Try:

  curl -s -H 'X-API-Key: hobby-key' -d prompt=hello http://%[1]s/v1/complete
  curl -s -H 'X-API-Key: hobby-key' http://%[1]s/v1/usage
  curl -s -H 'X-API-Key: hobby-key' 'http://%[1]s/v1/models?[1-12]'

The admin page is at http://%[2]s
`

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "address to listen on")
	adminAddr := flag.String("admin", "127.0.0.1:8081", "loopback address of the admin page")
	redisAddr := flag.String("redis", "", "host:port of Redis, which keeps quotas across restarts (default: count in memory)")
	flag.Parse()
	gin.SetMode(gin.ReleaseMode)

	config := core.Config{Rules: rules}
	if *redisAddr != "" {
		config.Store = core.NewRedisStore(redis.NewClient(&redis.Options{Addr: *redisAddr}))
	}
	lim, err := core.New(config)
	if err != nil {
		log.Fatal(err)
	}
	adminPage, err := admin.New(lim, admin.Config{Authorize: local.IsLocalRequest})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf(instructions, *addr, *adminAddr)
	go serve(*adminAddr, adminPage)
	serve(*addr, newRouter(lim))
}

func serve(addr string, handler http.Handler) {
	server := &http.Server{Addr: addr, Handler: handler, ReadHeaderTimeout: 5 * time.Second}
	log.Fatal(server.ListenAndServe())
}

// Newuser starts a rate-limited server with each adapter, and prints the statuses of three requests
// to each.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	"github.com/ratelimit/ratelimit/middleware"
)

func main() {
	limit := core.FixedWindow(2, time.Hour)

	mux := http.NewServeMux()
	mux.HandleFunc("GET /", func(http.ResponseWriter, *http.Request) {})
	printStatuses(middleware.Limit(limit, middleware.ByIP())(mux))

	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.GET("/", ginlimit.Limit(limit, ginlimit.ByIP()), func(*gin.Context) {})
	printStatuses(router)
}

func printStatuses(app http.Handler) {
	server := httptest.NewServer(app)
	defer server.Close()
	for range 3 {
		response, err := http.Get(server.URL)
		if err != nil {
			log.Fatal(err)
		}
		response.Body.Close()
		fmt.Print(response.StatusCode, " ")
	}
}

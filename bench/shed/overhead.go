package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/ginlimit"
	"github.com/ratelimit/ratelimit/middleware"
	"github.com/ratelimit/ratelimit/shed"
)

func benchmarkOverhead() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /orders/{id}", func(http.ResponseWriter, *http.Request) {})
	newEngine := func(middlewares ...gin.HandlerFunc) http.Handler {
		app := gin.New()
		app.Use(middlewares...).GET("/orders/:id", func(*gin.Context) {})
		return app
	}
	gin.SetMode(gin.ReleaseMode)
	printOverhead("net/http", mux, middleware.Shed(shed.New(shed.Config{}))(mux))
	printOverhead("gin", newEngine(), newEngine(ginlimit.Shed(shed.New(shed.Config{}))))
}

// printOverhead times bare and withShedder alternately, and prints the median difference per
// request.
func printOverhead(name string, bare, withShedder http.Handler) {
	const requestCount = 200_000
	w := httptest.NewRecorder()
	r := httptest.NewRequest(http.MethodGet, "/orders/7", nil)
	measureNanoseconds := func(h http.Handler) float64 {
		runtime.GC()
		start := time.Now()
		for range requestCount {
			h.ServeHTTP(w, r)
		}
		return float64(time.Since(start)) / requestCount
	}
	countAllocations := func(h http.Handler) float64 { return testing.AllocsPerRun(1000, func() { h.ServeHTTP(w, r) }) }
	var differences []float64
	for range 9 {
		differences = append(differences, measureNanoseconds(withShedder)-measureNanoseconds(bare))
	}
	fmt.Printf("%-9s adds %.0f ns and %.0f allocation\n", name, slices.Sorted(slices.Values(differences))[len(differences)/2], countAllocations(withShedder)-countAllocations(bare))
}

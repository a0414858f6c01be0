package middleware_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/ratelimit/ratelimit/middleware"
	"github.com/ratelimit/ratelimit/shed"
)

func ExampleShed() {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /checkout", func(http.ResponseWriter, *http.Request) {})

	app := middleware.Shed(shed.New(shed.Config{}),
		middleware.ShedPriority(func(r *http.Request) shed.Priority {
			if r.URL.Path == "/checkout" {
				return shed.Critical
			}
			return shed.Normal
		}),
	)(mux)

	w := httptest.NewRecorder()
	app.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/checkout", nil))
	fmt.Println(w.Code)
	// Output: 200
}

package ginlimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/ginlimit"
	"github.com/ratelimit/ratelimit/shed"
)

func ExampleShed() {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(ginlimit.Shed(shed.New(shed.Config{}),
		ginlimit.ShedSkip(func(c *gin.Context) bool { return c.FullPath() == "/healthz" }),
	))
	router.GET("/search", func(*gin.Context) {})

	w := httptest.NewRecorder()
	router.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/search", nil))
	fmt.Println(w.Code)
	// Output: 200
}

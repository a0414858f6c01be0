package admin_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/core"
)

func ExampleNew() {
	lim, err := core.New(core.Config{Rules: []core.Rule{{Name: "api", Limit: core.FixedWindow(100, time.Hour)}}})
	if err != nil {
		log.Fatal(err)
	}
	page, err := admin.New(lim, admin.Config{
		Authorize: func(r *http.Request) bool { return r.Header.Get("X-Staff") != "" }, // set by your sign-on proxy
	})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/debug/limits", page)

	r := httptest.NewRequest(http.MethodPost, "/debug/limits?action=block&rule=api&key=uid:9&duration=1h", nil)
	r.Header.Set("X-Staff", "ada")
	mux.ServeHTTP(httptest.NewRecorder(), r)

	d, _ := lim.Allow(context.Background(), "api", "uid:9")
	fmt.Println(d.Reason)
	// Output: blocked
}

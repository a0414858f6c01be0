package admin_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/middleware"
)

// BenchmarkTracking measures the middleware with and without the admin page's tracker, for 10,000 clients.
func BenchmarkTracking(b *testing.B) {
	for _, tracked := range []bool{false, true} {
		b.Run(fmt.Sprint("tracked=", tracked), func(b *testing.B) {
			lim, err := core.New(core.Config{Rules: []core.Rule{{Name: "api", Limit: core.FixedWindow(1e9, time.Hour)}}})
			if err == nil && tracked {
				_, err = admin.New(lim, admin.Config{Authorize: authorizeAll})
			}
			if err != nil {
				b.Fatal(err)
			}
			app := middleware.New(lim, middleware.Rule("api", middleware.ByIP()))(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			peers := make([]string, 10_000)
			for i := range peers {
				peers[i] = fmt.Sprintf("198.18.%d.%d:443", i/256, i%256)
			}
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				w := httptest.NewRecorder()
				r := newGetRequest("")
				for i := 0; pb.Next(); i++ {
					r.RemoteAddr = peers[i%len(peers)]
					clear(w.Header())
					app.ServeHTTP(w, r)
				}
			})
		})
	}
}

package middleware_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/middleware"
)

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

// sendRequest sends a GET request, and prints the status and the remaining limit.
func sendRequest(h http.Handler, target string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
}

func queryValue(name string) func(*http.Request) string {
	return func(r *http.Request) string { return r.URL.Query().Get(name) }
}

func ExampleLimit() {
	h := middleware.Limit(core.TokenBucket(10, time.Hour, 2), middleware.ByIP())(hello)
	for range 3 {
		sendRequest(h, "/")
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
}

func ExampleNew() {
	limiter, err := core.New(core.Config{Rules: []core.Rule{
		{Name: "site", Limit: core.TokenBucket(1000, time.Second, 1000)},
		{Name: "user", Limit: core.SlidingWindow(1, time.Hour), Plans: map[string]core.Limit{
			"pro": core.SlidingWindow(100, time.Hour),
		}},
	}})
	if err != nil {
		log.Fatal(err)
	}
	h := middleware.New(limiter,
		middleware.Rule("site", middleware.Global()),
		middleware.Rule("user", middleware.ByUID(queryValue("user"))),
		middleware.Plan(queryValue("plan")),
	)(hello)

	sendRequest(h, "/?user=1001")
	sendRequest(h, "/?user=1001")
	sendRequest(h, "/?user=1001&plan=pro")
	// Output:
	// 200 0
	// 429 0
	// 200 98
}

func ExampleMaxWait() {
	h := middleware.Limit(core.TokenBucket(100, time.Second, 1), middleware.ByIP(), middleware.MaxWait(time.Second))(hello)
	sendRequest(h, "/")
	sendRequest(h, "/") // delayed by 10 ms
	// Output:
	// 200 0
	// 200 0
}

func ExampleRefundIf() {
	login := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("password") != "secret" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	h := middleware.Limit(core.SlidingLog(1, time.Hour), middleware.ByIP(),
		middleware.RefundIf(func(status int) bool { return status == http.StatusOK }),
	)(login)

	sendRequest(h, "/?password=secret")
	sendRequest(h, "/?password=guess")
	sendRequest(h, "/?password=guess")
	// Output:
	// 200 0
	// 401 0
	// 429 0
}

func ExampleSettle() {
	complete := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		const tokensUsed = 120
		if err := middleware.Settle(r, tokensUsed); err != nil {
			log.Print(err)
		}
	})
	h := middleware.Limit(core.FixedWindow(10_000, time.Hour), middleware.ByIP(),
		middleware.Cost(func(*http.Request) int64 { return 1000 }),
	)(complete)

	sendRequest(h, "/")
	sendRequest(h, "/")
	// Output:
	// 200 9000
	// 200 8880
}

func ExampleCustomLimit() {
	contracts := map[string]core.Limit{"acme": core.FixedWindow(5000, time.Hour)}
	h := middleware.Limit(core.FixedWindow(100, time.Hour), middleware.ByFunc("org", queryValue("org")),
		middleware.CustomLimit(func(r *http.Request) core.Limit { return contracts[r.FormValue("org")] }),
	)(hello)

	sendRequest(h, "/?org=acme")
	sendRequest(h, "/?org=other")
	// Output:
	// 200 4999
	// 200 99
}

// A request that the inner middleware rejects is not charged by the outer middleware.
func ExampleDecisions() {
	limiter, err := core.New(core.Config{Rules: []core.Rule{
		{Name: "monthly", Limit: core.MonthlyQuota(50, time.UTC)},
		{Name: "export", Limit: core.FixedWindow(1, time.Hour)},
	}})
	if err != nil {
		log.Fatal(err)
	}
	org := middleware.ByFunc("org", queryValue("org"))
	mux := http.NewServeMux()
	mux.Handle("GET /export", middleware.New(limiter, middleware.Rule("export", org))(hello))
	mux.HandleFunc("GET /usage", func(_ http.ResponseWriter, r *http.Request) {
		for _, d := range middleware.Decisions(r) {
			fmt.Printf("%s: %d of %d used\n", d.Rule, d.Used, d.Limit)
		}
	})
	h := middleware.New(limiter, middleware.Rule("monthly", org))(mux)

	sendRequest(h, "/export?org=acme")
	sendRequest(h, "/export?org=acme")
	sendRequest(h, "/usage?org=acme")
	// Output:
	// 200 0
	// 429 0
	// monthly: 2 of 50 used
	// 200 48
}

package acceptance

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
	"github.com/ratelimit/ratelimit/middleware"
)

func isServerError(status int) bool { return status >= http.StatusInternalServerError }

var customLimit = core.FixedWindow(50, time.Hour)

var optionsByName = map[string]struct {
	std middleware.Option
	gin ginlimit.Option
}{
	"in-flight":      {middleware.Rule("slots", middleware.Global()), ginlimit.Rule("slots", ginlimit.Global())},
	"leaky":          {middleware.Rule("paced", middleware.ByAPI()), ginlimit.Rule("paced", ginlimit.ByAPI())},
	"ClientIPHeader": {middleware.ClientIPHeader("Forwarded"), ginlimit.ClientIPHeader("Forwarded")},
	"IPv6Prefix":     {middleware.IPv6Prefix(56), ginlimit.IPv6Prefix(56)},
	"Skip":           {middleware.Skip(func(*http.Request) bool { return true }), ginlimit.Skip(func(*gin.Context) bool { return true })},
	"SkipIPs":        {middleware.SkipIPs("127.0.0.0/8"), ginlimit.SkipIPs("127.0.0.0/8")},
	"Cost":           {middleware.Cost(func(*http.Request) int64 { return 2 }), ginlimit.Cost(func(*gin.Context) int64 { return 2 })},
	"Plan":           {middleware.Plan(func(*http.Request) string { return "pro" }), ginlimit.Plan(func(*gin.Context) string { return "pro" })},
	"CustomLimit":    {middleware.CustomLimit(func(*http.Request) core.Limit { return customLimit }), ginlimit.CustomLimit(func(*gin.Context) core.Limit { return customLimit })},
	"MaxWait":        {middleware.MaxWait(time.Millisecond), ginlimit.MaxWait(time.Millisecond)},
	"RefundIf":       {middleware.RefundIf(isServerError), ginlimit.RefundIf(isServerError)},
	"Headers":        {middleware.Headers(middleware.AllHeaders), ginlimit.Headers(ginlimit.AllHeaders)},
	"OnReject":       {middleware.OnReject(func(http.ResponseWriter, *http.Request, core.Decision) {}), ginlimit.OnReject(func(*gin.Context, core.Decision) {})},
	"OnError":        {middleware.OnError(func(http.ResponseWriter, *http.Request, error) {}), ginlimit.OnError(func(*gin.Context, error) {})},
}

// streamHandler echoes one WebSocket message. For any other request, it sends one server-sent event
// and keeps the response open, so that only a flush can deliver the event.
var streamHandler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") == "" {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: first\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	} else if conn, err := websocket.Accept(w, r, nil); err == nil {
		if kind, message, err := conn.Read(r.Context()); err == nil {
			_ = conn.Write(r.Context(), kind, message)
		}
		_ = conn.Close(websocket.StatusNormalClosure, "")
	}
})

func TestStreaming_WorksWithEveryOption(t *testing.T) {
	for name, option := range optionsByName {
		lim, err := core.New(core.Config{Rules: []core.Rule{
			{Name: "api", Limit: core.FixedWindow(100, time.Hour)},
			{Name: "slots", Limit: core.InFlight(10)},
			{Name: "paced", Limit: core.LeakyBucket(100, time.Second, 10)},
		}})
		assertNoError(t, err)
		mux := http.NewServeMux()
		router := gin.New()
		mux.Handle("GET /", middleware.New(lim, middleware.Rule("api", middleware.ByIP()), middleware.TrustProxies("127.0.0.1"), option.std)(streamHandler))
		router.GET("/", ginlimit.New(lim, ginlimit.Rule("api", ginlimit.ByIP()), ginlimit.TrustProxies("127.0.0.1"), option.gin), gin.WrapH(streamHandler))

		for adapter, app := range map[string]http.Handler{"net-http": mux, "gin": router} {
			t.Run(name+"/"+adapter, func(t *testing.T) {
				server := httptest.NewServer(app)
				defer server.Close()
				ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
				defer cancel()
				assertEventDelivered(ctx, t, server.URL)
				assertWebSocketEcho(ctx, t, server.URL)
			})
		}
	}
}

func assertEventDelivered(ctx context.Context, t *testing.T, url string) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	assertNoError(t, err)
	response, err := http.DefaultClient.Do(r)
	assertNoError(t, err)
	defer response.Body.Close()
	if line, err := bufio.NewReader(response.Body).ReadString('\n'); line != "data: first\n" {
		t.Errorf("the event is %q, expected \"data: first\" (error: %v)", line, err)
	}
}

func assertWebSocketEcho(ctx context.Context, t *testing.T, url string) {
	conn, _, err := websocket.Dial(ctx, url, nil)
	assertNoError(t, err)
	defer conn.Close(websocket.StatusNormalClosure, "")
	assertNoError(t, conn.Write(ctx, websocket.MessageText, []byte("ping")))
	if _, echo, err := conn.Read(ctx); string(echo) != "ping" {
		t.Errorf("the echo is %q, expected \"ping\" (error: %v)", echo, err)
	}
}

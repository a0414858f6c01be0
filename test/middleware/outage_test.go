package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
)

func TestOutage_FollowsFailurePolicy(t *testing.T) {
	rejectWithTeapot := OnReject(func(w http.ResponseWriter, _ *http.Request, _ core.Decision) { w.WriteHeader(http.StatusTeapot) })
	writeIsUnavailable := OnError(func(w http.ResponseWriter, _ *http.Request, err error) {
		fmt.Fprint(w, errors.Is(err, core.ErrUnavailable))
	})
	tests := []struct {
		policy   core.FailurePolicy
		option   Option
		expected [2]string
	}{
		{core.FailLocal, rejectWithTeapot, [2]string{"200 degraded", "418 "}},
		{core.FailAllow, rejectWithTeapot, [2]string{"200 degraded", "200 degraded"}},
		{core.FailDeny, writeIsUnavailable, [2]string{"503 true", "503 true"}},
		{core.FailDeny, rejectWithTeapot, [2]string{unavailableResponse, unavailableResponse}},
	}
	server := miniredis.RunT(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()
	server.SetError("ERR broken")

	RunOnEachAdapter(t, func(t *testing.T, newApp AppFactory) {
		for _, test := range tests {
			limiter, err := core.New(core.Config{
				Store: core.NewRedisStore(client), Logger: slog.New(slog.DiscardHandler),
				Rules: []core.Rule{{Name: "r", Limit: core.FixedWindow(1, Day), OnFailure: test.policy}},
			})
			if err != nil {
				t.Fatal(err)
			}
			app := newApp(limiter, func(c HandlerContext) {
				if d, _ := c.Decision(); d.Degraded {
					fmt.Fprint(c, "degraded")
				}
			}, Middleware{Rule("r", ByIP), test.option})
			for _, expected := range test.expected {
				if w := SendGet(t.Context(), app); fmt.Sprint(w.Code, " ", w.Body) != expected {
					t.Errorf("policy %d: response = %d %s, expected %s", test.policy, w.Code, w.Body, expected)
				}
			}
		}
	})
}

func TestOutage_RequestWaitsForOneTimeout(t *testing.T) {
	runWithFakeClock(t, "three nested instances", func(t *testing.T, newApp AppFactory) {
		unresponsiveClient := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: func(context.Context, string, string) (net.Conn, error) {
			client, server := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, server) }()
			return client, nil
		}})
		defer time.Sleep(time.Minute) // lets the timed-out calls end
		defer unresponsiveClient.Close()
		config := core.Config{Store: core.NewRedisStore(unresponsiveClient), Logger: slog.New(slog.DiscardHandler), Rules: orgExportAndIPRules}
		limiter, err := core.New(config)
		if err != nil {
			t.Fatal(err)
		}
		app := newApp(limiter, DoNothing, Middleware{Rule("ip", ByIP)}, Middleware{Rule("org", Global)}, Middleware{Rule("export", Global), Cost(FixedCost(3))})
		if status := SendGet(t.Context(), app).Code; status != 429 || time.Since(Epoch) > 300*time.Millisecond {
			t.Errorf("status = %d after %v, expected a rejection and its rollback within one timeout of 250 ms", status, time.Since(Epoch))
		}
	})
}

const unavailableResponse = `503 {"type":"https://iana.org/assignments/http-problem-types#temporary-reduced-capacity",` +
	`"title":"Service Unavailable","status":503,"detail":"rate limiter unavailable","violated-policies":["r"]}` + "\n"

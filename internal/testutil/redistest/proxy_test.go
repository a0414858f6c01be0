package redistest_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

func TestProxy_DelaysAndDropsReplies(t *testing.T) {
	const delay = 20 * time.Millisecond
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr, delay)
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, MaxRetries: -1})
	defer client.Close()
	if err := client.Ping(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}

	proxy.DropNextReply()
	if err := client.Incr(t.Context(), "n").Err(); err == nil {
		t.Error("expected an error for the dropped reply")
	}
	if n, err := client.Get(t.Context(), "n").Int(); n != 1 {
		t.Errorf("the command ran %d times (%v), expected once", n, err)
	}
	start := time.Now()
	if err := client.Ping(t.Context()).Err(); err != nil || time.Since(start) < delay {
		t.Errorf("a round trip took %v (%v), expected at least %v", time.Since(start), err, delay)
	}
}

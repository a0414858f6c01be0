package redistest

import (
	"testing"

	"github.com/redis/go-redis/v9"
)

// NewClient returns a client for addr with default options, which is closed when the test ends.
func NewClient(t testing.TB, addr string) *redis.Client {
	return CloseOnCleanup(t, redis.NewClient(&redis.Options{Addr: addr}))
}

// CloseOnCleanup closes client when the test ends, and returns client.
func CloseOnCleanup[C redis.UniversalClient](t testing.TB, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

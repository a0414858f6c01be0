// Package storetest runs one test on every kind of store, under a fake clock.
package storetest

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

// Tick is the time resolution of every store.
const Tick = time.Microsecond

// Epoch is the time at which every testing/synctest bubble starts.
var Epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// A Backend is an initially empty location for usage: a memory store, a Redis server or a
// cluster.
type Backend struct {
	// Client is nil for the memory store, and for a cluster.
	Client  *redis.Client
	cluster *redis.ClusterClient
	memory  func() *core.MemoryStore
}

// NewStore returns the store for one more application instance. All stores of a backend share
// their usage.
func (b Backend) NewStore() core.Store {
	if b.cluster != nil {
		return core.NewRedisStore(b.cluster, core.AppClock(time.Now))
	}
	if b.Client == nil {
		return b.memory()
	}
	return core.NewRedisStore(b.Client, core.AppClock(time.Now))
}

// NewLimiter returns a limiter with rules on a store from NewStore.
func (b Backend) NewLimiter(t testing.TB, rules ...core.Rule) *core.Limiter {
	t.Helper()
	limiter, err := core.New(core.Config{Store: b.NewStore(), Rules: rules})
	if err != nil {
		t.Fatal(err)
	}
	return limiter
}

// RunOnEachStore runs test on the memory store, on miniredis and on a real server. Each run is
// in a testing/synctest bubble, where time.Sleep returns immediately and advances the stores'
// clock.
func RunOnEachStore(t *testing.T, test func(t *testing.T, backend Backend)) {
	RunOnEachEnvironment(t, func(t *testing.T, environment Environment) { environment.Run(t, test) })
}

// An Environment is a kind of store, with its running servers. A test with many cases calls
// Run for each case, so that the servers start only once.
type Environment struct {
	// Name is "memory", "miniredis", "redis" or "cluster".
	Name    string
	addr    string
	masters []string
}

// RunOnEachEnvironment runs test for each kind of store, outside any bubble.
func RunOnEachEnvironment(t *testing.T, test func(t *testing.T, environment Environment)) {
	t.Run("memory", func(t *testing.T) { test(t, Environment{Name: "memory"}) })
	t.Run("miniredis", func(t *testing.T) { test(t, Environment{Name: "miniredis", addr: miniredis.RunT(t).Addr()}) })
	t.Run("redis", func(t *testing.T) { test(t, Environment{Name: "redis", addr: redistest.Start(t).Addr}) })
}

// RunOnCluster runs test on a cluster of three masters, which takes 2 s to start.
func RunOnCluster(t *testing.T, test func(t *testing.T, environment Environment)) {
	t.Run("cluster", func(t *testing.T) { test(t, Environment{Name: "cluster", masters: redistest.StartCluster(t).Addrs()}) })
}

// Run runs test in a bubble, on an empty backend.
func (e Environment) Run(t *testing.T, test func(t *testing.T, backend Backend)) {
	synctest.Test(t, func(t *testing.T) {
		if err := e.WithBackend(func(backend Backend) { test(t, backend) }); err != nil {
			t.Fatal(err)
		}
	})
}

// WithBackend deletes all data in the environment, and calls use with a backend on it. It must
// be called inside a bubble.
func (e Environment) WithBackend(use func(Backend)) error {
	if e.masters != nil {
		return e.withClusterBackend(use)
	}
	if e.addr == "" {
		use(Backend{memory: sync.OnceValue(func() *core.MemoryStore { return core.NewMemoryStore() })})
		return nil
	}
	client := redis.NewClient(&redis.Options{Addr: e.addr})
	defer client.Close()
	defer time.Sleep(time.Second) // lets the stores' remaining timers fire
	if err := client.FlushAll(context.Background()).Err(); err != nil {
		return err
	}
	use(Backend{Client: client})
	return nil
}

func (e Environment) withClusterBackend(use func(Backend)) error {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: e.masters})
	defer client.Close()
	defer time.Sleep(time.Minute) // lets the cluster client's timers fire too
	err := client.ForEachMaster(context.Background(), func(ctx context.Context, master *redis.Client) error {
		return master.FlushAll(ctx).Err()
	})
	if err == nil {
		use(Backend{cluster: client})
	}
	return err
}

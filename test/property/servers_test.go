package property_test

import (
	"context"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/proptest"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

// replayAnyScenario draws and replays a scenario of either single calls or batches.
func (p storeProvider) replayAnyScenario(t *rapid.T) {
	if drawOne(t, "batches", true, false) {
		drawBatchScenario(t).replay(t, p, false)
	} else {
		drawScenario(t, allFeatures).replay(t, p, false)
	}
}

// The scenarios' keys are in two hash slots of one master, so a request with both keys is a
// cross-slot call.
func TestCluster_MatchesModel(t *testing.T) {
	cluster := redistest.StartCluster(t)
	provider := storeProvider(func(use func(core.Store, redis.UniversalClient)) error {
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
		defer client.Close()
		defer time.Sleep(time.Second) // lets the store's remaining timers fire
		err := client.ForEachMaster(context.Background(), func(ctx context.Context, master *redis.Client) error { return master.FlushAll(ctx).Err() })
		if err == nil {
			use(core.NewRedisStore(client, core.AppClock(time.Now)), client)
		}
		return err
	})
	proptest.Check(t, scenarioCountByStore["redis"]/2, provider.replayAnyScenario)
}

// The store reads the server's clock here. That needs miniredis, the only server whose clock
// can be set to the bubble's time.
func TestServerClock_MatchesModel(t *testing.T) {
	server := miniredis.RunT(t)
	provider := storeProvider(func(use func(core.Store, redis.UniversalClient)) error {
		client := redis.NewClient(&redis.Options{Addr: server.Addr()})
		defer client.Close()
		defer time.Sleep(time.Second)
		server.FlushAll()
		client.AddHook(beforeSendHook(func() { server.SetTime(time.Now()) }))
		use(core.NewRedisStore(client), client)
		return nil
	})
	proptest.Check(t, scenarioCountByStore["miniredis"]/2, provider.replayAnyScenario)
}

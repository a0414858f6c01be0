package transport

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// A router has what is needed to find a key's server.
type router struct {
	// At most one of these three is set. If none is, the client has a single server.
	cluster clusterClient
	ring    ringClient
	// isTopologyUnknown means that the client is a wrapper, which could have any number of servers.
	isTopologyUnknown bool

	// defaultServer receives the tasks for which no shard is known. On a cluster, its batches only
	// load the topology.
	defaultServer    *server
	shardsByAddress  atomic.Pointer[map[string]*server] // copied on write
	addShardMu       sync.Mutex
	isTopologyLoaded atomic.Bool // the cluster client has loaded its map of hash slots
}

// The kinds of client are recognised by their methods, so that a type that embeds a client is also
// recognised.
type (
	singleClient interface {
		Options() *redis.Options
		PoolStats() *redis.PoolStats
	}
	ringClient interface {
		GetShardClientForKey(key string) (*redis.Client, error)
	}
	clusterClient interface {
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ReloadState(ctx context.Context)
	}
)

func (c *Conn) initRouter() {
	r := &c.router
	switch client := c.config.Client.(type) {
	case singleClient:
	case ringClient:
		r.ring = client
	case clusterClient:
		r.cluster = client
	default:
		r.isTopologyUnknown = true
	}
	r.defaultServer = newServer(c, "")
	r.shardsByAddress.Store(&map[string]*server{})
}

// findServer returns the server of a hash tag. It never blocks, because it queries a cluster client
// only once that has loaded its topology, which it then refreshes in the background.
func (c *Conn) findServer(tag string) *server {
	r := &c.router
	var shardClient *redis.Client
	var err error
	switch {
	case r.ring != nil:
		shardClient, err = r.ring.GetShardClientForKey(tag)
	case r.isTopologyLoaded.Load():
		shardClient, err = r.cluster.MasterForKey(context.Background(), tag)
	}
	if shardClient == nil || err != nil {
		return r.defaultServer
	}
	address := shardClient.Options().Addr
	shard := (*r.shardsByAddress.Load())[address]
	if shard == nil {
		shard = c.addShard(address)
	}
	if shard.shardClient.Load() != shardClient {
		shard.shardClient.Store(shardClient)
	}
	return shard
}

// addShard returns the server for address, and creates it unless another goroutine has.
func (c *Conn) addShard(address string) *server {
	r := &c.router
	r.addShardMu.Lock()
	defer r.addShardMu.Unlock()
	shards := maps.Clone(*r.shardsByAddress.Load())
	if shards[address] == nil {
		shards[address] = newServer(c, address)
		r.shardsByAddress.Store(&shards)
	}
	return shards[address]
}

// loadTopology makes the cluster client load its topology. It leaves the tasks pending, so that the
// next round routes them to their masters. The first lookup blocks if a server is unresponsive, so
// it runs as a batch, to which the timeout and the circuit breaker apply.
func (r *router) loadTopology(calls []*batchCall) (foundMaster bool, err error) {
	for _, call := range calls {
		for i := range call.Value.tasks {
			t := &call.Value.tasks[i]
			_, err = r.cluster.MasterForKey(context.Background(), t.Key)
			switch {
			case err == nil:
				foundMaster = true
			case errors.Is(err, redis.ErrClusterTopologyUnhealthy):
				t.Delivery = operation.Unsent // this key's master is down, but the others are known
			default:
				return false, err
			}
		}
	}
	r.isTopologyLoaded.Store(true)
	if foundMaster {
		return true, nil
	}
	return false, err
}

// refreshTopology makes a cluster client reload its topology in the background.
func (r *router) refreshTopology() {
	if r.cluster != nil {
		r.cluster.ReloadState(context.Background())
	}
}

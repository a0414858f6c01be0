package main

import (
	"context"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

// A redisBackend is a running Redis server or cluster.
type redisBackend struct {
	servers []*redistest.Server
	connect func() redis.UniversalClient
	close   func()
}

// startStandalone starts one server. If delay is positive, clients connect through a proxy that
// adds delay to each round trip.
func startStandalone(delay time.Duration) redisBackend {
	server := must(redistest.Launch())
	backend := redisBackend{servers: []*redistest.Server{server}, close: server.Close}
	addr := server.Addr
	if delay > 0 {
		proxy := must(redistest.LaunchProxy(addr, delay))
		addr = proxy.Addr
		backend.close = func() { proxy.Close(); server.Close() }
	}
	backend.connect = func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: addr}) }
	return backend
}

func startCluster() redisBackend {
	c := must(redistest.LaunchCluster())
	return redisBackend{servers: c.Masters, close: c.Close, connect: func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()})
	}}
}

// flushAndConnect deletes all keys and returns a client with default options.
func (backend redisBackend) flushAndConnect() redis.UniversalClient {
	for _, server := range backend.servers {
		panicOnError(server.Do("FLUSHALL").Err())
	}
	client := backend.connect()
	panicOnError(client.Ping(context.Background()).Err())
	return client
}

// A deployment is a set of instances of one entry, each with its own Redis client.
type deployment struct {
	clients   []redis.UniversalClient
	instances []decider
	audit     func(keys []string) int64
}

// deploy deletes all keys and creates instanceCount instances of entry.
func (backend redisBackend) deploy(entry redisEntry, instanceCount int) (deployed deployment) {
	deployed.clients = append(deployed.clients, backend.flushAndConnect())
	for len(deployed.clients) < instanceCount {
		deployed.clients = append(deployed.clients, backend.connect())
	}
	deployed.instances = make([]decider, instanceCount)
	for i, client := range deployed.clients {
		deployed.instances[i], deployed.audit = entry.build(client)
	}
	return deployed
}

func (deployed deployment) close() {
	for _, client := range deployed.clients {
		panicOnError(client.Close())
	}
}

// newImplementations returns an implementation for each entry that the servers support.
func (backend redisBackend) newImplementations(entries []redisEntry, run func(redisEntry) []float64) (implementations []implementation) {
	for _, entry := range entries {
		if entry.requiredCommand == "" || must(backend.servers[0].Do("COMMAND", "INFO", entry.requiredCommand).Slice())[0] != nil {
			implementations = append(implementations, implementation{entry.name, func() []float64 { return run(entry) }})
		}
	}
	return implementations
}

// sumInfo returns the sum, over all servers, of the numbers that follow pattern in an INFO section.
func (backend redisBackend) sumInfo(section, pattern string) (sum float64) {
	valuePattern := regexp.MustCompile(`(?m)^` + pattern + `([\d.]+)`)
	for _, server := range backend.servers {
		for _, match := range valuePattern.FindAllStringSubmatch(must(server.Do("INFO", section).Text()), -1) {
			sum += must(strconv.ParseFloat(match[1], 64))
		}
	}
	return sum
}

func (backend redisBackend) readCPUSeconds() float64 {
	return backend.sumInfo("cpu", `used_cpu_(?:sys|user):`)
}

func (backend redisBackend) readScriptCallCount() float64 {
	return backend.sumInfo("commandstats", `cmdstat_eval(?:sha)?:calls=`)
}

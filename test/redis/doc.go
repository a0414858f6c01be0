// Package redis tests the behavior that only the Redis store has, through the public API of
// package core and on real servers. The package contains only tests.
//
//   - Topologies: topology_test.go (Cluster, Ring, Sentinel), cluster_test.go (resharding,
//     failover) and proxy_test.go (sharding proxies).
//   - Permissions: acl_test.go and acl_first_release_test.go.
//   - Traffic: traffic_test.go (batching), rejection_cache_test.go and latency_test.go.
//   - Stored keys: stored_keys_test.go (expiry, corruption) and multi_key_test.go.
//   - Outages: outage_test.go (failure policies, the circuit breaker, logging),
//     fallback_*_test.go (what instances admit without Redis), write_back_*_test.go (what
//     Redis holds afterwards) and block_test.go.
//
// Most tests use a limitertest.RedisLimiter, whose AssertFromRedis and AssertDegraded
// distinguish a decision by Redis from a decision by a failure policy. There are two larger
// fixtures. A deployment (deployment_test.go) runs several instances under a fake clock, on a
// simulated network that can fail. A loadGenerator (load_generator_test.go) sends concurrent
// requests in real time, and then compares the usage in Redis with what it was granted.
//
// Tests that count goroutines or measure the heap observe the whole process, so they must not
// call t.Parallel. Every test starts its own servers, so other packages can run at the same time.
package redis

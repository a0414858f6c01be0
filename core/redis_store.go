package core

import (
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/internal/clock"
	"github.com/ratelimit/ratelimit/core/internal/executor"
	"github.com/ratelimit/ratelimit/core/internal/redisstore"
	"github.com/ratelimit/ratelimit/core/internal/ruleset"
	"github.com/ratelimit/ratelimit/internal/validation"
)

// A RedisStore keeps usage in Redis or Valkey, so that all instances share one exact limit.
// Concurrent requests are decided by one script call. docs/redis.md describes its guarantees in
// each topology, and docs/redis-outages.md those during a failure.
type RedisStore struct {
	config       redisstore.Config
	hasInstances bool // the option Instances was given
	store        *redisstore.Store
}

// A RedisOption configures a [RedisStore].
type RedisOption func(*RedisStore)

const (
	defaultPrefix  = "rate_limit"
	defaultTimeout = 250 * time.Millisecond
)

// Prefix sets the start of every Redis key's name. The default is "rate_limit".
func Prefix(prefix string) RedisOption { return func(s *RedisStore) { s.config.Prefix = prefix } }

// Timeout sets how long Redis may be unresponsive before each rule's [FailurePolicy] decides. The
// default is 250 ms. It applies regardless of the client's own timeouts. While this process is
// CPU-starved, it is extended up to four times.
func Timeout(d time.Duration) RedisOption { return func(s *RedisStore) { s.config.Timeout = d } }

// Instances sets the number of processes that share the limits. Under [FailLocal], each then admits
// an equal share of a key's remaining capacity, and at least one unit if the key has no usage. By
// default each process estimates its own share of every key, which also suits clients that always
// use the same process.
func Instances(n int) RedisOption {
	return func(s *RedisStore) {
		s.config.Instances = int64(n)
		s.hasInstances = true
	}
}

// AppClock makes the store use the application's clock, usually time.Now, for servers that do not
// allow the TIME command in scripts. Any difference between the instances' clocks then makes the
// limits inexact.
func AppClock(now func() time.Time) RedisOption {
	return func(s *RedisStore) { s.config.Clock.CustomNow = now }
}

// NewRedisStore returns a store that uses a standalone, Sentinel, Cluster or Ring client. It never
// closes the client. [New] reports invalid options.
func NewRedisStore(client redis.UniversalClient, options ...RedisOption) *RedisStore {
	s := &RedisStore{config: redisstore.Config{Client: client, Prefix: defaultPrefix, Timeout: defaultTimeout, Clock: clock.New()}}
	s.config.Clock.IsRemote = true
	for _, option := range options {
		option(s)
	}
	s.store = redisstore.New(s.config)
	return s
}

func (s *RedisStore) bind(logger *slog.Logger) (storeBinding, error) {
	if s == nil || s.store == nil {
		return storeBinding{}, errors.New("ratelimit: Store: create it with NewRedisStore")
	}
	config := &s.config
	client := reflect.ValueOf(config.Client)
	var errs validation.Errors
	errs.AddIf(config.Client == nil || client.Kind() == reflect.Pointer && client.IsNil(), "ratelimit: Store: the Redis client is nil")
	errs.AddIf(config.Prefix == "" || strings.ContainsAny(config.Prefix, "{}"), "ratelimit: Store: Prefix(%q) must not be empty or contain braces", config.Prefix)
	errs.AddIf(config.Timeout < time.Millisecond, "ratelimit: Store: Timeout(%v) must be at least 1ms", config.Timeout)
	errs.AddIf(s.hasInstances && config.Instances < 1, "ratelimit: Store: Instances(%d) must be at least 1", config.Instances)
	if logger != nil {
		s.store.SetLogger(logger)
	}
	return storeBinding{executor: executor.NewRedis(s.store), clock: config.Clock}, errs.Err()
}

func (s *RedisStore) mayHaveBlocks(rule *ruleset.Rule) bool {
	return rule.BlockMarker.MayHaveBlocks(s.store, s.config.Clock.MonotonicNow())
}

func (s *RedisStore) observeCalls(observer redisstore.CallObserver) { s.store.ObserveCalls(observer) }

func (s *RedisStore) lastFailure() error { return s.store.LastFailure() }

func (s *RedisStore) getStats() Stats { return Stats(s.store.Stats()) }

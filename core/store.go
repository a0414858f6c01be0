package core

import (
	"log/slog"

	"github.com/ratelimit/ratelimit/core/internal/clock"
	"github.com/ratelimit/ratelimit/core/internal/executor"
	"github.com/ratelimit/ratelimit/core/internal/memstore"
	"github.com/ratelimit/ratelimit/core/internal/redisstore"
	"github.com/ratelimit/ratelimit/core/internal/ruleset"
)

// A Store keeps a limiter's usage. It is a [MemoryStore] or a [RedisStore]. If limiters share a
// store, their rules with the same name share usage.
type Store interface {
	// bind validates the store's options, and returns the parts that a limiter uses for each
	// request. logger is nil unless the limiter was configured with one.
	bind(logger *slog.Logger) (storeBinding, error)
	// mayHaveBlocks reports whether a request under an Unlimited limit must check for a block.
	mayHaveBlocks(rule *ruleset.Rule) bool
	observeCalls(observer redisstore.CallObserver)
	// lastFailure returns the reason why a task's delivery failed.
	lastFailure() error
	getStats() Stats
}

// A storeBinding has concrete types, so that a request's tasks can stay on the stack.
type storeBinding struct {
	executor      executor.Executor
	fastPathStore *memstore.Store // nil unless the store is in memory
	clock         *clock.Clock
}

// Stats are a store's current statistics.
type Stats struct {
	// MemoryKeys is the number of keys that are counted in memory. With Redis, these are the keys
	// that were decided during an outage.
	MemoryKeys int64
	// Evictions is the number of unexpired keys that have been removed to stay within [MaxKeys] or,
	// with Redis, within the maximum of keys that are decided during an outage.
	Evictions int64
	// OpenBreakers is the number of Redis servers whose circuit breaker is open.
	OpenBreakers int
	// A write-back is a charge, lockout, settlement or concurrency slot from an outage. It is
	// pending until it has been written to Redis or has expired. It is dropped if 100,000 are
	// already pending, if it is a refund whose reply was lost, or if the Redis client has been closed.
	PendingWriteBacks, WrittenBack, DroppedWriteBacks int64
}

// Stats returns the statistics of the limiter's store.
func (l *Limiter) Stats() Stats { return l.store.getStats() }

package core

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/ratelimit/ratelimit/core/internal/clock"
	"github.com/ratelimit/ratelimit/core/internal/executor"
	"github.com/ratelimit/ratelimit/core/internal/memstore"
	"github.com/ratelimit/ratelimit/core/internal/redisstore"
	"github.com/ratelimit/ratelimit/core/internal/ruleset"
)

// A MemoryStore keeps usage in this process. Requests remove expired keys as a side effect, and
// the memory is released. It reads the standard clock, so testing/synctest controls its time.
type MemoryStore struct {
	store   *memstore.Store
	clock   *clock.Clock
	maxKeys int
}

// A MemoryOption configures a [MemoryStore].
type MemoryOption func(*MemoryStore)

const defaultMaxKeys = 1_000_000

// MaxKeys bounds the number of keys across all rules. The default is 1,000,000. When the store is
// full, a new key evicts a key of the same rule: an expired one if possible, and otherwise an idle
// one that has used little of its limit. A rule that has at most 1/32 of the keys evicts a key of
// the rule with the most keys instead. Blocked keys and occupied concurrency slots are evicted
// last, and lockouts after other exhausted keys.
func MaxKeys(n int) MemoryOption { return func(m *MemoryStore) { m.maxKeys = n } }

// NewMemoryStore returns an empty store. [New] reports invalid options.
func NewMemoryStore(options ...MemoryOption) *MemoryStore {
	m := &MemoryStore{clock: clock.New(), maxKeys: defaultMaxKeys}
	for _, option := range options {
		option(m)
	}
	m.store = memstore.New(max(m.maxKeys, 1), m.clock)
	return m
}

func (m *MemoryStore) bind(*slog.Logger) (storeBinding, error) {
	switch {
	case m == nil || m.store == nil:
		return storeBinding{}, errors.New("ratelimit: Store: create it with NewMemoryStore")
	case m.maxKeys < 1:
		return storeBinding{}, fmt.Errorf("ratelimit: Store: MaxKeys(%d) must be at least 1", m.maxKeys)
	}
	return storeBinding{executor: executor.NewMemory(m.store), fastPathStore: m.store, clock: m.clock}, nil
}

func (m *MemoryStore) mayHaveBlocks(*ruleset.Rule) bool { return m.store.HasEverBlocked() }

// observeCalls does nothing, because the store makes no round trips.
func (m *MemoryStore) observeCalls(redisstore.CallObserver) {}

// lastFailure returns nil, because deliveries to the store cannot fail.
func (m *MemoryStore) lastFailure() error { return nil }

func (m *MemoryStore) getStats() Stats {
	return Stats{MemoryKeys: m.store.Len(), Evictions: m.store.Evictions()}
}

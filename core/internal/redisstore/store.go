package redisstore

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/internal/clock"
	"github.com/ratelimit/ratelimit/core/internal/observerlist"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/fallback"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/rejectioncache"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/transport"
)

// MaxTasks bounds the tasks of one call of Execute.
const MaxTasks = transport.MaxTasks

// Config describes a [Store].
type Config struct {
	Client redis.UniversalClient
	// Prefix starts every key name.
	Prefix string
	// Timeout is the longest time that a server may be unresponsive.
	Timeout time.Duration
	// Instances, if not 0, fixes this instance's share of each key in an outage at 1/Instances.
	Instances int64
	Clock     *clock.Clock
}

// A CallObserver is notified of each round trip to Redis.
type CallObserver = func(requestCount int, latency time.Duration, err error)

// A Store is safe for concurrent use.
type Store struct {
	timeout time.Duration
	clock   *clock.Clock

	rejections *rejectioncache.Cache
	conn       *transport.Conn
	fallback   *fallback.Fallback

	callObservers observerlist.List[CallObserver]
	logger        atomic.Pointer[slog.Logger]
	lastFailure   atomic.Pointer[error]
}

// New returns a store. It does not contact Redis.
func New(config Config) *Store {
	s := &Store{timeout: config.Timeout, clock: config.Clock, rejections: rejectioncache.New()}
	s.conn = transport.New(transport.Config{
		Client: config.Client, Prefix: config.Prefix, Timeout: config.Timeout, Clock: config.Clock, Listener: transportListener{s},
	})
	s.fallback = fallback.New(fallback.Config{Clock: config.Clock, Instances: config.Instances, Remote: fallbackRemote{s}})
	return s
}

// SetLogger replaces slog.Default as the destination of the store's log messages.
func (s *Store) SetLogger(logger *slog.Logger) { s.logger.Store(logger) }

// ObserveCalls adds an observer of round trips.
func (s *Store) ObserveCalls(observer CallObserver) { s.callObservers.Add(observer) }

var errNoReply = errors.New("no reply from Redis")

// LastFailure returns the cause of the most recent Redis failure. It is never nil.
func (s *Store) LastFailure() error {
	if cause := s.lastFailure.Load(); cause != nil {
		return *cause
	}
	return errNoReply
}

// Stats are a store's statistics. Package core documents them.
type Stats struct {
	MemoryKeys, Evictions                             int64
	OpenBreakers                                      int
	PendingWriteBacks, WrittenBack, DroppedWriteBacks int64
}

// Stats returns the store's current statistics.
func (s *Store) Stats() Stats {
	local := s.fallback.Stats()
	return Stats{
		MemoryKeys: local.LocalRecords, Evictions: local.Evictions, OpenBreakers: s.conn.CountOpenBreakers(),
		PendingWriteBacks: local.Pending, WrittenBack: local.Written, DroppedWriteBacks: local.Dropped,
	}
}

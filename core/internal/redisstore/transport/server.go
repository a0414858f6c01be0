package transport

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/internal/redisstore/batch"
)

// ErrPoolExhausted is the cause of a timeout that occurred because the application's other commands
// occupied all of the client's connections.
var ErrPoolExhausted = errors.New("the Redis client's connection pool is exhausted")

// A server is one Redis server, and the batch.Handler of its batcher. Each server has its own
// batcher, so that a slow or failing server delays only the requests for its own keys.
type server struct {
	conn        *Conn
	address     string // "" for the default server
	batcher     *batch.Batcher[serverRequest]
	shardClient atomic.Pointer[redis.Client] // nil for the default server

	activeBatchCount atomic.Int64                  // the batches in sendScripts, including abandoned ones
	probeDone        atomic.Pointer[chan struct{}] // is closed when the latest multi-key probe ends
	sentSources      sync.Map                      // a set of *scriptSource; see encodeScripts
}

func newServer(conn *Conn, address string) *server {
	s := &server{conn: conn, address: address}
	s.batcher = batch.New[serverRequest](s, conn.config.Timeout)
	return s
}

// SendBatch implements batch.Handler.
func (s *server) SendBatch(calls []*batchCall) (addedUsage bool, err error) {
	if r := &s.conn.router; r.cluster != nil && s == r.defaultServer {
		// These batches only read. So that they can close the breaker, addedUsage reports that a
		// master was found.
		return r.loadTopology(calls)
	}
	return s.conn.sendScripts(s, calls)
}

// HandleLateBatch implements batch.Handler.
func (s *server) HandleLateBatch(calls []*batchCall) { s.conn.compensateLateBatch(calls) }

// HandleHealthEvent implements batch.Handler.
func (s *server) HandleHealthEvent(event batch.HealthEvent, cause error) {
	s.conn.config.Listener.HandleHealthEvent(s.address, event, s.diagnoseTimeout(cause))
}

// ObserveBatch implements batch.Handler.
func (s *server) ObserveBatch(callCount int, latency time.Duration, err error) {
	if err != nil {
		s.conn.router.refreshTopology() // a replica may have been promoted
	}
	s.conn.config.Listener.ObserveBatch(callCount, latency, err)
}

// diagnoseTimeout returns ErrPoolExhausted if cause is a timeout, every connection is in use, and
// all of this server's batches are waiting for a connection. Otherwise it returns cause.
func (s *server) diagnoseTimeout(cause error) error {
	client, hasPool := s.conn.config.Client.(singleClient)
	if shardClient := s.shardClient.Load(); shardClient != nil {
		client = shardClient
		hasPool = true
	}
	isTimeout := errors.Is(cause, os.ErrDeadlineExceeded) || errors.Is(cause, redis.ErrPoolTimeout)
	if !hasPool || !isTimeout {
		return cause
	}
	pool := client.PoolStats()
	poolSize := client.Options().PoolSize
	if int(pool.TotalConns)-int(pool.IdleConns) < poolSize || int64(pool.PendingRequests) < s.activeBatchCount.Load() {
		return cause
	}
	return fmt.Errorf("%w: other commands occupy all %d connections; raise PoolSize, or give the store its own client", ErrPoolExhausted, poolSize)
}

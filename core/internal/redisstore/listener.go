package redisstore

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/batch"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/transport"
)

// This file has everything that the store does outside a call of Execute.

// transportListener implements transport.Listener.
type transportListener struct{ store *Store }

func (l transportListener) RecordReports(reports []operation.KeyReport) {
	l.store.fallback.RecordReports(reports)
}

// Compensate makes one attempt to execute the adjustments, and queues for write-back those that
// fail and are safe to repeat.
func (l transportListener) Compensate(adjustments []operation.Task) {
	if len(adjustments) == 0 {
		return
	}
	go func() {
		for chunk := range slices.Chunk(adjustments, transport.MaxTasks) {
			l.store.sendAdjustments(chunk)
			l.store.fallback.EnqueueCompensations(chunk)
		}
	}()
}

// HandleHealthEvent logs the event, and starts the write-back if the server may have recovered.
func (l transportListener) HandleHealthEvent(address string, event batch.HealthEvent, cause error) {
	s := l.store
	logger := cmp.Or(s.logger.Load(), slog.Default())
	if address != "" {
		logger = logger.With("server", address)
	}
	if cause != nil {
		s.lastFailure.Store(&cause)
	}
	switch event {
	case batch.OutageStarted:
		if errors.Is(cause, transport.ErrPoolExhausted) {
			logger.Error("ratelimit: the application has exhausted the Redis client's pool; each rule's OnFailure policy decides", "cause", cause)
		} else {
			logger.Error("ratelimit: Redis is failing; each rule's OnFailure policy decides", "cause", cause)
		}
	case batch.CauseIdentified:
		logger.Warn("ratelimit: the Redis client has reported the cause of the timeout", "cause", cause)
	case batch.LateReply:
		s.fallback.StartFlush()
	case batch.OutageEnded:
		logger.Info("ratelimit: Redis has recovered; limits are shared between instances again")
		s.fallback.StartFlush()
	}
}

func (l transportListener) ObserveBatch(requestCount int, latency time.Duration, err error) {
	for _, observer := range l.store.callObservers.All() {
		observer(requestCount, latency, err)
	}
}

// fallbackRemote implements fallback.Remote.
type fallbackRemote struct{ store *Store }

func (r fallbackRemote) WriteBack(adjustments []operation.Task) { r.store.sendAdjustments(adjustments) }

func (r fallbackRemote) AcceptsBackgroundWork(escapedKey string) bool {
	return r.store.conn.AcceptsBackgroundWork(escapedKey)
}

func (r fallbackRemote) IsClientClosed() bool { return r.store.conn.IsClientClosed() }

// sendAdjustments executes adjustments in Redis only. Unlike Execute, it does not pass those that
// fail to the fallback.
func (s *Store) sendAdjustments(adjustments []operation.Task) {
	_ = s.conn.Execute(context.Background(), adjustments) // this context never ends
	s.rejections.InvalidateChanged(adjustments)
}

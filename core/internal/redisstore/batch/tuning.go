package batch

import (
	"runtime"
	"time"
)

// This file decides how many batches are in flight, how large they are, and when they start. Each
// batch has a fixed cost in the client and the server, so fewer and larger batches raise the
// throughput, while more of them shorten the time in the queue.

const (
	// largeBatchSize is the number of calls from which a batch's calls cost more than its fixed cost,
	// so that little is gained by waiting for more calls.
	largeBatchSize = 48
	// latencyPerExtraBatch is the round-trip time for which one more batch is kept in flight.
	latencyPerExtraBatch = 200 * time.Microsecond
	// minPipelinedBatches keeps a nearby server busy: it executes one batch while the other is in transit.
	minPipelinedBatches = 2
	// maxConcurrentBatches bounds the connections that are used for a distant or slow server.
	maxConcurrentBatches = 8

	// slowServerTicks is the latency, in watchdog ticks, from which a server is slow.
	slowServerTicks = 2
	// slowServerMaxWeight replaces MaxWeight while the server is slow, so that the few batches that
	// complete within a timeout can still empty the queue.
	slowServerMaxWeight = 16 * MaxWeight

	// A sender waits for more calls for at most maxYieldCount yields, at most maxYieldTime, and at
	// most the mean latency divided by yieldTimeDivisor.
	maxYieldCount    = 64
	maxYieldTime     = 20 * time.Microsecond
	yieldTimeDivisor = 16

	// meanLatencyWindow is roughly the number of batches that the mean latency is taken over.
	meanLatencyWindow = 8
)

// batchStats describe the recently completed batches.
type batchStats struct {
	// minLatency estimates the network's round-trip time, and meanLatency is an exponentially
	// weighted moving average. Both count only successful batches.
	minLatency, meanLatency time.Duration

	lastLatency time.Duration
	// expectedQueueLength is the queue's length if all of the last batch's callers call again.
	expectedQueueLength int
}

// updateStats records a batch that has completed, and is no longer in b.inFlight.
func (b *Batcher[T]) updateStats(batchSize int, latency time.Duration, succeeded bool) {
	stats := &b.stats
	stats.lastLatency = latency
	stats.expectedQueueLength = batchSize + b.queue.Len()
	if !succeeded {
		return
	}
	// minLatency grows by a factor of e for each minute that batches spend in flight. It therefore
	// follows a server that has moved further away, but not a short period of load.
	stats.minLatency += time.Duration(float64(stats.minLatency) * latency.Minutes())
	if latency < stats.minLatency || stats.minLatency == 0 {
		stats.minLatency = latency
	}
	stats.meanLatency += (latency - stats.meanLatency) / meanLatencyWindow
}

// concurrencyLimit returns the number of batches that may be in flight.
func (b *Batcher[T]) concurrencyLimit() int {
	switch {
	case b.isServerSlow():
		return maxConcurrentBatches
	case b.isServerLoaded() && b.queue.Len() < largeBatchSize:
		return 1 // a second batch would only halve the size of the batches
	}
	// A more distant server needs more batches in transit to stay busy.
	return min(minPipelinedBatches+int(b.stats.minLatency/latencyPerExtraBatch), maxConcurrentBatches)
}

// isServerLoaded reports whether batches take over 1.5 times as long as the round trip. They
// then wait in the server, so a second batch would not finish sooner.
func (b *Batcher[T]) isServerLoaded() bool {
	return b.stats.meanLatency > b.stats.minLatency+b.stats.minLatency/2
}

// isServerSlow reports whether the last batch, or the oldest batch in flight, has taken slowServerTicks.
func (b *Batcher[T]) isServerSlow() bool {
	return b.stats.lastLatency >= slowServerTicks*b.tickInterval() ||
		len(b.inFlight) > 0 && b.watchdog.tickCount-b.inFlight[0].startedAt.tick >= slowServerTicks
}

// maxBatchWeight returns the bound on the total weight of the next batch.
func (b *Batcher[T]) maxBatchWeight() int {
	if b.isServerSlow() {
		return slowServerMaxWeight
	}
	return MaxWeight
}

// yieldForBatching yields the processor, so that runnable callers can join the next batch. Those
// are mostly the callers of the last batch, so it repeats until the queue has the expected length
// or the time limit has elapsed. It unlocks b.mu while it yields.
func (b *Batcher[T]) yieldForBatching() {
	startedAt := time.Now()
	for range maxYieldCount {
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
		if b.queue.Len() >= min(b.stats.expectedQueueLength, largeBatchSize) ||
			time.Since(startedAt) >= min(maxYieldTime, b.stats.meanLatency/yieldTimeDivisor) {
			return
		}
	}
}

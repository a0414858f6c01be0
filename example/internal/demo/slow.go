package demo

import (
	"context"
	"time"
)

var connections = make(chan struct{}, 8)

// RunSlowQuery simulates a database with 8 connections and 25 ms queries. It serves 320 queries per
// second, and queues the rest.
func RunSlowQuery(ctx context.Context) {
	select {
	case connections <- struct{}{}:
		time.Sleep(25 * time.Millisecond)
		<-connections
	case <-ctx.Done():
	}
}

// Package logthrottle limits a log message that requests can trigger to one a minute.
package logthrottle

import (
	"sync/atomic"
	"time"
)

const intervalSeconds = 60

// A Throttle guards one log message. The zero value is ready for concurrent use.
type Throttle struct{ loggedAtUnix atomic.Int64 }

// Allow reports whether the caller may log the message now.
func (t *Throttle) Allow() bool {
	now := time.Now().Unix()
	loggedAt := t.loggedAtUnix.Load()
	return now >= loggedAt+intervalSeconds && t.loggedAtUnix.CompareAndSwap(loggedAt, now)
}

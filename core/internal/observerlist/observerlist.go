// Package observerlist is a copy-on-write list, which requests can read without a lock.
package observerlist

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A List is safe for concurrent use. The zero value is empty.
type List[T any] struct {
	writeMu sync.Mutex
	items   atomic.Pointer[[]T]
}

// All returns the items, or nil if there are none. The caller must not modify the slice.
func (l *List[T]) All() []T {
	if items := l.items.Load(); items != nil {
		return *items
	}
	return nil
}

// Add appends an item.
func (l *List[T]) Add(item T) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.items.Store(new(append(slices.Clip(l.All()), item)))
}

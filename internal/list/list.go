// Package list is an intrusive doubly linked list. Unlike container/list, it is
// typed and allocates nothing: the caller owns each [Node], usually as a field of the
// value that the node refers to.
package list

// A Node is an element of at most one [List] at a time.
type Node[T any] struct {
	prev, next *Node[T]
	isLinked   bool
	Value      T
}

// Next returns the node after n, or nil.
func (n *Node[T]) Next() *Node[T] { return n.next }

// Prev returns the node before n, or nil.
func (n *Node[T]) Prev() *Node[T] { return n.prev }

// IsLinked reports whether n is in a list.
func (n *Node[T]) IsLinked() bool { return n.isLinked }

// A List is not safe for concurrent use. The zero value is empty.
type List[T any] struct {
	front, back *Node[T]
	length      int
}

// Len returns the number of nodes.
func (l *List[T]) Len() int { return l.length }

// Front returns the first node, or nil.
func (l *List[T]) Front() *Node[T] { return l.front }

// Back returns the last node, or nil.
func (l *List[T]) Back() *Node[T] { return l.back }

// PushBack appends n, which must not be in a list.
func (l *List[T]) PushBack(n *Node[T]) { l.InsertBefore(n, nil) }

// InsertBefore inserts n before successor, or at the back if successor is nil. n must
// not be in a list.
func (l *List[T]) InsertBefore(n, successor *Node[T]) {
	if successor == nil {
		n.prev = l.back
		l.back = n
	} else {
		n.prev = successor.prev
		successor.prev = n
	}
	if n.prev == nil {
		l.front = n
	} else {
		n.prev.next = n
	}
	n.next = successor
	n.isLinked = true
	l.length++
}

// Remove unlinks n, which must be in l.
func (l *List[T]) Remove(n *Node[T]) {
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev = nil
	n.next = nil
	n.isLinked = false
	l.length--
}

package redistest

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// A Fault is a failure mode of a Link.
type Fault int

const (
	// Healthy is no fault.
	Healthy Fault = iota
	// Frozen accepts commands and sends no replies, like a stalled server. The commands run when
	// the fault ends, even if their client has disconnected.
	Frozen
	// RefusingConnections refuses new connections and resets the others at their next command.
	RefusingConnections
	// DroppingReplies runs each script call, and then closes the connection instead of replying.
	DroppingReplies
)

func (f Fault) String() string {
	return [...]string{Healthy: "healthy", Frozen: "frozen", RefusingConnections: "refusing connections", DroppingReplies: "dropping replies"}[f]
}

// A Link simulates the network between clients and real servers. Its faults and delays follow
// the clock of a testing/synctest bubble. Use its Dial method as the clients' Dialer. The zero
// value is healthy.
type Link struct {
	mu              sync.Mutex
	fault           Fault
	delay           time.Duration
	resumed         chan struct{} // closed when Frozen ends
	bufferedConns   []*linkConn   // connections with commands to send when Frozen ends
	nextFault       Fault
	callsUntilFault int // script calls until nextFault
	attemptCount    int
}

// SetFault replaces the current fault, and cancels a pending SetFaultAtCall.
func (l *Link) SetFault(fault Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.callsUntilFault = 0
	l.setFaultLocked(fault)
}

// SetFaultAtCall starts fault when script call number callNumber, counted from 1 and from now,
// is sent.
func (l *Link) SetFaultAtCall(callNumber int, fault Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.callsUntilFault = callNumber
	l.nextFault = fault
}

// SetDelay delays each reply by delay.
func (l *Link) SetDelay(delay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delay = delay
}

// AttemptCount returns the number of dials and writes so far, including those that failed.
func (l *Link) AttemptCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.attemptCount
}

// setFaultLocked requires l.mu to be held.
func (l *Link) setFaultLocked(fault Fault) {
	switch {
	case fault == l.fault:
	case fault == Frozen:
		l.resumed = make(chan struct{})
	case l.fault == Frozen:
		for _, c := range l.bufferedConns {
			c.flushBuffered()
		}
		l.bufferedConns = nil
		close(l.resumed)
	}
	l.fault = fault
}

// Dial is a go-redis Dialer.
func (l *Link) Dial(_ context.Context, network, addr string) (net.Conn, error) {
	l.mu.Lock()
	l.attemptCount++
	isRefusing := l.fault == RefusingConnections
	l.mu.Unlock()
	if isRefusing {
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	conn, err := net.Dial(network, addr)
	if err != nil {
		return nil, err
	}
	return &linkConn{Conn: conn, link: l, closed: make(chan struct{})}, nil
}

// A linkConn implements its own deadlines, because those of the socket would use real time.
type linkConn struct {
	net.Conn
	link   *Link
	closed chan struct{}

	// link.mu guards the fields below.
	buffered   []byte
	dropsReply bool
	replyDueAt time.Time
	deadline   time.Time
	isClosed   bool
}

func (c *linkConn) Write(data []byte) (int, error) {
	l := c.link
	l.mu.Lock()
	defer l.mu.Unlock()
	l.attemptCount++
	isScript := bytes.Contains(data, []byte("\r\neval"))
	if l.callsUntilFault > 0 && isScript {
		l.callsUntilFault--
		if l.callsUntilFault == 0 {
			l.setFaultLocked(l.nextFault)
		}
	}
	// Only script replies are dropped. Otherwise a new connection would fail during its handshake.
	c.replyDueAt = time.Now().Add(l.delay)
	c.dropsReply = c.dropsReply || l.fault == DroppingReplies && isScript
	switch l.fault {
	case RefusingConnections:
		return 0, &net.OpError{Op: "write", Net: "tcp", Err: syscall.ECONNRESET}
	case Frozen:
		if c.buffered == nil {
			l.bufferedConns = append(l.bufferedConns, c)
		}
		c.buffered = append(c.buffered, data...)
		return len(data), nil
	}
	return c.Conn.Write(data)
}

// flushBuffered sends the commands that were written while the link was Frozen. The link's
// mutex must be held.
func (c *linkConn) flushBuffered() {
	_, _ = c.Conn.Write(c.buffered) // the next Read reports a failure
	c.buffered = nil
	if c.isClosed {
		_, _ = c.Conn.Read(make([]byte, 1)) // waits until the commands have run
		_ = c.Conn.Close()
	}
}

func (c *linkConn) Read(buffer []byte) (int, error) {
	c.link.mu.Lock()
	isBuffered := c.buffered != nil
	resumed := c.link.resumed
	dropsReply := c.dropsReply
	replyDueAt := c.replyDueAt
	deadline := c.deadline
	c.link.mu.Unlock()
	if isBuffered {
		if err := waitForEvent(c, resumed, deadline); err != nil {
			return 0, err
		}
	}
	if wait := time.Until(replyDueAt); wait > 0 {
		if err := waitForEvent(c, time.After(wait), deadline); err != nil {
			return 0, err
		}
	}
	n, err := c.Conn.Read(buffer)
	if dropsReply {
		_ = c.Conn.Close()
		return 0, io.EOF
	}
	return n, err
}

// waitForEvent waits for event, and returns an error if deadline passes or c is closed first.
func waitForEvent[T any](c *linkConn, event <-chan T, deadline time.Time) error {
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	select {
	case <-event:
		return nil
	case <-timeout:
		return &net.OpError{Op: "read", Net: "tcp", Err: os.ErrDeadlineExceeded}
	case <-c.closed:
		return net.ErrClosed
	}
}

func (c *linkConn) Close() error {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	if c.isClosed {
		return net.ErrClosed
	}
	c.isClosed = true
	close(c.closed)
	if c.buffered != nil {
		return nil
	}
	return c.Conn.Close()
}

func (c *linkConn) SetReadDeadline(t time.Time) error {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	c.deadline = t
	return nil
}

func (c *linkConn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

func (c *linkConn) SetWriteDeadline(time.Time) error { return nil }

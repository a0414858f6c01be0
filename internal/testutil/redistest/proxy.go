package redistest

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Proxy forwards loopback connections to a server in real time, and can delay or drop
// replies.
type Proxy struct {
	Addr          string
	target        string
	delay         time.Duration
	listener      net.Listener
	stop          context.CancelFunc
	running       sync.WaitGroup
	dropNextReply atomic.Bool
}

// StartProxy runs a proxy that adds delay to each round trip, until the test ends.
func StartProxy(t testing.TB, target string, delay time.Duration) *Proxy {
	t.Helper()
	p, err := LaunchProxy(target, delay)
	return requireLaunched(t, p, err)
}

// LaunchProxy is StartProxy outside a test. The caller must Close the proxy.
func LaunchProxy(target string, delay time.Duration) (*Proxy, error) {
	p := &Proxy{target: target, delay: delay}
	return p, p.listen(p.serve)
}

// listen calls serve for each client in a new goroutine. The connection is closed when serve
// returns or the proxy is closed, which also cancels the context.
func (p *Proxy) listen(serve func(context.Context, net.Conn)) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	p.Addr = listener.Addr().String()
	p.listener = listener
	p.stop = stop
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() {
				ctx, disconnect := context.WithCancel(ctx)
				defer disconnect()
				context.AfterFunc(ctx, func() { _ = client.Close() })
				serve(ctx, client)
			})
		}
	})
	return nil
}

// dialWithContext returns a connection that closes when the context ends.
func dialWithContext(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// DropNextReply makes the proxy discard the server's next reply and close that connection. The
// command has then run, but its client cannot know that.
func (p *Proxy) DropNextReply() { p.dropNextReply.Store(true) }

// Close closes every connection and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.stop()
	p.running.Wait()
}

type chunk struct {
	data  []byte
	dueAt time.Time
}

func (p *Proxy) serve(ctx context.Context, client net.Conn) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	server, err := dialWithContext(ctx, p.target)
	if err != nil {
		return
	}

	p.running.Go(func() {
		_, _ = io.Copy(server, client) // any result ends the connection
		disconnect()
	})
	// Replies are queued with their due times, so the delay does not limit throughput.
	replies := make(chan chunk, 1024)
	p.running.Go(func() { p.readReplies(server, replies) })
	for reply := range replies {
		if ctx.Err() == nil {
			time.Sleep(time.Until(reply.dueAt))
			_, _ = client.Write(reply.data) // io.Copy above detects a disconnected client
		}
	}
}

func (p *Proxy) readReplies(server net.Conn, replies chan<- chunk) {
	defer close(replies)
	buffer := make([]byte, 64<<10)
	for {
		n, err := server.Read(buffer)
		if err != nil || p.dropNextReply.CompareAndSwap(true, false) {
			return
		}
		replies <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(p.delay)}
	}
}

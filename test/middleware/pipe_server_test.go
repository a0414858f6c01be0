package middleware_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	. "github.com/ratelimit/ratelimit/internal/testutil/adaptertest" //nolint:revive // keeps option lists short
)

// A pipeServer is a net/http server on in-memory connections, so that it can run under
// a fake clock. Unlike httptest.NewTestServer, it gives tests raw connections, and every
// client has the address 10.0.0.1.
type pipeServer struct {
	server    *http.Server
	transport *http.Transport
	conns     chan net.Conn
	closed    chan struct{}
	closeOnce sync.Once
}

func startPipeServer(server *http.Server, http2 bool) *pipeServer {
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(!http2)
	server.Protocols.SetUnencryptedHTTP2(http2)
	s := &pipeServer{server: server, conns: make(chan net.Conn), closed: make(chan struct{})}
	s.transport = &http.Transport{
		Protocols: server.Protocols, ExpectContinueTimeout: Day,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return s.dial(), nil },
	}
	go func() { _ = server.Serve(s) }()
	return s
}

type serverConn struct{ net.Conn }

func (serverConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(10, 0, 0, 1), Port: 1} }

func (s *pipeServer) dial() net.Conn {
	client, server := net.Pipe()
	select {
	case s.conns <- serverConn{server}:
	case <-s.closed:
		server.Close()
	}
	return client
}

func (s *pipeServer) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *pipeServer) Close() error {
	s.closeOnce.Do(func() { close(s.closed) })
	return nil
}

func (s *pipeServer) Addr() net.Addr { return serverConn{}.RemoteAddr() }

func (s *pipeServer) stop() {
	s.transport.CloseIdleConnections()
	s.server.Close()
	time.Sleep(time.Minute) // lets the remaining connections close
}

// sendRequest returns a status of 0 and the error's text if no complete response arrives.
func (s *pipeServer) sendRequest(r *http.Request) (status int, body string) {
	response, err := s.transport.RoundTrip(r)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}

// A requestBody describes a body's size in bytes, and how the body is sent.
type requestBody struct {
	size                    int
	chunked, expectContinue bool
}

func (b requestBody) buildText() string {
	text := make([]byte, b.size)
	for i := range text {
		text[i] = 'a' + byte(i%23)
	}
	return string(text)
}

func (b requestBody) newRequest(ctx context.Context, path string) *http.Request {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://pipe"+path, strings.NewReader(b.buildText()))
	r.GetBody = nil // the transport must not retry
	if b.chunked && b.size > 0 {
		r.ContentLength = -1
	}
	if b.expectContinue {
		r.Header.Set("Expect", "100-continue")
	}
	return r
}

// Package redistest starts real Redis servers on loopback for tests and
// benchmarks.
package redistest

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// A Server is a Redis server process.
type Server struct {
	Addr    string
	dir     string
	config  string // the text of its configuration file, if it needs one
	args    []string
	process *exec.Cmd
	exited  chan struct{}
}

// FindBinary finds the server named by RATELIMIT_REDIS_SERVER, or redis-server.
func FindBinary() (string, error) {
	return exec.LookPath(cmp.Or(os.Getenv("RATELIMIT_REDIS_SERVER"), "redis-server"))
}

// RequireServer skips the test if no server is installed. It fails the test instead if CI or
// RATELIMIT_REDIS_SERVER is set.
func RequireServer(t testing.TB) {
	t.Helper()
	_, err := FindBinary()
	switch {
	case err == nil:
	case os.Getenv("CI") != "" || os.Getenv("RATELIMIT_REDIS_SERVER") != "":
		t.Fatalf("a Redis server is required: %v", err)
	default:
		t.Skipf("install redis-server to run this test: %v", err)
	}
}

// Start runs a server, with extra command-line arguments, until the test ends.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	RequireServer(t)
	s, err := Launch(args...)
	return requireLaunched(t, s, err)
}

// requireLaunched stops the test if err is not nil. Otherwise it returns launched, which is
// closed when the test ends.
func requireLaunched[T interface{ Close() }](t testing.TB, launched T, err error) T {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(launched.Close)
	return launched
}

// Launch is Start outside a test. The caller must Close the server.
func Launch(args ...string) (*Server, error) { return launch(FreeAddr, "", args) }

func launch(freeAddr func() (string, error), config string, args []string) (*Server, error) {
	dir, err := os.MkdirTemp("", "redistest")
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir, config: config, args: args}
	for range 3 { // another process may take the port first
		s.Addr, err = freeAddr()
		if err == nil {
			err = s.Restart()
			if err == nil {
				return s, nil
			}
		}
	}
	s.Close()
	return nil, err
}

// FreeAddr returns a loopback address that nothing listens on.
func FreeAddr() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// Restart kills the server if it is running, and starts it with no data at the same address.
func (s *Server) Restart() error {
	s.Kill()
	binary, err := FindBinary()
	if err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(s.Addr)
	args := []string{"--bind", host, "--port", port, "--dir", s.dir}
	if s.config == "" {
		args = append(args, "--save", "")
	} else {
		file := filepath.Join(s.dir, "redis.conf")
		if err := os.WriteFile(file, []byte(s.config), 0o600); err != nil {
			return err
		}
		args = append([]string{file}, args...)
	}
	var output bytes.Buffer
	process := exec.Command(binary, append(args, s.args...)...)
	process.Stdout = &output
	process.Stderr = &output
	process.SysProcAttr = killOnParentExit()
	if err := process.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process = process
	s.exited = exited
	go func() {
		_ = process.Wait() // the process always ends by being killed
		close(exited)
	}()
	for range 2000 {
		select {
		case <-exited:
			return errors.New("the Redis server exited: " + strconv.Quote(output.String()))
		case <-time.After(5 * time.Millisecond):
		}
		if s.respondsToPing() {
			return nil
		}
	}
	return fmt.Errorf("the Redis server at %s did not start", s.Addr)
}

// respondsToPing reports whether the server sends any reply to PING. An error reply counts, so
// that this works for a server with a password.
func (s *Server) respondsToPing() bool {
	conn, err := net.DialTimeout("tcp", s.Addr, time.Second)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = conn.Write([]byte("PING\r\n"))
	_, err = bufio.NewReader(conn).ReadString('\n')
	return err == nil
}

// Kill kills the process and waits for it to exit.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill() // the process may have exited already
		<-s.exited
		s.process = nil
	}
}

// Close kills the server and removes its files.
func (s *Server) Close() {
	s.Kill()
	_ = os.RemoveAll(s.dir)
}

package redistest

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Do runs one command on a new connection.
func (s *Server) Do(args ...any) *redis.Cmd {
	client := redis.NewClient(&redis.Options{Addr: s.Addr, Protocol: 2, DisableIdentity: true})
	defer client.Close()
	return client.Do(context.Background(), args...)
}

// waitForReply repeats the command args until its reply contains text.
func (s *Server) waitForReply(text string, args ...any) error {
	return waitUntil(fmt.Sprintf("%s replies to %v with %q", s.Addr, args, text), func() bool {
		cmd := s.Do(args...)
		return cmd.Err() == nil && strings.Contains(fmt.Sprint(cmd.Val()), text)
	})
}

// waitUntil polls condition, and returns an error with description if it is still false after
// 30 s.
func waitUntil(description string, condition func() bool) error {
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("timed out waiting until %s", description)
		}
	}
	return nil
}

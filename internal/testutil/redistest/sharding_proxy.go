package redistest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// ShardingProxy describes a proxy that makes several servers look like one. Like
// twemproxy and Envoy, it sends a script to the shard of its first key.
type ShardingProxy struct {
	Shards []*Server
	// IgnoreTags hashes the whole key name instead of its hash tag.
	IgnoreTags bool
	// CrossSlot, if set, is the error for a script that declares keys of several slots.
	CrossSlot string
}

// Start runs the proxy until the test ends, and returns its address.
func (s ShardingProxy) Start(t testing.TB) string {
	t.Helper()
	p := &Proxy{}
	return requireLaunched(t, p, p.listen(s.serve)).Addr
}

func (s ShardingProxy) serve(ctx context.Context, client net.Conn) {
	var shards []*bufio.ReadWriter
	for _, server := range s.Shards {
		conn, err := dialWithContext(ctx, server.Addr)
		if err != nil {
			return
		}
		shards = append(shards, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)))
	}
	for commands := bufio.NewReader(client); ; {
		var command respValue
		if command.read(commands) != nil {
			return
		}
		var reply respValue
		if shard, errorReply := s.route(command.bulkStrings); errorReply != "" {
			reply.raw = []byte("-" + errorReply + "\r\n")
		} else {
			_, _ = shards[shard].Write(command.raw) // Flush reports a failure
			if shards[shard].Flush() != nil || reply.read(shards[shard].Reader) != nil {
				return
			}
		}
		_, _ = client.Write(reply.raw) // the next read detects a disconnected client
	}
}

func (s ShardingProxy) route(args []string) (shard int, errorReply string) {
	var keys []string
	switch name := strings.ToLower(args[0]); name {
	case "ping":
		return 0, ""
	case "eval", "evalsha":
		n, _ := strconv.Atoi(args[2])
		keys = args[3 : 3+n]
	case "hello", "client", "cluster", "command", "info", "script":
	default:
		keys = args[1:min(2, len(args))]
	}
	switch {
	case len(keys) == 0:
		return 0, fmt.Sprintf("ERR unknown command '%s'", args[0])
	case s.CrossSlot != "" && slices.ContainsFunc(keys, func(key string) bool { return KeySlot(key) != KeySlot(keys[0]) }):
		return 0, s.CrossSlot
	case s.IgnoreTags:
		return int(crc16(keys[0])) % len(s.Shards), ""
	}
	return KeySlot(keys[0]) % len(s.Shards), ""
}

// A respValue is one RESP2 command or reply, with the bulk strings in it.
type respValue struct {
	raw         []byte
	bulkStrings []string
}

func (v *respValue) read(r *bufio.Reader) error {
	line, err := r.ReadString('\n')
	if err != nil {
		return err
	}
	v.raw = append(v.raw, line...)
	n, _ := strconv.Atoi(strings.TrimSpace(line[1:])) // only bulk strings and arrays have a length
	switch {
	case line[0] == '$' && n >= 0:
		text := make([]byte, n+len("\r\n"))
		_, err = io.ReadFull(r, text)
		v.raw = append(v.raw, text...)
		v.bulkStrings = append(v.bulkStrings, string(text[:n]))
	case line[0] == '*':
		for ; n > 0 && err == nil; n-- {
			err = v.read(r)
		}
	}
	return err
}

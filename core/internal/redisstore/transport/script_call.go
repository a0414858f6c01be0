package transport

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/internal/redisstore/protocol"
	"github.com/ratelimit/ratelimit/lua"
)

// A scriptCall is one EVALSHA or EVAL command, and the requests that have tasks in it.
type scriptCall struct {
	protocol.Call
	requests    []*serverRequest
	scope       scope
	isCrossSlot bool
	source      *scriptSource
	command     noRetryCommand
}

// setEvalSHA sets the command from the arguments that protocol.Call.Encode returned.
func (s *scriptCall) setEvalSHA(args []any) {
	args[0] = "evalsha"
	args[1] = s.source.digest
	s.command = noRetryCommand{redis.NewStringCmd(context.Background(), args...)}
}

// switchToEval replaces the command by one that has the script's text, and also loads the script.
func (s *scriptCall) switchToEval() {
	args := slices.Clone(s.command.Args())
	args[0] = "eval"
	args[1] = s.source.text
	s.command = noRetryCommand{redis.NewStringCmd(context.Background(), args...)}
}

// A noRetryCommand is a command that go-redis never sends twice. After a lost reply the script may
// have run, and running it again would charge twice.
type noRetryCommand struct{ *redis.StringCmd }

func (noRetryCommand) NoRetry() bool { return true }

func (c noRetryCommand) Clone() redis.Cmder {
	return noRetryCommand{c.StringCmd.Clone().(*redis.StringCmd)}
}

// A scriptSource is a script's text and SHA-1 digest. Both are strings that have been converted to
// command arguments once, because each conversion allocates.
type scriptSource struct{ text, digest any }

var sourcesByVariant sync.Map // maps a lua.Variant to its *scriptSource

// loadSource returns the source of a script variant, which it renders on first use.
func loadSource(variant lua.Variant) *scriptSource {
	source, isCached := sourcesByVariant.Load(variant)
	if !isCached {
		text := lua.Script(variant)
		digest := sha1.Sum([]byte(text))
		source, _ = sourcesByVariant.LoadOrStore(variant, &scriptSource{text, hex.EncodeToString(digest[:])})
	}
	return source.(*scriptSource)
}

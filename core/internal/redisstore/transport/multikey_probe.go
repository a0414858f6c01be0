package transport

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A sharding proxy sends a script to the server of its first key, and does not check the other
// keys. Those would be counted on two servers, without any error. So before the first script call
// with several keys, a probe writes keys in one call, and checks that single-key calls find them.

const (
	// probeKeyCount gives a proxy with two servers a chance of 1 in 8 million to pass the probe.
	probeKeyCount    = 24
	probeWriteScript = `for _, key in ipairs(#KEYS > 0 and KEYS or ARGV) do redis.call('SET', key, '1', 'PX', '60000') end return 1`
	probeReadScript  = `if not redis.call('MGET', KEYS[1])[1] then return 0 end return redis.call('UNLINK', KEYS[1])`
	// maxTagAttempts bounds the search for hash tags of a server that has almost no hash slots.
	maxTagAttempts = 100_000

	// restrictionTTL is how long a narrow scope applies before the next probe, in case the deployment
	// has changed.
	restrictionTTL = time.Minute
	// inconclusiveProbeTTL replaces restrictionTTL if the server replied to the probe with an error.
	inconclusiveProbeTTL = time.Second
)

// multiKeySupport caches the widest scope that the deployment supports.
type multiKeySupport struct{ result atomic.Pointer[probeResult] }

type probeResult struct {
	maxScope  scope
	expiresAt time.Time // zero if no wider scope is possible
}

// loadResult returns the cached result, or nil if a probe is due.
func (m *multiKeySupport) loadResult() *probeResult {
	if result := m.result.Load(); result != nil && (result.expiresAt.IsZero() || time.Now().Before(result.expiresAt)) {
		return result
	}
	return nil
}

func (m *multiKeySupport) confirmScope(maxScope scope) {
	m.result.Store(&probeResult{maxScope: maxScope})
}

func (m *multiKeySupport) restrictScope(maxScope scope, ttl time.Duration) {
	m.result.Store(&probeResult{maxScope: maxScope, expiresAt: time.Now().Add(ttl)})
}

// assumedScope returns the widest supported scope or, if a probe is due, the widest that the probe
// can confirm.
func (c *Conn) assumedScope() scope {
	switch result := c.multiKey.loadResult(); {
	case result != nil:
		return result.maxScope
	case c.router.isTopologyUnknown:
		return oneTag
	}
	return oneServer
}

// verifyScope returns the widest supported scope, and probes s if that is not cached. It returns an
// error if s is unreachable.
func (c *Conn) verifyScope(s *server) (scope, error) {
	if result := c.multiKey.loadResult(); result != nil {
		return result.maxScope, nil
	}
	done := make(chan struct{})
	defer close(done)
	if previousDone := s.probeDone.Swap(&done); previousDone != nil {
		// Wait for the result of a concurrent probe, unless its connection seems to be unresponsive.
		select {
		case <-*previousDone:
		case <-time.After(c.config.Timeout / 2):
		}
	}
	if result := c.multiKey.loadResult(); result != nil {
		return result.maxScope, nil
	}
	if err := c.probeMultiKey(s); err != nil {
		return oneKey, err
	}
	return c.multiKey.result.Load().maxScope, nil
}

// probeMultiKey tests the scopes oneTag and oneServer on s in one round trip, and caches the result.
func (c *Conn) probeMultiKey(s *server) error {
	pipeline := c.config.Client.Pipeline()
	if shardClient := s.shardClient.Load(); shardClient != nil && c.router.cluster != nil {
		pipeline = shardClient.Pipeline()
	}
	tags := c.generateTags(s)
	sameTagCommands := queueProbe(pipeline, c.formatProbeKeys(tags[:1], "same"), false)
	var anyTagCommands []*redis.Cmd
	if !c.router.isTopologyUnknown {
		anyTagCommands = queueProbe(pipeline, c.formatProbeKeys(tags, "any"), c.router.cluster != nil)
	}
	if _, err := pipeline.Exec(context.Background()); err != nil && !isErrorReply(err) {
		return err
	}
	switch {
	case sameTagCommands[0].Err() != nil:
		c.multiKey.restrictScope(oneKey, inconclusiveProbeTTL)
	case !isProbeSuccessful(sameTagCommands):
		c.multiKey.restrictScope(oneKey, restrictionTTL)
	case c.router.isTopologyUnknown:
		c.multiKey.confirmScope(oneTag)
	case !isProbeSuccessful(anyTagCommands):
		c.multiKey.restrictScope(oneTag, restrictionTTL)
	default:
		c.multiKey.confirmScope(oneServer)
	}
	return nil
}

// generateTags returns probeKeyCount random hash tags that belong to s. If maxTagAttempts do not
// find that many, it returns fewer, and the last of them may belong to any server.
func (c *Conn) generateTags(s *server) []string {
	var tags []string
	for attempt := 1; len(tags) < probeKeyCount && attempt <= maxTagAttempts; attempt++ {
		tag := fmt.Sprintf("proof:%x", rand.Uint64())
		if c.findServer(tag) == s || attempt == maxTagAttempts {
			tags = append(tags, tag)
		}
	}
	return tags
}

// formatProbeKeys returns probeKeyCount key names, which cycle through tags. They are among the
// auxiliary keys in docs/redis-format.md.
func (c *Conn) formatProbeKeys(tags []string, probeName string) []string {
	keys := make([]string, probeKeyCount)
	for i := range keys {
		keys[i] = fmt.Sprintf("%s:{%s}:%s:%d", c.config.Prefix, tags[i%len(tags)], probeName, i)
	}
	return keys
}

// queueProbe queues a command that writes all keys, and then one for each key that reads and deletes
// it. If isCrossSlot, the first command passes the keys in ARGV, as a cross-slot script call does.
func queueProbe(pipeline redis.Pipeliner, keys []string, isCrossSlot bool) []*redis.Cmd {
	ctx := context.Background()
	var commands []*redis.Cmd
	if isCrossSlot {
		commands = append(commands, pipeline.Eval(ctx, probeWriteScript, nil, keys))
	} else {
		commands = append(commands, pipeline.Eval(ctx, probeWriteScript, keys))
	}
	for _, key := range keys {
		commands = append(commands, pipeline.Eval(ctx, probeReadScript, []string{key}))
	}
	return commands
}

// isProbeSuccessful reports whether the write succeeded and every read found its key.
func isProbeSuccessful(commands []*redis.Cmd) bool {
	for _, command := range commands {
		if reply, err := command.Int(); err != nil || reply != 1 {
			return false
		}
	}
	return true
}

package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/core/internal/redisstore/protocol"
)

// sendScripts executes a batch on s, usually in one round trip, and sets the results of its tasks.
// It returns an error if no script call succeeded. addedUsage reports whether a script call added
// usage to a key.
func (c *Conn) sendScripts(s *server, calls []*batchCall) (addedUsage bool, err error) {
	s.activeBatchCount.Add(1)
	defer s.activeBatchCount.Add(-1)
	maxScope := c.assumedScope()
	requiredScope := findRequiredScope(calls)
	if requiredScope != oneKey {
		maxScope, err = c.verifyScope(s)
		if err != nil {
			return false, err
		}
	}
	packer := scriptBatchPool.Get().(*scriptBatch)
	defer packer.recycle()
	scripts := packer.packCalls(calls, maxScope)
	c.encodeScripts(s, scripts, requiredScope)
	c.runScripts(s, scripts)
	c.runScripts(s, prepareNoScriptRetries(scripts))
	return c.handleReplies(scripts)
}

// encodeScripts sets the command of each script call. requiredScope is that of the whole batch.
func (c *Conn) encodeScripts(s *server, scripts []*scriptCall, requiredScope scope) {
	options := protocol.Options{Prefix: c.config.Prefix}
	if c.config.Clock.CustomNow != nil {
		options.Now = c.config.Clock.MonotonicNow()
	}
	for i, script := range scripts {
		script.isCrossSlot = c.router.cluster != nil && script.scope == oneServer && requiredScope == oneServer
		options.IsCrossSlot = script.isCrossSlot
		options.FirstLeaseID = algorithm.NewLeaseID()
		variant, args := script.Encode(options)
		script.source = loadSource(variant)
		script.setEvalSHA(args)
		if i+1 < len(scripts) {
			// If this call failed with NOSCRIPT, its retry would run after the calls that follow it. So
			// the first time that a script precedes another call, it is sent as text.
			if _, wasSent := s.sentSources.LoadOrStore(script.source, true); !wasSent {
				script.switchToEval()
			}
		}
	}
}

// prepareNoScriptRetries returns the script calls that failed because the server did not have their
// script, after switching them to EVAL.
func prepareNoScriptRetries(scripts []*scriptCall) []*scriptCall {
	var retries []*scriptCall
	for _, script := range scripts {
		if err := script.command.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			script.switchToEval()
			retries = append(retries, script)
		}
	}
	return retries
}

// runScripts sends the commands, and leaves each reply or error in its command. A cross-slot call
// goes directly to its master. If the cluster client followed an ASK redirection for it, the script
// could access every hash slot that the other master is importing.
func (c *Conn) runScripts(s *server, scripts []*scriptCall) {
	if !slices.ContainsFunc(scripts, func(script *scriptCall) bool { return script.isCrossSlot }) {
		processCommands(c.config.Client, scripts)
		return
	}
	var crossSlotScripts, singleSlotScripts []*scriptCall
	for _, script := range scripts {
		if script.isCrossSlot {
			crossSlotScripts = append(crossSlotScripts, script)
		} else {
			singleSlotScripts = append(singleSlotScripts, script)
		}
	}
	processCommands(s.shardClient.Load(), crossSlotScripts)
	processCommands(c.config.Client, singleSlotScripts)
}

// processCommands sends the commands through client, in a pipeline if there are several. It uses no
// caller's context, because a batch serves many callers and the batcher enforces the timeout.
func processCommands(client redis.UniversalClient, scripts []*scriptCall) {
	ctx := context.Background()
	switch len(scripts) {
	case 0:
	case 1:
		if err := client.Process(ctx, scripts[0].command); err != nil {
			scripts[0].command.SetErr(err)
		}
	default:
		pipeline := client.Pipeline()
		for _, script := range scripts {
			_ = pipeline.Process(ctx, script.command) // this only queues the command
		}
		_, err := pipeline.Exec(ctx)
		for _, script := range scripts {
			if err != nil && script.command.Err() == nil && script.command.Val() == "" {
				script.command.SetErr(err) // a hook can fail a pipeline without setting its commands' errors
			}
		}
	}
}

// handleReplies sets the results of the tasks in scripts, and returns addedUsage and err as
// sendScripts documents them.
func (c *Conn) handleReplies(scripts []*scriptCall) (addedUsage bool, err error) {
	var lastErr error
	hasSuccess := false
	for _, script := range scripts {
		if err := c.handleReply(script); err != nil {
			lastErr = err
			c.handleFailure(script, err)
			continue
		}
		hasSuccess = true
		addedUsage = addedUsage || script.AddedUsage()
	}
	if hasSuccess {
		return addedUsage, nil
	}
	return false, lastErr
}

// handleReply decodes a script call's reply into its tasks, or returns the call's failure. It
// returns nil for a routing error, such as CROSSSLOT, TRYAGAIN or a key on another node. Those stay
// pending, and the next round sends them in a narrower scope.
func (c *Conn) handleReply(script *scriptCall) error {
	reply, err := script.command.Result()
	retryScope := oneTag
	switch {
	case err == nil:
		now, err := script.Decode(reply)
		if err != nil {
			return err
		}
		c.config.Clock.SyncTo(now)
		c.config.Listener.RecordReports(script.Reports())
		if !script.HasWrongNodeKey() {
			return nil
		}
		c.router.refreshTopology()
	case redis.HasErrorPrefix(err, "TRYAGAIN"):
		retryScope = oneKey // the hash slot is migrating, and its keys are on two servers
	case redis.HasErrorPrefix(err, "CROSSSLOT") || strings.Contains(err.Error(), "same slot"):
		c.multiKey.restrictScope(oneTag, restrictionTTL)
	case script.isCrossSlot && strings.Contains(err.Error(), "READONLY"):
		c.router.refreshTopology() // the master has become a replica
	case redis.HasErrorPrefix(err, "NOTIME"):
		return fmt.Errorf("the server does not allow TIME in scripts: allow it, or use the core.AppClock option: %w", err)
	default:
		return err
	}
	for _, request := range script.requests {
		request.retryScope = narrowerScope(request.retryScope, retryScope)
	}
	return nil
}

// handleFailure sets the Delivery of the tasks in a script call that failed with err.
func (c *Conn) handleFailure(script *scriptCall, err error) {
	// A cross-slot call uses a shard's client, which the cluster client closes if the node is removed.
	if errors.Is(err, redis.ErrClosed) && !script.isCrossSlot {
		c.isClientClosed.Store(true)
	}
	if !mayHaveRun(err) {
		script.SetDelivery(operation.Unsent)
		return
	}
	script.SetDelivery(operation.Unconfirmed)
	c.compensateLostReply(script)
}

// noWriteErrorCodes are the codes of the error replies after which the server has written nothing.
var noWriteErrorCodes = []string{"READONLY", "OOM", "LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN", "NOAUTH", "WRONGPASS", "NOPERM", "NOTIME", "MISCONF", "NOREPLICAS"}

// mayHaveRun reports whether a script call that failed with err may have written to Redis.
func mayHaveRun(err error) bool {
	if isErrorReply(err) {
		return !slices.ContainsFunc(noWriteErrorCodes, func(code string) bool { return strings.Contains(err.Error(), code) })
	}
	networkError, isNetworkError := errors.AsType[*net.OpError](err)
	isDialError := isNetworkError && networkError.Op == "dial"
	return !isDialError && !errors.Is(err, redis.ErrPoolTimeout) && !errors.Is(err, redis.ErrClosed)
}

// isErrorReply reports whether err came from the server, and not from the network or the client.
func isErrorReply(err error) bool {
	_, isReply := errors.AsType[redis.Error](err)
	return isReply
}

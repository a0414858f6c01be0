package protocol

import (
	"encoding/binary"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/internal/scriptconst"
	"github.com/ratelimit/ratelimit/lua"
)

// encodeBuffers are the slices that Encode fills. They are reused between calls.
type encodeBuffers struct {
	groups         []group
	groupEnds      []int      // for each group, the position of its last key
	keysByPosition []*callKey // the key with position n has the index n-1
	text           []byte
}

// A group has all that the script needs to know about a key, except its name. Keys with equal
// groups share one encoded group.
type group struct {
	algorithm                          *algorithm.Algorithm
	kind                               operation.Kind
	totalCost, maxUsageForAll          int64
	rate                               algorithm.Rate
	validFrom, validUntil, activeSince micros.Time
	capacity                           int64

	// These are set only for requests, and not in a multi-rule call.
	requestCount int64
	thresholds   thresholds

	// These are set only for adjustments.
	receipt              algorithm.Receipt
	maxUsageWithoutQueue int64
}

// Options are the parameters of a call that do not come from its tasks.
type Options struct {
	// Prefix starts every key name.
	Prefix string
	// IsCrossSlot passes the keys in ARGV instead of KEYS, so that they may belong to several hash
	// slots of one cluster master.
	IsCrossSlot bool
	// Now is the current time, or 0 to use the server's clock.
	Now micros.Time
	// FirstLeaseID is a random number from which the IDs of the call's leases are derived.
	FirstLeaseID algorithm.LeaseID
}

// Encode returns the variant of the script to run, and the arguments of the command that runs it.
// The caller sets args[0] and args[1], the command name and the script. args shares no memory with
// the call, because a client's hooks may keep it.
func (c *Call) Encode(options Options) (variant lua.Variant, args []any) {
	c.groupKeys()
	variant = lua.Variant{IsAdjustment: c.isAdjustment, IsMultiRule: c.isMultiRule, IsCrossSlot: options.IsCrossSlot, UsesAppClock: options.Now != 0}

	// The arguments are substrings of one string, so that their bytes take one allocation.
	var nameEnds [MaxKeys]int
	text := c.text[:0]
	for i, key := range c.keysByPosition {
		text = AppendKeyName(text, options.Prefix, &key.firstTask.Operation)
		nameEnds[i] = len(text)
	}
	if c.isMultiRule {
		text = c.appendRequests(text)
	}
	groupsStart := len(text)
	usesLeases := false
	for i := range c.groups {
		g := &c.groups[i]
		algorithmNumber := lua.AlgorithmNumber(g.algorithm.ScriptName)
		variant.Algorithms |= 1 << algorithmNumber
		usesLeases = usesLeases || g.algorithm.UsesLeases
		text = append(text, byte(algorithmNumber), opcodes[g.kind], byte(c.groupEnds[i]))
		text = g.appendNumbers(text, options.FirstLeaseID)
	}
	if variant.UsesAppClock {
		text = appendNumbers(text, int64(options.Now))
	}
	c.text = text
	if usesLeases && !c.isAdjustment {
		c.assignCandidateLeaseIDs(options.FirstLeaseID)
	}
	return variant, c.buildArgs(nameEnds[:len(c.keys)], groupsStart, options.IsCrossSlot)
}

// buildArgs splits a copy of c.text into the command's arguments. nameEnds and groupsStart are
// offsets in c.text.
func (c *Call) buildArgs(nameEnds []int, groupsStart int, isCrossSlot bool) []any {
	const (
		leadingArgCount     = 3 // the command name, the script and the number of declared keys
		maxTrailingArgCount = 2 // the requests and the groups
	)
	declaredKeyCount := len(nameEnds)
	if isCrossSlot {
		declaredKeyCount = 0
	}
	args := make([]any, leadingArgCount, leadingArgCount+len(nameEnds)+maxTrailingArgCount)
	args[2] = declaredKeyCount
	text := string(c.text)
	start := 0
	for _, end := range nameEnds {
		args = append(args, text[start:end])
		start = end
	}
	if c.isMultiRule {
		args = append(args, text[start:groupsStart])
	}
	return append(args, text[groupsStart:])
}

// groupKeys assigns each key a group and a position, so that the keys of a group are adjacent.
// Each adjustment gets a group of its own, which preserves the order of the adjustments.
func (c *Call) groupKeys() {
	c.groups = c.groups[:0]
	c.groupEnds = c.groupEnds[:0]
	// This is a counting sort. After the first loop, groupEnds has the size of each group, and a
	// key's position is relative to its group.
	for i := range c.keys {
		key := &c.keys[i]
		g := c.newGroup(key)
		if c.isAdjustment {
			key.groupIndex = len(c.groups)
			c.groups = append(c.groups, g)
		} else {
			key.groupIndex = findOrAppend(&c.groups, &g)
		}
		if key.groupIndex == len(c.groupEnds) {
			c.groupEnds = append(c.groupEnds, 0)
		}
		c.groupEnds[key.groupIndex]++
		key.position = c.groupEnds[key.groupIndex]
	}
	for i := 1; i < len(c.groupEnds); i++ {
		c.groupEnds[i] += c.groupEnds[i-1]
	}
	c.keysByPosition = append(c.keysByPosition[:0], make([]*callKey, len(c.keys))...)
	for i := range c.keys {
		key := &c.keys[i]
		if key.groupIndex > 0 {
			key.position += c.groupEnds[key.groupIndex-1]
		}
		c.keysByPosition[key.position-1] = key
	}
}

func (c *Call) newGroup(key *callKey) group {
	o := &key.firstTask.Operation
	limit := &o.Limit
	g := group{
		algorithm: limit.Algorithm, kind: operation.OpPeek, totalCost: min(key.totalCost, algorithm.MaxUsage), maxUsageForAll: key.maxUsageForAll,
		rate: limit.Rate, validUntil: micros.MaxTimestamp, capacity: limit.Capacity, activeSince: limit.ActiveSince,
	}
	if o.NeedsActiveLimit() {
		g.validFrom = limit.ActiveFrom
		g.validUntil = limit.ActiveUntil
	}
	if c.isAdjustment {
		g.kind = o.Kind
		g.receipt = o.Receipt
		g.maxUsageWithoutQueue = o.MaxUsageWithoutQueue()
		return g
	}
	if key.hasConsume {
		g.kind = operation.OpConsume
	}
	if !c.isMultiRule {
		g.thresholds = c.thresholds[key.thresholdsIndex]
		g.requestCount = key.requestCount
	}
	return g
}

// appendNumbers appends the part of the encoded group that follows its three bytes.
func (g *group) appendNumbers(dst []byte, firstLeaseID algorithm.LeaseID) []byte {
	dst = appendNumbers(dst, g.totalCost, g.maxUsageForAll, g.rate.Count, int64(g.rate.Period),
		int64(g.validFrom), int64(g.validUntil), g.capacity, int64(g.activeSince))
	if g.kind.IsAdjustment() {
		at, used, extra := g.receipt.Encode()
		return appendNumbers(dst, at, used, extra, g.maxUsageWithoutQueue, 0, 0)
	}
	t := &g.thresholds
	return appendNumbers(dst, t.cost, g.requestCount, t.maxUsageToAdmit, t.maxUsage, t.fractionThreshold, int64(firstLeaseID))
}

// appendRequests appends the argument that lists the requests of a multi-rule call.
func (c *Call) appendRequests(dst []byte) []byte {
	dst = append(dst, byte(len(c.thresholds)))
	for _, t := range c.thresholds {
		nonEnforcingFlag := byte(0)
		if t.isNonEnforcing {
			nonEnforcingFlag = 1
		}
		dst = appendNumbers(append(dst, nonEnforcingFlag), t.cost, t.maxUsageToAdmit, t.maxUsage, t.fractionThreshold)
	}
	taskIndex := 0
	for _, request := range c.requests {
		dst = append(dst, byte(len(request)))
		for range request {
			dst = append(dst, byte(c.keys[c.keyIndexes[taskIndex]].position), c.thresholdsIndexes[taskIndex])
			taskIndex++
		}
	}
	return dst
}

// assignCandidateLeaseIDs gives each request for a concurrency slot one of the lease IDs that the
// script can grant. If the reply is lost, releasing these IDs frees every slot that the call took.
// Otherwise Decode replaces them with the IDs that were granted.
func (c *Call) assignCandidateLeaseIDs(firstLeaseID algorithm.LeaseID) {
	for i := range c.keys {
		key := &c.keys[i]
		key.nextLeaseID = firstLeaseID + algorithm.LeaseID(key.position)*scriptconst.LeasesPerKey
		key.nextCandidateLeaseID = key.nextLeaseID
	}
	for t, key := range c.allTasks {
		if t.Limit.UsesLeases && t.Kind == operation.OpConsume {
			t.State.SetLeaseID(key.nextCandidateLeaseID)
			key.nextCandidateLeaseID++
		}
	}
}

// appendNumbers appends each number as a big-endian integer of scriptconst.NumberSize bytes.
func appendNumbers(dst []byte, numbers ...int64) []byte {
	const unusedBytes = 8 - scriptconst.NumberSize
	for _, n := range numbers {
		dst = binary.BigEndian.AppendUint64(dst, uint64(n)<<(8*unusedBytes))
		dst = dst[:len(dst)-unusedBytes]
	}
	return dst
}

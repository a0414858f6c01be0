package protocol

import (
	"math"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/internal/scriptconst"
)

const (
	// MaxKeys bounds the keys of one call, and the tasks of one request.
	MaxKeys = 250
	// maxTasks bounds the tasks of one call, and therefore the time for which it occupies Redis.
	maxTasks = 1000
	// keyTableSize is the number of entries in a call's hash table of keys. At about four times
	// MaxKeys, collisions are rare.
	keyTableSize = 1 << 10
	// maxSearchLength is how many of the newest items findOrAppend compares. A longer search would
	// cost more than encoding a duplicate does.
	maxSearchLength = 8
)

// These declarations fail to compile if a bound is too high.
const (
	_ = uint8(MaxKeys)                            // keys, thresholds and a request's tasks are counted in bytes
	_ = uint(scriptconst.LeasesPerKey - maxTasks) // each task can have a lease ID of its own
)

// A Call collects the tasks of one script call, which are either all requests or all adjustments.
// Use it in the order Add, Encode, Decode, Reset. The zero value is empty.
type Call struct {
	isAdjustment bool
	isMultiRule  bool
	requests     [][]operation.Task // the arguments of Add
	keys         []callKey
	thresholds   []thresholds

	// These two have an element for each task, in the order of requests.
	keyIndexes        []uint8
	thresholdsIndexes []uint8 // empty for adjustments

	// keyTable is an open-addressed hash table of the requests' keys. An entry is an index in keys
	// plus 1, or 0 if it is free.
	keyTable [keyTableSize]uint8
	reports  []operation.KeyReport
	encodeBuffers
}

// A callKey combines the tasks that address one record. Adjustments are not combined: each has a
// callKey of its own.
type callKey struct {
	firstTask       *operation.Task
	thresholdsIndex uint8 // of firstTask
	hasConsume      bool  // one of the tasks is an OpConsume
	requestCount    int64
	// If the key's usage is at most maxUsageForAll, all of its tasks are allowed, and together they
	// charge totalCost.
	totalCost, maxUsageForAll int64

	// Encode sets these fields.
	groupIndex int
	position   int // among the call's key names, starting at 1 as in Lua
	// nextLeaseID is the ID of the next lease that the script grants on the key.
	nextLeaseID algorithm.LeaseID
	// nextCandidateLeaseID is the value that nextLeaseID would have if the script allowed every request.
	nextCandidateLeaseID algorithm.LeaseID

	keyReply
}

// thresholds are the values with which the script evaluates a task; see lua/evaluate.lua.
type thresholds struct {
	isNonEnforcing bool
	cost           int64
	// maxUsageToAdmit is the highest usage at which the task is allowed without waiting.
	maxUsageToAdmit int64
	// maxUsage is the highest usage at which the task is allowed, now or in a time slot. It is 1
	// higher if the refilled fraction of a bucket's token is at least fractionThreshold.
	maxUsage, fractionThreshold int64
}

// unreachableFraction is a fractionThreshold that is above every state value.
const unreachableFraction = int64(micros.MaxTimestamp)

func newThresholds(o *operation.Operation) thresholds {
	t := thresholds{isNonEnforcing: o.NonEnforcing, maxUsageToAdmit: o.MaxUsageToAdmit(), fractionThreshold: unreachableFraction}
	t.maxUsage = t.maxUsageToAdmit
	if o.Kind == operation.OpConsume {
		t.cost = o.Cost
	}
	if o.CanReserveSlot() {
		drainedUnits, fractionThreshold := o.Limit.UnitsDrainedIn(o.MaxWait)
		t.maxUsage = min(t.maxUsageToAdmit+drainedUnits, o.MaxUsageToQueue())
		if t.maxUsage < o.MaxUsageToQueue() {
			t.fractionThreshold = fractionThreshold
		}
	}
	return t
}

// Add adds the tasks of one request, or a list of adjustments, and reports whether they fit the
// call. Their keys must be escaped. The call refers to tasks until Reset, and writes their results.
func (c *Call) Add(tasks []operation.Task) bool {
	if !c.canAdd(tasks) {
		return false
	}
	c.requests = append(c.requests, tasks)
	c.isAdjustment = tasks[0].Kind.IsAdjustment()
	for i := range tasks {
		if c.isAdjustment {
			c.keyIndexes = append(c.keyIndexes, uint8(len(c.keys)))
			c.keys = append(c.keys, callKey{firstTask: &tasks[i], totalCost: encodeAmount(&tasks[i].Operation)})
		} else {
			c.addRequestTask(&tasks[i])
			c.isMultiRule = c.isMultiRule || i > 0
		}
	}
	return true
}

func (c *Call) canAdd(tasks []operation.Task) bool {
	if len(c.requests) == 0 {
		return true
	}
	if tasks[0].Kind.IsAdjustment() != c.isAdjustment || len(c.keyIndexes)+len(tasks) > maxTasks || len(c.thresholds)+len(tasks) > MaxKeys {
		return false
	}
	keyCount := len(c.keys)
	for i := range tasks {
		entry := *c.findKeyTableEntry(&tasks[i])
		if entry == 0 {
			keyCount++
		} else if c.keys[entry-1].firstTask.Limit != tasks[i].Limit {
			return false // the script opens each record once, under one limit
		}
	}
	return keyCount <= MaxKeys
}

// findKeyTableEntry returns the entry of c.keyTable that has the task's key, or else the free
// entry in which that key belongs.
func (c *Call) findKeyTableEntry(t *operation.Task) *uint8 {
	for i := t.ID.Hash(); ; i++ {
		if entry := &c.keyTable[i%keyTableSize]; *entry == 0 || c.keys[*entry-1].firstTask.ID == t.ID {
			return entry
		}
	}
}

// addRequestTask adds a task that is not an adjustment to the totals of its key.
func (c *Call) addRequestTask(t *operation.Task) {
	taskThresholds := newThresholds(&t.Operation)
	thresholdsIndex := uint8(findOrAppend(&c.thresholds, &taskThresholds))
	entry := c.findKeyTableEntry(t)
	if *entry == 0 {
		c.keys = append(c.keys, callKey{firstTask: t, thresholdsIndex: thresholdsIndex, maxUsageForAll: math.MaxInt64})
		*entry = uint8(len(c.keys))
	}
	keyIndex := *entry - 1
	key := &c.keys[keyIndex]
	c.isMultiRule = c.isMultiRule || c.thresholds[key.thresholdsIndex] != taskThresholds
	key.maxUsageForAll = min(key.maxUsageForAll, taskThresholds.maxUsage-key.totalCost)
	key.totalCost += taskThresholds.cost
	key.hasConsume = key.hasConsume || t.Kind == operation.OpConsume
	key.requestCount++
	c.keyIndexes = append(c.keyIndexes, keyIndex)
	c.thresholdsIndexes = append(c.thresholdsIndexes, thresholdsIndex)
}

// findOrAppend returns the index of item in *items. It appends item unless an equal one is among
// the last maxSearchLength.
func findOrAppend[T comparable](items *[]T, item *T) int {
	for i := len(*items) - 1; i >= max(len(*items)-maxSearchLength, 0); i-- {
		if (*items)[i] == *item {
			return i
		}
	}
	*items = append(*items, *item)
	return len(*items) - 1
}

// allTasks yields each task and its key, in the order in which the tasks were added.
func (c *Call) allTasks(yield func(*operation.Task, *callKey) bool) {
	keyIndexes := c.keyIndexes
	for _, request := range c.requests {
		for i := range request {
			if !yield(&request[i], &c.keys[keyIndexes[i]]) {
				return
			}
		}
		keyIndexes = keyIndexes[len(request):]
	}
}

// SetDelivery sets the Delivery of every task, for a call that has no usable reply.
func (c *Call) SetDelivery(delivery operation.Delivery) {
	for t := range c.allTasks {
		t.Delivery = delivery
	}
}

// Reset empties the call, and keeps its buffers for reuse.
func (c *Call) Reset() {
	clear(c.keyTable[:])
	clear(c.keys)
	clear(c.requests)
	clear(c.reports)
	c.keys = c.keys[:0]
	c.requests = c.requests[:0]
	c.thresholds = c.thresholds[:0]
	c.keyIndexes = c.keyIndexes[:0]
	c.thresholdsIndexes = c.thresholdsIndexes[:0]
	c.isMultiRule = false
}

package protocol

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/internal/scriptconst"
)

var errMalformedReply = errors.New("the script's reply is malformed")

// The sizes of the parts of a reply, in numbers.
const (
	numbersPerKey        = 2 // the usage and the state value
	numbersPerAnnotation = 3 // the key position, the kind and the value
)

// A keyReply is what a reply says about one key.
type keyReply struct {
	repliedState algorithm.State
	// record starts from repliedState and the annotations. Decode charges the allowed requests to it.
	record      algorithm.Record
	checkpoints []algorithm.Checkpoint
	isWrongNode bool // the key is on another cluster node, so the script skipped it
	isDeclined  bool // the script did not apply the adjustment
}

// encodedNumbers is a sequence of signed big-endian integers of scriptconst.NumberSize bytes each.
type encodedNumbers string

func (numbers encodedNumbers) decodeAt(index int) int64 {
	b := numbers[index*scriptconst.NumberSize : (index+1)*scriptconst.NumberSize]
	return int64(int8(b[0]))<<48 | int64(b[1])<<40 | int64(b[2])<<32 | int64(b[3])<<24 | int64(b[4])<<16 | int64(b[5])<<8 | int64(b[6])
}

// Decode sets the tasks' results from the script's reply, and returns the script's current time.
// An adjustment whose key was on another node stays pending, and so do all tasks of a request with
// such a key. If the reply is malformed, Decode changes no task.
func (c *Call) Decode(reply string) (now micros.Time, err error) {
	now, err = c.decodeKeyReplies(encodedNumbers(reply))
	if err != nil {
		return 0, err
	}
	if c.isAdjustment {
		c.setAdjustmentResults(now)
	} else {
		c.evaluateRequests(now)
	}
	return now, nil
}

// Reports returns what the decoded reply said about each key. The reports are valid until Reset.
func (c *Call) Reports() []operation.KeyReport {
	c.reports = c.reports[:0]
	for i := range c.keys {
		key := &c.keys[i]
		if t := key.firstTask; t.Outcome != operation.Undecided && t.Outcome != operation.Stale {
			c.reports = append(c.reports, operation.KeyReport{Task: t, Before: &key.repliedState, After: &key.record})
		}
	}
	return c.reports
}

// decodeKeyReplies sets the keyReply of each key, and returns the script's current time.
func (c *Call) decodeKeyReplies(reply encodedNumbers) (now micros.Time, err error) {
	numberCount := len(reply) / scriptconst.NumberSize
	annotationsStart := 1 + numbersPerKey*len(c.keys)
	if len(reply)%scriptconst.NumberSize != 0 || numberCount < annotationsStart || (numberCount-annotationsStart)%numbersPerAnnotation != 0 {
		return 0, errMalformedReply
	}
	now = micros.Time(reply.decodeAt(0))
	for i, key := range c.keysByPosition {
		start := 1 + numbersPerKey*i
		key.repliedState = key.firstTask.Limit.DecodeState(reply.decodeAt(start), reply.decodeAt(start+1), now)
		key.record.State = key.repliedState
	}
	if numberCount == annotationsStart {
		return now, nil
	}
	for i := annotationsStart; i < numberCount; i += numbersPerAnnotation {
		position := reply.decodeAt(i)
		if position < 1 || position > int64(len(c.keys)) {
			return 0, errMalformedReply
		}
		c.keysByPosition[position-1].applyAnnotation(reply.decodeAt(i+1), micros.Time(reply.decodeAt(i+2)))
	}
	for i := range c.keys {
		if key := &c.keys[i]; key.checkpoints != nil {
			slices.SortFunc(key.checkpoints, func(a, b algorithm.Checkpoint) int { return cmp.Compare(a.N, b.N) })
			key.record.History = algorithm.ApproximateHistory(key.record.State, key.checkpoints)
		}
	}
	return now, nil
}

func (k *keyReply) applyAnnotation(kind int64, value micros.Time) {
	record := &k.record
	switch kind {
	case scriptconst.AnnotationWrongNode:
		k.isWrongNode = true
	case scriptconst.AnnotationDeclined:
		k.isDeclined = true
	case scriptconst.AnnotationBlockedUntil:
		record.Block(value)
	case scriptconst.AnnotationOverflowExpiresAt:
		record.Extension = cmp.Or(record.Extension, new(algorithm.RecordExtension))
		record.Extension.OverflowExpiresAt = value
	case scriptconst.AnnotationFutureTimestamp:
		record.Expires = record.Expires.Add(value.Sub(record.At))
		record.At = value
	default:
		k.checkpoints = append(k.checkpoints, algorithm.Checkpoint{N: kind, At: value})
	}
}

func (c *Call) setAdjustmentResults(now micros.Time) {
	for t, key := range c.allTasks {
		switch {
		case key.isWrongNode:
			continue
		case t.IsStaleAt(now):
			t.Outcome = operation.Stale
		case key.isDeclined:
			t.Outcome = operation.Declined
		default:
			t.Outcome = operation.Applied
		}
		t.Now = now
		t.State = key.record.EffectiveState()
	}
}

// evaluateRequests repeats the script's evaluation of the requests, in the same order.
func (c *Call) evaluateRequests(now micros.Time) {
	remainingKeyIndexes := c.keyIndexes
	for _, request := range c.requests {
		keyIndexes := remainingKeyIndexes[:len(request)]
		remainingKeyIndexes = remainingKeyIndexes[len(request):]
		if slices.ContainsFunc(keyIndexes, func(keyIndex uint8) bool { return c.keys[keyIndex].isWrongNode }) {
			continue
		}
		for i := range request {
			if t := &request[i]; !t.MarkIfStale(now) {
				t.Evaluate(&c.keys[keyIndexes[i]].record, now)
			}
		}
		if !operation.IsAdmitted(request) {
			continue
		}
		for i := range request {
			t := &request[i]
			key := &c.keys[keyIndexes[i]]
			t.Commit(&key.record)
			if t.Charged && t.Limit.UsesLeases {
				t.State.SetLeaseID(key.nextLeaseID)
				key.nextLeaseID++
			}
		}
	}
}

// AddedUsage reports whether the decoded call added usage to a key. That proves that the server is
// neither out of memory nor read-only. The call's other writes do not, as they may only have set an
// expiry.
func (c *Call) AddedUsage() bool {
	for t := range c.allTasks {
		if t.Charged || (t.Kind == operation.OpForceCharge || t.Kind == operation.OpRenewLease) && t.Outcome == operation.Applied {
			return true
		}
	}
	return false
}

// HasWrongNodeKey reports whether the decoded call had a key that is on another cluster node.
func (c *Call) HasWrongNodeKey() bool {
	for i := range c.keys {
		if c.keys[i].isWrongNode {
			return true
		}
	}
	return false
}

package activity

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

const (
	setCount      = 32
	entriesPerSet = 8
	// maxKeyBytes is the length to which a stored key is truncated.
	maxKeyBytes = 512
)

// KeyStats describes either the allowed or the rejected decisions of one key under one rule.
type KeyStats struct {
	Rule string
	Key  string
	// Truncated is true if Key is only the first 512 bytes of the key.
	Truncated bool
	// Counts excludes the decisions from before the key entered the table.
	Counts Series
	Last   LastDecision
}

// LastDecision is a key's most recent recorded decision.
type LastDecision struct {
	At          time.Time // up to a second before the decision
	Reason      core.Reason
	Used, Limit int64
}

// A keyTable is a set-associative table that finds the most frequent keys in bounded
// memory. Each set runs the Space-Saving algorithm: a new key replaces the entry with
// the lowest score and inherits that score, so only frequent keys stay in the table.
// A keyTable is not safe for concurrent use.
type keyTable [setCount][]keyEntry

type keyEntry struct {
	hash        uint64
	score       int64  // the total of counts, plus the inherited score
	key         []byte // a copy, because a substring would keep its whole string in memory
	isTruncated bool
	counts      Series
	last        LastDecision
}

var hashSeed = maphash.MakeSeed()

func hashKey(key string) uint64 { return maphash.String(hashSeed, key) }

// add records a sampled decision that represents weight decisions. hash is hashKey(key).
func (t *keyTable) add(hash uint64, key string, weight uint32, last LastDecision) {
	count := weight
	entry := t.findEntry(hash)
	if entry == nil {
		count = 1 // the key may have occurred only once, so weight could overstate its count
		entry = t.allocateEntry(hash)
		entry.hash = hash
		entry.counts = Series{}
		entry.key = append(entry.key[:0], key[:min(len(key), maxKeyBytes)]...)
		entry.isTruncated = len(key) > maxKeyBytes
	}
	entry.score += int64(weight)
	entry.counts.add(count)
	entry.last = last
}

func (t *keyTable) findEntry(hash uint64) *keyEntry {
	set := t[hash%setCount]
	for i := range set {
		if set[i].hash == hash {
			return &set[i]
		}
	}
	return nil
}

// allocateEntry returns the entry for a new key. If the key's set is full, that is the
// entry with the lowest score, which the caller overwrites except for the score.
func (t *keyTable) allocateEntry(hash uint64) *keyEntry {
	set := t[hash%setCount]
	if len(set) < entriesPerSet {
		set = append(set, keyEntry{})
		t[hash%setCount] = set
		return &set[len(set)-1]
	}
	lowest := &set[0]
	for i := range set {
		if set[i].score < lowest.score {
			lowest = &set[i]
		}
	}
	return lowest
}

// advance drops each entry's expired buckets, and deletes the entries that have no
// counts left. It halves inherited scores for each elapsed bucket, so that the keys of
// a past traffic spike do not stay ahead of keys that are frequent now.
func (t *keyTable) advance(elapsedBuckets int) {
	for i, set := range t {
		for j := range set {
			entry := &set[j]
			inheritedScore := entry.score - entry.counts.Total()
			entry.counts.advance(elapsedBuckets)
			entry.score = entry.counts.Total() + inheritedScore>>elapsedBuckets
		}
		t[i] = slices.DeleteFunc(set, func(entry keyEntry) bool { return entry.counts == Series{} })
	}
}

func (t *keyTable) listKeys(rule string) []KeyStats {
	var keys []KeyStats
	for _, set := range t {
		for _, entry := range set {
			keys = append(keys, KeyStats{Rule: rule, Key: string(entry.key), Truncated: entry.isTruncated, Counts: entry.counts, Last: entry.last})
		}
	}
	return keys
}

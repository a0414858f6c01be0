package keytable

import (
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// An EvictionPriority ranks an entry by how much is lost if it is evicted. Entries with a
// lower priority are evicted first.
type EvictionPriority uint8

// A key with available capacity has a priority below PriorityExhausted, which rises with its usage.
const (
	PriorityExhausted EvictionPriority = 100 + iota // the key has used its whole limit
	PriorityRejected                                // the key has also had a request rejected
	PriorityLockedOut                               // the key is locked out
	PriorityPinned                                  // evicted only if the scan finds no other entry
)

const (
	// maxEvictionScan bounds the entries that are examined to find one to evict.
	maxEvictionScan = 2048
	// An owner (a rule) with at most 1/minOwnerShareDivisor of a shard's entries evicts entries of the
	// largest owner instead of its own. Otherwise a new rule could never add keys to a full table.
	minOwnerShareDivisor = 32
	// generationsPerFullReplacement bounds the generations that pass while all of a shard's entries
	// are replaced once, so that an entry's age fits in a byte.
	generationsPerFullReplacement = 128
)

// generation is a coarse clock for the age of entries. It advances with insertions.
func (s *Shard[V, A]) generation() uint8 { return uint8(s.insertCount >> s.table.generationShift) }

// reserveEntry reserves capacity in the table for a new entry with this ID. If the table is
// full, it removes expired entries or, failing that, evicts one.
func (s *Shard[V, A]) reserveEntry(id ID, now micros.Time) {
	if s.table.tryReserve() {
		return
	}
	s.sweepThrottled(now)
	if s.table.tryReserve() {
		return
	}
	if s.count == 0 {
		// There is nothing to evict, so the table exceeds its capacity. This is very
		// unlikely: the shards of a full table average at least minKeysPerShard entries.
		s.table.count.Add(1)
		return
	}
	victim := s.selectVictim(id, now)
	if s.slots[victim].expires > now {
		s.table.evictions.Add(1)
	}
	s.removeAt(victim)
}

// An evictionClass is a group of entries that compete for eviction. The classes are listed
// in the order in which they are normally evicted.
type evictionClass int

const (
	classIdle       evictionClass = iota // has available capacity and was not used recently
	classActive                          // has available capacity and was used recently, like a new key
	classExhausted                       // has no available capacity
	classOtherOwner                      // belongs to an owner other than the result of selectEvictionOwner
	classPinned                          // has PriorityPinned
	classCount
)

// sufficientCandidates is the number of entries of one class that ends the scan.
var sufficientCandidates = [classCount]int{classIdle: 8, classActive: 16, classExhausted: 128, classOtherOwner: maxEvictionScan, classPinned: maxEvictionScan}

// selectVictim returns the index of the entry to evict for a new entry with this ID. The scan
// starts where the new entry will go. A scan position that moved around the shard would leave
// one range of slots empty and the rest so full that probing becomes slow.
func (s *Shard[V, A]) selectVictim(id ID, now micros.Time) int {
	// For each class: how many entries were scanned, and the one with the lowest rank.
	var candidates [classCount]struct{ count, index, rank int }
	owner := s.selectEvictionOwner(id.owner)
	maxActiveAge := owner.entries / 2 >> s.table.generationShift
	for i, scanned := s.hashIndex(id.high), 0; scanned < min(s.count, maxEvictionScan); i = s.nextIndex(i) {
		slot := &s.slots[i]
		if slot.high == emptySlotHash {
			continue
		}
		if slot.expires <= now {
			return i
		}
		scanned++
		age := int(s.generation() - slot.generation)
		priority := slot.priority()
		class := classIdle
		rank := int(priority)<<8 - age // lowest priority first, then oldest
		switch {
		case priority == PriorityPinned:
			class = classPinned
		case slot.owner != owner.owner:
			class = classOtherOwner
		case priority >= PriorityExhausted:
			class = classExhausted
		case age <= maxActiveAge:
			class = classActive
			rank = int(priority) - age<<8 // oldest first, then lowest priority
		}
		best := &candidates[class]
		if best.count == 0 || rank < best.rank {
			best.index = i
			best.rank = rank
		}
		best.count++
		if best.count == sufficientCandidates[class] {
			break
		}
	}

	// If the scan found more than 8 exhausted entries for each active one, an exhausted entry is
	// evicted first. Otherwise a table full of exhausted keys would evict each new key before it could
	// be limited.
	order := [...]evictionClass{classIdle, classActive, classExhausted, classOtherOwner, classPinned}
	if candidates[classActive].count*sufficientCandidates[classExhausted] < candidates[classExhausted].count*sufficientCandidates[classActive] {
		order[1], order[2] = order[2], order[1]
	}
	for _, class := range order {
		if candidates[class].count > 0 {
			return candidates[class].index
		}
	}
	panic("keytable: the eviction scan found no entry, although the shard's count is above 0")
}

// An ownerCount is the number of entries that one owner has in a shard.
type ownerCount struct {
	owner   uint16
	entries int
}

// findOwnerCount returns the owner's count, adding one if there is none.
func (s *Shard[V, A]) findOwnerCount(owner uint16) *ownerCount {
	for i := range s.owners {
		if s.owners[i].owner == owner {
			return &s.owners[i]
		}
	}
	s.owners = append(s.owners, ownerCount{owner: owner})
	return &s.owners[len(s.owners)-1]
}

// selectEvictionOwner returns the owner that loses an entry when insertingOwner adds one.
func (s *Shard[V, A]) selectEvictionOwner(insertingOwner uint16) ownerCount {
	count := *s.findOwnerCount(insertingOwner)
	if count.entries > s.count/minOwnerShareDivisor {
		return count
	}
	return slices.MaxFunc(s.owners, func(a, b ownerCount) int { return a.entries - b.entries })
}

package keytable

import (
	"maps"
	"math/bits"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// A Slot holds one entry. A pointer to a Slot is valid until its shard's next Add or Remove.
type Slot[V any] struct {
	// high, low and owner are those of the entry's ID.
	high       uint64
	low        uint32
	owner      uint16
	generation uint8 // the shard's generation at the last Update
	flags      uint8 // the EvictionPriority, and attachmentFlag
	expires    micros.Time
	Value      V
}

const (
	// emptySlotHash is the value of high in a slot without an entry.
	emptySlotHash  = 0
	attachmentFlag = 1 << 7
)

const _ = uint(attachmentFlag - 1 - PriorityPinned) // every priority fits in the bits below the flag

// HasAttachment reports whether the entry has an attachment.
func (s *Slot[V]) HasAttachment() bool { return s.flags&attachmentFlag != 0 }

// Expires returns the time at which the entry expires.
func (s *Slot[V]) Expires() micros.Time { return s.expires }

func (s *Slot[V]) priority() EvictionPriority { return EvictionPriority(s.flags &^ attachmentFlag) }

// A Shard is an open-addressed hash table with linear probing. Its methods require the caller
// to hold its lock, or otherwise to have exclusive access.
type Shard[V, A any] struct {
	sync.Mutex
	slots          []Slot[V]
	attachments    map[uint64]A // by ID.high, whose 63 bits are enough within one shard
	table          *Table[V, A]
	count          int
	earliestExpiry micros.Time // no entry expires before this time
	sweptAt        micros.Time
	owners         []ownerCount // searched linearly, because there are few
	insertCount    uint
	_              [24]byte // keeps the next shard's lock off this shard's cache lines
}

// Get returns the ID's slot, even if its entry has expired, or nil.
func (s *Shard[V, A]) Get(id ID) *Slot[V] {
	if s.count == 0 {
		return nil
	}
	if slot := &s.slots[s.probe(id)]; slot.high != emptySlotHash {
		return slot
	}
	return nil
}

// Prefetch loads the slots at which a search for the ID starts. Prefetching many IDs before
// looking them up lets their cache misses overlap. The result has no meaning, but the caller
// must use it, or the compiler removes the loads.
func (s *Shard[V, A]) Prefetch(id ID) uint64 {
	if s.count == 0 {
		return 0
	}
	i := s.hashIndex(id.high)
	return s.slots[i].high + s.slots[s.nextIndex(i)].high
}

// Add returns a new slot for an ID that has none, evicting another entry if the table is
// full. The caller must then call Update.
func (s *Shard[V, A]) Add(id ID, now micros.Time) *Slot[V] {
	s.reserveEntry(id, now)
	if s.count >= computeMaxEntries(len(s.slots)) {
		s.sweepThrottled(now)
		// Grow unless the sweep freed a sixteenth of the entries, so that sweeps stay rare.
		if s.count+s.count/16 >= computeMaxEntries(len(s.slots)) {
			s.resize()
		}
	}
	s.count++
	s.insertCount++
	s.findOwnerCount(id.owner).entries++
	slot := &s.slots[s.probe(id)]
	slot.high = id.high
	slot.low = id.low
	slot.owner = id.owner
	return slot
}

// Update sets a slot's expiry and eviction priority. An entry keeps PriorityRejected for as
// long as it stays exhausted.
func (s *Shard[V, A]) Update(slot *Slot[V], expires micros.Time, priority EvictionPriority) {
	slot.expires = expires
	slot.generation = s.generation()
	s.earliestExpiry = min(s.earliestExpiry, expires)
	if priority != PriorityExhausted || slot.priority() != PriorityRejected {
		slot.flags = slot.flags&attachmentFlag | uint8(priority)
	}
}

// Remove deletes the ID's entry, if there is one.
func (s *Shard[V, A]) Remove(id ID) {
	if s.Get(id) != nil {
		s.removeAt(s.probe(id))
		s.table.count.Add(-1)
	}
}

// Attachment returns the slot's attachment, or the zero A.
func (s *Shard[V, A]) Attachment(slot *Slot[V]) A { return s.attachments[slot.high] }

// Attach sets the slot's attachment, which is removed together with the entry.
func (s *Shard[V, A]) Attach(slot *Slot[V], attachment A) {
	if s.attachments == nil {
		s.attachments = map[uint64]A{}
	}
	s.attachments[slot.high] = attachment
	slot.flags |= attachmentFlag
}

// Detach removes the slot's attachment, if it has one.
func (s *Shard[V, A]) Detach(slot *Slot[V]) {
	if slot.HasAttachment() {
		delete(s.attachments, slot.high)
		slot.flags &^= attachmentFlag
	}
}

// hashIndex returns the index at which the search for an ID starts.
func (s *Shard[V, A]) hashIndex(idHigh uint64) int {
	index, _ := bits.Mul64(idHigh, uint64(len(s.slots)))
	return int(index)
}

func (s *Shard[V, A]) nextIndex(index int) int {
	if index+1 == len(s.slots) {
		return 0
	}
	return index + 1
}

// probe returns the index of the ID's slot, or of the free slot that it would occupy.
func (s *Shard[V, A]) probe(id ID) int {
	for i := s.hashIndex(id.high); ; i = s.nextIndex(i) {
		if slot := &s.slots[i]; slot.high == id.high && slot.low == id.low || slot.high == emptySlotHash {
			return i
		}
	}
}

// removeAt frees the slot at index gap by backward-shift deletion, which needs no tombstones.
func (s *Shard[V, A]) removeAt(gap int) {
	s.Detach(&s.slots[gap])
	s.findOwnerCount(s.slots[gap].owner).entries--
	for i := s.nextIndex(gap); s.slots[i].high != emptySlotHash; i = s.nextIndex(i) {
		// An entry may move into the gap if its search starts at or before the gap. The
		// unsigned differences compare distances backwards from i, with wraparound.
		if uint(i-s.hashIndex(s.slots[i].high)) >= uint(i-gap) {
			s.slots[gap] = s.slots[i]
			gap = i
		}
	}
	s.slots[gap] = Slot[V]{}
	s.count--
}

// A shard with fewer than minDenseSlots is 25% to 50% full, which keeps probes short. A
// larger one is filled further, so that an entry in a 48-byte slot costs under 64 bytes.
const (
	minDenseSlots       = 1024
	minDenseLoadPercent = 77
	maxDenseLoadPercent = 86
	minSlots            = 8
)

// computeMaxEntries returns the number of entries at which a shard must grow.
func computeMaxEntries(slotCount int) int {
	if slotCount < minDenseSlots {
		return slotCount / 2
	}
	return slotCount * maxDenseLoadPercent / 100
}

// computeSlotCount returns the size to which a shard is resized.
func computeSlotCount(entryCount int) int {
	if entryCount*4 < minDenseSlots {
		return max(entryCount*4, minSlots)
	}
	return max(entryCount*100/minDenseLoadPercent, minDenseSlots)
}

func (s *Shard[V, A]) resize() {
	oldSlots := s.slots
	s.slots = slices.Grow([]Slot[V](nil), computeSlotCount(s.count))
	s.slots = s.slots[:cap(s.slots)] // use the space that the allocator added by rounding up
	for i := range oldSlots {
		if slot := &oldSlots[i]; slot.high != emptySlotHash {
			s.slots[s.probe(ID{high: slot.high, low: slot.low})] = *slot
		}
	}
}

// shrink releases memory once most entries have been removed.
func (s *Shard[V, A]) shrink() {
	switch {
	case s.count == 0:
		s.slots = nil
		s.attachments = nil
		s.owners = nil
	case computeSlotCount(s.count)*2 <= len(s.slots):
		s.resize()
		s.attachments = maps.Collect(maps.All(s.attachments)) // a map never shrinks in place
	}
}

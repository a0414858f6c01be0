package keytable

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
)

// The seeds and salts are random, so that an attacker cannot choose keys that collide.
var (
	seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
	salts = [2]uint64{rand.Uint64(), rand.Uint64()}
)

// An ID is a fixed-size hash that replaces a key of any length. It has 95 bits, so the
// probability of a collision among a million keys is about 10^-17.
type ID struct {
	high  uint64 // never 0, which marks a free slot
	low   uint32
	shard uint16
	owner uint16 // a hash of the owner of the ID's namespace
}

// A Namespace maps keys to IDs. Equal keys in different namespaces have different IDs.
type Namespace struct {
	high  uint64
	low   uint32
	owner uint16
}

// NewNamespace returns the namespace with the given name. owner is the name of the rule that the
// namespace belongs to. When a table is full, a new entry normally evicts an entry of the same
// owner, so that many new keys under one rule do not evict another rule's keys.
func NewNamespace(owner, name string) Namespace {
	// ID combines hashes with XOR. If the name were hashed only once, a key equal to the
	// name would cancel it out.
	hashName := func(seed maphash.Seed) uint64 { return maphash.Comparable(seed, maphash.String(seed, name)) }
	return Namespace{high: hashName(seeds[0]), low: uint32(hashName(seeds[1])), owner: uint16(maphash.String(seeds[0], owner))}
}

// ID returns the key's ID. A key has the same shard in every namespace.
func (n Namespace) ID(key string) ID {
	firstHash := maphash.String(seeds[0], key)
	var secondHash uint64
	if size := len(key); size < 8 || size > 16 {
		secondHash = maphash.String(seeds[1], key)
	} else {
		// Most keys fit in two words. Their salted product is cheaper than a second call
		// of maphash, and mixes well enough in combination with the first hash.
		head := binary.LittleEndian.Uint64([]byte(key[:8]))
		tail := binary.LittleEndian.Uint64([]byte(key[size-8:]))
		high, low := bits.Mul64(head^salts[0], tail^salts[1])
		secondHash = high ^ low ^ firstHash<<32
	}
	return ID{high: (firstHash ^ n.high) | 1, low: uint32(secondHash) ^ n.low, shard: uint16(secondHash >> 32), owner: n.owner}
}

// SiblingID returns the ID in n of the key whose ID in the namespace other is id, without
// hashing the key again.
func (n Namespace) SiblingID(id ID, other Namespace) ID {
	return ID{high: (id.high ^ other.high ^ n.high) | 1, low: id.low ^ other.low ^ n.low, shard: id.shard, owner: n.owner}
}

// Hash returns 32 uniformly distributed bits of the ID.
func (id ID) Hash() uint32 { return id.low }

// Owner returns a hash of the owner of the ID's namespace.
func (id ID) Owner() uint16 { return id.owner }

// Package scriptconst defines the constants on which the Go code and the Lua
// scripts must agree. Package lua renders them into the scripts.
//
// Timestamps are microseconds since the Unix epoch, and durations are microseconds.
package scriptconst

// Operation codes. Each group of keys in a script call carries one code. Codes
// from OpRefund upwards are adjustments, which apply regardless of the limit.
const (
	// OpConsume charges the cost if every operation of the request is allowed.
	OpConsume = 0
	// OpPeek evaluates the cost as OpConsume does, and changes nothing.
	OpPeek = 1
	// OpRead reports the usage, is rejected only by a block, and changes nothing.
	OpRead = 2
	// OpRefund subtracts the cost from an earlier charge.
	OpRefund = 3
	// OpCancelSlot refunds a reserved time slot, unless a later slot is reserved.
	OpCancelSlot = 4
	// OpForceCharge charges the cost regardless of the limit, or renews a lease.
	OpForceCharge = 5
	// OpReset deletes the key's record.
	OpReset = 6
	// OpBlock rejects the key's requests for a duration, which is given as the cost.
	OpBlock = 7
	// OpSetIdempotencyKey sets an idempotency key. If that key was already set,
	// the next OpForceCharge is skipped.
	OpSetIdempotencyKey = 8
)

// Annotation kinds. An annotation in a script's reply is a key index, a kind and
// a value. A positive kind n is a checkpoint: its value is the timestamp of the
// nth oldest unit in a sliding window or log.
const (
	// AnnotationWrongNode means that the key is on another cluster node. The value is 0.
	AnnotationWrongNode = -1
	// AnnotationBlockedUntil carries the timestamp at which the key's block ends.
	AnnotationBlockedUntil = -2
	// AnnotationOverflowExpiresAt carries the timestamp at which a bucket's usage
	// expires because other limits filled the bucket beyond its capacity.
	AnnotationOverflowExpiresAt = -3
	// AnnotationFutureTimestamp carries the timestamp of a bucket's state when that
	// is later than the current time, which happens after the clock steps back.
	AnnotationFutureTimestamp = -4
	// AnnotationDeclined means that an OpCancelSlot or OpForceCharge was not
	// applied. The value is 0.
	AnnotationDeclined = -5
)

// Encoding of script arguments, replies and stored values.
const (
	// NumberSize is the size in bytes of an encoded number, a big-endian integer.
	NumberSize = 7
	// LeasesPerKey is the number of lease IDs that a call reserves for each key.
	// The IDs of the key with index i start at the call's first ID + i*LeasesPerKey.
	LeasesPerKey = 4096
)

// Numeric bounds. They keep every number below 2^53, where Lua's floating-point
// numbers represent integers exactly.
const (
	// MaxUsage bounds a key's usage in units. Forced charges and reserved time
	// slots can raise the usage above the limit.
	MaxUsage = 1_000_000_000_000_000
	// MaxDuration is 50 years. Longer computed durations are capped to it.
	MaxDuration = 1_577_880_000_000_000
	// MaxTimestamp is later than every real timestamp.
	MaxTimestamp = 1<<53 - 1
)

// Token bucket arithmetic.
const (
	// FractionScale is the denominator of the stored fraction of a token.
	FractionScale = 1 << 52
	// CreditRoundingMargin is added before a fraction is truncated to a credit, a
	// whole number of 1/period tokens. Converting a credit to a fraction and back
	// has an error below 1/64 for every supported period, which the margin absorbs.
	CreditRoundingMargin = 1.0 / 32
	// MigrationRoundingFactor slightly reduces the usage that is migrated from
	// another rate, so that a rounding error cannot add a token.
	MigrationRoundingFactor = 1 - 1.0/(1<<48)
)

// Contents of a record.
const (
	// SliceCount is the number of slices into which a sliding window divides its period.
	SliceCount = 60
	// MaxSnapshotCount is the maximum number of usage snapshots in a record extension.
	MaxSnapshotCount = 8
	// MaxExactSnapshotEntries is the maximum length of a sliding log whose snapshot
	// keeps every entry. The snapshot of a longer log has one entry per slice, which
	// bounds the work in Redis.
	MaxExactSnapshotEntries = 128
	// QuotaMigrated is the value of a calendar quota's extra field once the key
	// has been evaluated under a second quota.
	QuotaMigrated = 1
)

package lua

import (
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/scriptconst"
)

// A constant is a name that the templates can use for a Lua literal.
type constant struct {
	name, literal, description string
}

const (
	numberSize = scriptconst.NumberSize
	// groupHeaderSize is the size of a group's algorithm, operation and last key index.
	groupHeaderSize = 3
	recordSize      = 4 * numberSize
	extensionMarker = '+'
)

// constants lists the constants of the templates. A value that the Go code also
// needs is defined in package scriptconst.
var constants = []constant{
	// Operation codes and annotation kinds.
	{"OP_CONSUME", formatInteger(scriptconst.OpConsume), "Charge the cost if the request is allowed."},
	{"OP_CANCEL_SLOT", formatInteger(scriptconst.OpCancelSlot), "Refund a time slot unless a later slot is reserved."},
	{"OP_FORCE_CHARGE", formatInteger(scriptconst.OpForceCharge), "Charge regardless of the limit, or renew a lease."},
	{"OP_RESET", formatInteger(scriptconst.OpReset), "Delete the key."},
	{"OP_BLOCK", formatInteger(scriptconst.OpBlock), "Block the key for a duration."},
	{"OP_SET_IDEMPOTENCY_KEY", formatInteger(scriptconst.OpSetIdempotencyKey), "Skip the next forced charge if this key is already set."},
	{"ANNOTATION_WRONG_NODE", formatInteger(scriptconst.AnnotationWrongNode), "The key is on another cluster node."},
	{"ANNOTATION_BLOCKED_UNTIL", formatInteger(scriptconst.AnnotationBlockedUntil), "The value is the end of the key's block."},
	{"ANNOTATION_OVERFLOW_EXPIRES_AT", formatInteger(scriptconst.AnnotationOverflowExpiresAt), "The value is when a bucket's overflow expires."},
	{"ANNOTATION_FUTURE_TIMESTAMP", formatInteger(scriptconst.AnnotationFutureTimestamp), "The value is a bucket's timestamp, which is after now."},
	{"ANNOTATION_DECLINED", formatInteger(scriptconst.AnnotationDeclined), "The adjustment was not applied."},

	// Units and bounds.
	{"MILLISECOND", formatInteger(1000), "In microseconds."},
	{"SECOND", formatInteger(1_000_000), "In microseconds."},
	{"MAX_USAGE", formatInteger(scriptconst.MaxUsage), "The highest usage of a key, in units."},
	{"MAX_DURATION", formatInteger(scriptconst.MaxDuration), "50 years, the longest computed duration."},
	{"MAX_CLOCK_STEP", formatInteger(63_115_200_000_000), "2 years. A timestamp further ahead is corrupt."},
	{"APP_CLOCK_TTL_MARGIN", formatInteger(60_000), "Milliseconds by which the server's clock, which expires keys, may run ahead."},

	// Arguments and replies, which package protocol documents. An offset into a
	// group is relative to the group's first byte.
	{"NUMBER_SIZE", formatInteger(numberSize), "The size of an encoded number, in bytes."},
	{"NUMBER_FORMAT", formatLayout("I"), "One unsigned number."},
	{"GROUP_SIZE", formatInteger(groupHeaderSize + 14*numberSize), "The size of a group, in bytes."},
	{"GROUP_FORMAT", formatLayout("BBBIiIIII"), "The fields of a group that every call decodes."},
	{"CAPACITY_OFFSET", formatInteger(groupHeaderSize + 6*numberSize), "The offset of the limit's capacity in a group."},
	{"CAPACITY_AND_SINCE_FORMAT", formatLayout("II"), "capacity, activeSince."},
	{"ACTIVE_SINCE_OFFSET", formatInteger(groupHeaderSize + 7*numberSize), "The offset of activeSince in a group."},
	{"OPERANDS_OFFSET", formatInteger(groupHeaderSize + 8*numberSize), "The offset of the request or adjustment fields in a group."},
	{"REQUEST_FORMAT", formatLayout("IIIII"), "cost, requestCount, maxUsageToAdmit, maxUsage, fractionThreshold."},
	{"ADJUSTMENT_FORMAT", formatLayout("IIII"), "receiptAt, receiptUsed, receiptExtra, maxUsageWithoutQueue."},
	{"FIRST_LEASE_OFFSET", formatInteger(groupHeaderSize + 13*numberSize), "The offset of the call's first lease ID in a group."},
	{"THRESHOLDS_SIZE", formatInteger(1 + 4*numberSize), "The size of a threshold set, in bytes."},
	{"THRESHOLDS_FORMAT", formatLayout("BIIII"), "isNonEnforcing, cost, maxUsageToAdmit, maxUsage, fractionThreshold."},
	{"SIGNED_FIELD", quoteString("i" + formatInteger(numberSize)), "One signed number within a format."},
	{"SINGLE_KEY_REPLY_FORMAT", formatLayout("iii"), "now, usage, state value."},
	{"ANNOTATION_FORMAT", formatLayout("iii"), "Key index, kind, value."},

	// Stored records and extensions.
	{"RECORD_SIZE", formatInteger(recordSize), "The size of a record, in bytes."},
	{"RECORD_FORMAT", formatLayout("IIII"), "timestamp, expiresAt, used, extra."},
	{"USED_FIELD_OFFSET", quoteString(formatInteger(2 * numberSize)), "The offset of used in a record, for SETRANGE."},
	{"ROUNDED_EXPIRY_FLAG", formatInteger(1 << 52), "Added to expiresAt if the key expires at the next second."},
	{"EXTENSION_MARKER", quoteString(string(extensionMarker)), "The last character of a value with an extension."},
	{"EXTENSION_MARKER_BYTE", formatInteger(extensionMarker), "The code of that character."},
	{"EXTENSION_HEADER_SIZE", formatInteger(2 * numberSize), "The size of an extension's header, in bytes."},
	{"EXTENSION_HEADER_FORMAT", formatLayout("II"), "blockedUntil, overflowExpiresAt."},
	{"MIN_EXTENSION_SIZE", formatInteger(3*numberSize + 1), "The size of the header, the head's size and the marker."},
	{"SNAPSHOT_HEADER_SIZE", formatInteger(5 * numberSize), "The size of a snapshot's header, in bytes."},
	{"SNAPSHOT_HEADER_FORMAT", formatLayout("IIIII"), "expiresAt, savedAt, missedUnits, lastMissedAt, value size."},
	{"MAX_SNAPSHOT_COUNT", formatInteger(scriptconst.MaxSnapshotCount), "The maximum number of snapshots in an extension."},
	{"QUOTA_MIGRATED", formatInteger(scriptconst.QuotaMigrated), "The extra of a key that has been evaluated under another quota."},

	// Token buckets.
	{"FRACTION_SCALE", formatInteger(scriptconst.FractionScale), "The denominator of a stored fraction of a token."},
	{"CREDIT_ROUNDING_MARGIN", formatFloat(scriptconst.CreditRoundingMargin), "Absorbs the rounding error of a stored fraction."},
	{"MIGRATION_ROUNDING_FACTOR", formatFloat(scriptconst.MigrationRoundingFactor), "Keeps a rounding error from adding a token."},
	{"MAX_EXACT_PRODUCT", formatInteger(1 << 52), "Below this, a product plus an addend is exact."},

	// Sliding windows, and snapshots of sliding logs.
	{"SLICE_COUNT", formatInteger(scriptconst.SliceCount), "The number of slices per period."},
	{"SLICE_SIZE", formatInteger(2 * numberSize), "The size of a slice or a snapshot entry, in bytes."},
	{"SLICE_FORMAT", formatLayout("II"), "Timestamp, units."},
	{"FIRST_SLICE_OFFSET", formatInteger(recordSize + 1), "The position in a value of the first byte after the record."},
	{"MAX_EXPIRED_SLICES", formatInteger(7), "The maximum number of expired slices that stay stored."},
	{"EXPIRED_SLICE_SCALE", formatInteger(1 << 50), "Added to the stored extra for each of those slices."},
	{"MAX_EXACT_SNAPSHOT_ENTRIES", formatInteger(scriptconst.MaxExactSnapshotEntries), "The snapshot of a longer log has one entry per slice."},

	// Sorted sets.
	{"EXTENSION_SCORE", quoteString(formatInteger(scriptconst.MaxTimestamp)), "The score of the extension's member."},
	{"PLACEHOLDER_SCORE", quoteString(formatInteger(scriptconst.MaxTimestamp - 1)), "The score of a log's placeholder member."},
	{"MAX_TRIM_COUNT", formatInteger(512), "The maximum number of expired members that a call removes."},
	{"MAX_MULTI_KEY_TRIM_COUNT", formatInteger(64), "That maximum for each key of a multi-key call."},
	{"LEASES_PER_KEY", formatInteger(scriptconst.LeasesPerKey), "The number of lease IDs that a call reserves per key."},
	{"LEASE_TRIM_INTERVAL", formatInteger(8), "On average, one in this many multi-key calls removes expired leases."},
	{"LOG_TRIM_INTERVAL", formatInteger(16), "Multi-key calls trim a log at least once per this many units."},
	{"LOG_HEAD_SIZE", formatInteger(3 * numberSize), "The size of the head of a log's extension, in bytes."},
	{"LOG_HEAD_FORMAT", formatLayout("III"), "staleUntil, sumAfter, sum."},
	{"TOTAL_MODULUS", formatInteger(1 << 52), "Running totals wrap around here, so they stay exact."},
	{"MIN_SCAN_PAGE_SIZE", formatInteger(4), "The number of members that a scan reads first."},
	{"SCAN_PAGE_GROWTH", formatInteger(4), "The factor by which each further page is larger."},
	{"MAX_SCAN_PAGE_SIZE", formatInteger(512), "The maximum number of members per page."},
	{"MAX_SCAN_COUNT", formatInteger(2000), "Scans stop after this many members per key, to bound the server's time."},
	{"REFUND_READ_LIMIT", formatInteger(16), "A refund that finds this many members leaves their totals stale."},
}

// literalByName indexes constants.
var literalByName = func() map[string]string {
	literals := make(map[string]string, len(constants))
	for _, constant := range constants {
		literals[constant.name] = constant.literal
	}
	return literals
}()

func formatInteger(value int64) string { return strconv.FormatInt(value, 10) }

func formatFloat(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }

func quoteString(text string) string { return "'" + text + "'" }

// formatLayout returns a big-endian format for Redis's struct library. In fields,
// B is a byte, I is an unsigned number, and i is a signed number.
func formatLayout(fields string) string {
	size := formatInteger(numberSize)
	return quoteString(">" + strings.NewReplacer("I", "I"+size, "i", "i"+size).Replace(fields))
}

package algorithm

import "github.com/ratelimit/ratelimit/core/internal/micros"

// An entry packs two numbers into 96 bits: the low bits of its timestamp, and the low bits of
// a running total of the units in all earlier entries. The units in a range of entries are
// then one subtraction. Both numbers wrap around, which does not affect their differences.
type entry [3]uint32

const (
	timeBits  = 46
	timeMask  = 1<<timeBits - 1
	totalMask = 1<<(96-timeBits) - 1

	// These fail to compile if a difference could exceed its field.
	_ = uint64(timeMask - 2*MaxPeriod)
	_ = uint64(totalMask - MaxUsage)
)

func (e *entry) set(at micros.Time, runningTotal int64) {
	e[0] = uint32(at)
	e[1] = uint32(at&timeMask>>32) | uint32(runningTotal<<(timeBits-32))
	e[2] = uint32(runningTotal >> (64 - timeBits))
}

// timestamp returns the entry's time. The high bits come from s, the state that it belongs to.
func (e *entry) timestamp(s State) micros.Time {
	lowBits := micros.Time(e[0]) + micros.Time(e[1])<<32
	return s.At - (s.At-lowBits)&timeMask
}

func (e *entry) runningTotal() int64 { return int64(e[1]>>(timeBits-32)) | int64(e[2])<<(64-timeBits) }

// countUnitsBefore returns the units in entries[:i].
func countUnitsBefore(entries []entry, i int) int64 {
	return (entries[i].runningTotal() - entries[0].runningTotal()) & totalMask
}

// countUnitsAt returns the units in live[i], where live is all the live entries of s.
func countUnitsAt(s State, live []entry, i int) int64 {
	if i+1 == len(live) {
		return s.Used - countUnitsBefore(live, i)
	}
	return countUnitsBefore(live[i:], 1)
}

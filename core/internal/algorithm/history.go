package algorithm

import (
	"slices"
	"sort"

	"github.com/ratelimit/ratelimit/core/internal/micros"
)

// A History records when the units of a sliding state were used, oldest first. Entries that
// have left the window stay in entries until push needs the space; the state has the index
// of the oldest live entry. A nil History treats all units as used at State.At.
type History struct{ entries []entry }

// oldestEntryIndex returns the index in History.entries of the oldest entry in the window.
func (s State) oldestEntryIndex() int { return int(s.extra) }

func (s State) withOldestEntryIndex(index int) State {
	s.extra = int64(index)
	return s
}

func (h *History) liveEntries(s State) []entry { return h.entries[s.oldestEntryIndex():] }

// searchNearFront is sort.Search for a result that is usually 0 or 1.
func searchNearFront(n int, matches func(int) bool) int {
	for i := range min(n, 2) {
		if matches(i) {
			return i
		}
	}
	return sort.Search(n, matches)
}

// dropThrough returns s without the entries at or before cutoff. s.At must be after cutoff.
func (h *History) dropThrough(s State, cutoff micros.Time) State {
	if h == nil {
		return s
	}
	live := h.liveEntries(s)
	if live[0].timestamp(s) > cutoff {
		return s
	}
	expiredCount := searchNearFront(len(live), func(i int) bool { return live[i].timestamp(s) > cutoff })
	s.Used -= countUnitsBefore(live, expiredCount)
	return s.withOldestEntryIndex(s.oldestEntryIndex() + expiredCount)
}

// findUnitTime returns the time at which the nth oldest unit was used, counting from 1.
func (h *History) findUnitTime(s State, n int64) micros.Time {
	if h == nil {
		return s.At
	}
	live := h.liveEntries(s)
	next := searchNearFront(len(live), func(i int) bool { return countUnitsBefore(live, i) >= n })
	return live[next-1].timestamp(s)
}

// add records units that were used at the given time. They are merged into the newest entry
// if that is in the same time slice.
func (h *History) add(s State, at micros.Time, units int64, sliceLength micros.Duration) State {
	if s.Used > 0 {
		at = max(at, s.At)
	}
	switch {
	case h == nil:
	case s.Used == 0:
		s = s.withOldestEntryIndex(h.push(len(h.entries), at, 0))
	case at.Sub(s.At) < sliceLength && at.Truncate(sliceLength) <= s.At: // the first test avoids a division
		newest := &h.entries[len(h.entries)-1]
		newest.set(at, newest.runningTotal())
	default:
		runningTotal := h.liveEntries(s)[0].runningTotal() + s.Used
		s = s.withOldestEntryIndex(h.push(s.oldestEntryIndex(), at, runningTotal))
	}
	s.At = at
	s.Used += units
	return s
}

// fullWindowCapacity is a capacity of History.entries that holds all the entries of a sliding window.
const fullWindowCapacity = 64

// push appends an entry. It may first reclaim the entries before oldestIndex, and returns
// the resulting index of the oldest live entry.
func (h *History) push(oldestIndex int, at micros.Time, runningTotal int64) int {
	live := h.entries[oldestIndex:]
	switch capacity := cap(h.entries); {
	case capacity > 2*fullWindowCapacity && len(live) < capacity/8: // shrink after a burst
		h.entries = slices.Clone(live)
		oldestIndex = 0
	case len(h.entries) == capacity && (len(live) <= capacity*3/4 || capacity == fullWindowCapacity): // compact instead of growing
		h.entries = h.entries[:copy(h.entries, live)]
		oldestIndex = 0
	}
	h.entries = append(h.entries, entry{})
	h.entries[len(h.entries)-1].set(at, runningTotal)
	return oldestIndex
}

// remove subtracts units from the entry that a charge at chargedAt was added to. It does
// nothing if that entry has left the window or has fewer units.
func (h *History) remove(s State, chargedAt micros.Time, units int64, sliceLength micros.Duration) State {
	if h == nil {
		return s
	}
	live := h.liveEntries(s)
	i := sort.Search(len(live), func(i int) bool { return live[i].timestamp(s) >= chargedAt })
	if i == len(live) || live[i].timestamp(s).Truncate(sliceLength) != chargedAt.Truncate(sliceLength) {
		return s
	}
	entryUnits := countUnitsAt(s, live, i)
	if entryUnits < units {
		return s
	}
	for later := i + 1; later < len(live); later++ {
		live[later].set(live[later].timestamp(s), live[later].runningTotal()-units)
	}
	if entryUnits == units {
		index := s.oldestEntryIndex() + i
		h.entries = slices.Delete(h.entries, index, index+1)
	}
	s.Used -= units
	if s.Used > 0 {
		s.At = h.entries[len(h.entries)-1].timestamp(s)
	}
	return s
}

// clone copies the live entries of s to a new History, and returns the state that goes with
// it. Each entry is moved to the end of its time slice.
func (h *History) clone(s State, sliceLength micros.Duration) (State, *History) {
	if h == nil {
		return s, nil
	}
	clonedState := State{Expires: s.Expires}
	cloned := new(History)
	live := h.liveEntries(s)
	for i := range live {
		sliceEnd := live[i].timestamp(s).Truncate(sliceLength).Add(sliceLength - 1)
		clonedState = cloned.add(clonedState, min(sliceEnd, s.At), countUnitsAt(s, live, i), microsecondTimeSlice)
	}
	return clonedState, cloned
}

// A Checkpoint states that the Nth oldest unit of a sliding state was used at time At.
type Checkpoint struct {
	N  int64
	At micros.Time
}

// ApproximateHistory returns a History for s that is exact at the checkpoints, which must be
// sorted by N. Every other unit gets the time of the next checkpoint, or s.At if there is none.
func ApproximateHistory(s State, checkpoints []Checkpoint) *History {
	var partial State
	h := new(History)
	for _, checkpoint := range append(checkpoints, Checkpoint{N: s.Used, At: s.At}) {
		if checkpoint.N > partial.Used {
			partial = h.add(partial, min(checkpoint.At, s.At), checkpoint.N-partial.Used, microsecondTimeSlice)
		}
	}
	return h
}

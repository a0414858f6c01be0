package algorithm

import (
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/internal/scriptconst"
)

// SlidingWindow stops counting each unit at most one slice later than SlidingLog does.
var SlidingWindow = &Algorithm{arithmetic: slidingWindow{}, Name: "SlidingWindow", ScriptName: "sliding_window", KeyTag: "sw", IsSliding: true}

// slidingWindow is a sliding log with one entry for each slice of the period. An entry has
// the time of the slice's last request.
type slidingWindow struct{ slidingLog }

// SliceLength returns the length of a sliding window's slices.
func (r Rate) SliceLength() micros.Duration { return r.Period / scriptconst.SliceCount }

func (slidingWindow) charge(s State, h *History, r Rate, at micros.Time, units int64) State {
	return withWindowExpiry(h.add(s, at, units, r.SliceLength()), r)
}

func (slidingWindow) refund(s State, h *History, r Rate, charge Receipt, units int64) State {
	return withWindowExpiry(h.remove(s, charge.At, units, r.SliceLength()), r)
}

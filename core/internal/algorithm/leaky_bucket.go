package algorithm

import "github.com/ratelimit/ratelimit/core/internal/micros"

// LeakyBucket counts reserved time slots. It shares the token bucket's arithmetic and script,
// but admits a request only once all earlier usage has drained, which spaces requests evenly.
var LeakyBucket = &Algorithm{
	arithmetic: tokenBucket{}, Name: "LeakyBucket", ScriptName: "token_bucket", KeyTag: "lb",
	IsBucket: true, IsLeakyBucket: true, RequiresZeroUsage: true,
}

// CountAvailableSlots returns how many more requests of cost 1 could reserve a time slot
// that starts within maxWait.
func (l *Limit) CountAvailableSlots(s State, maxWait micros.Duration) int64 {
	drainedUnits, _ := mulDiv(int64(maxWait), l.Count, l.toCredit(s.refilledFraction()), l.creditPerToken(), l.Capacity-1)
	return max(drainedUnits+1-s.Used, 0)
}

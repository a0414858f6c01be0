package fallback

import (
	"math"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// This file applies a share to requests. A local record models all instances, so a request is
// charged to it as cost/share units, or as the available capacity if that is less. This instance
// receives its share of the charged units as credit, from which the request's real cost is subtracted.
//
// For example, with a share of 1/4, a request of cost 1 charges 4 units. An available capacity of
// 400 units therefore admits 100 requests.

// epsilon absorbs the rounding errors of shares, so that 3 * (1/3) units count as one whole unit.
const epsilon = 1e-4

// A shareState is the part of a localRecord that converts between real and scaled units.
type shareState struct {
	share float64
	// credit is the real units that have been charged to the record, and not yet used by a request.
	credit float64
	// hasExceededShare means that a request has been admitted without enough credit. That is allowed
	// once for each localRecord, even across windows and outages, so that an instance with a very
	// small share can still serve the key.
	hasExceededShare bool
	// capacityWithoutPeers is the capacity that would be available if no peer had any requests. It is
	// negative once this instance's own requests have exceeded the limit.
	capacityWithoutPeers int64
}

// A scaledCharge is the pending effect of one task on its local record.
type scaledCharge struct {
	local  *localRecord
	record algorithm.Record // a working copy of local.Record, opened at the current time
	units  int64            // to charge to record if the request is admitted
}

// evaluateWithShare sets the result of t from its local record, and returns the charge to make if
// the whole request is admitted.
func (f *Fallback) evaluateWithShare(t *operation.Task, now micros.Time) scaledCharge {
	limit := &t.Limit
	local := f.loadLocalRecord(&t.Operation, now)
	charge := scaledCharge{local: local, record: local.Record}
	charge.record.Open(limit, now)
	if limit.UsesLeases {
		// All concurrency slots outside this instance's share count as occupied.
		ownSlotCount := max(int64(local.share*float64(limit.Capacity)+epsilon), 1)
		charge.record.Used = limit.Capacity - ownSlotCount + local.leaseCount
	}
	t.Evaluate(&charge.record, now)
	if limit.UsesLeases || t.Kind == operation.OpRead {
		return charge
	}
	if charge.record.Used == 0 {
		local.capacityWithoutPeers = limit.Capacity
	}
	if t.Kind == operation.OpConsume {
		local.capacityWithoutPeers -= t.Cost
	}
	missingCredit := max(float64(t.Cost)-local.credit-epsilon, 0)
	charge.units = min(int64(math.Ceil(missingCredit/local.share)), algorithm.MaxUsage)
	available := limit.Capacity - charge.record.Used
	if t.Outcome == operation.Allowed && charge.units > available && !limit.RequiresZeroUsage && !t.CanReserveSlot() {
		// The cost fits the limit, but not this instance's share of the available capacity, so the
		// request must exceed the share. With fixed shares, only a request for an unused key may do so.
		charge.units = available
		if local.hasExceededShare || f.instances > 0 && charge.record.Used > 0 {
			charge.rejectForLackOfCredit(t, now)
		}
	}
	// A rejection that depends on the peers' estimated usage must not start a lockout.
	t.Estimated = t.Outcome == operation.Rejected && local.capacityWithoutPeers >= 0 && local.share < 1
	return charge
}

// rejectForLackOfCredit charges all of the available capacity, and evaluates t again, which rejects
// it with the right RequiredWait. For an OpConsume, those units become credit for a later request.
func (c *scaledCharge) rejectForLackOfCredit(t *operation.Task, now micros.Time) {
	if t.Kind == operation.OpConsume {
		c.commit(&t.Limit, 0, now)
	} else {
		// The working copy shares these two with the local record, which a peek must not change.
		c.record.History = nil
		c.record.Extension = nil
		c.record.Charge(&t.Limit, now, c.units)
	}
	t.Evaluate(&c.record, now)
}

// commit charges c.units to the working copy, and subtracts cost from the resulting credit.
func (c *scaledCharge) commit(limit *algorithm.Limit, cost int64, now micros.Time) {
	local := c.local
	c.record.Charge(limit, now, c.units)
	local.credit += float64(c.units)*local.share - float64(cost)
	if local.credit < -epsilon {
		// cost/2 is added to the negative credit, up to 0, because on average an instance ends an outage
		// with unused credit for half a request.
		local.hasExceededShare = true
		local.credit = min(local.credit+float64(cost)/2, 0)
	}
	local.unwrittenUnits = min(local.unwrittenUnits+c.units, c.record.Used)
	local.unwrittenUntil = c.record.Expires
}

// reportUsage sets t.State to the estimated usage of all instances, and t.ReservedForOtherInstances
// to the part of the available capacity that is outside this instance's share.
func (c *scaledCharge) reportUsage(t *operation.Task) {
	t.State = c.record.EffectiveState()
	t.ReservedForOtherInstances = 0
	available := t.Limit.Capacity - c.record.Used
	if available > 0 && !t.Limit.RequiresZeroUsage && !t.Limit.UsesLeases && t.Kind != operation.OpRead {
		ownUnits := int64(float64(available)*c.local.share + c.local.credit + epsilon)
		t.ReservedForOtherInstances = available - min(max(ownUnits, 0), available)
	}
}

// estimateUndrainedCost returns how much of a bucket's queued charge still counts at now. That is
// max(record.Used*share, cost - drainedUnits*share), capped at cost. drainedUnits is what the
// bucket can have drained since e.firstChargedAt.
func (l *localRecord) estimateUndrainedCost(e *entry, now micros.Time) int64 {
	limit := &e.adjustment.Limit
	cost := e.adjustment.Cost
	record := l.Record
	record.Open(limit, now)
	drainedUnits := float64(now.Sub(e.firstChargedAt)) * float64(limit.Count) / float64(limit.Period)
	return min(cost, int64(math.Round(max(float64(record.Used)*l.share, float64(cost)-drainedUnits*l.share))))
}

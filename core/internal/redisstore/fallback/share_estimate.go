package fallback

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// This file estimates an instance's share of a key: the fraction of the key's recent usage that this
// instance charged. Instances do not communicate. Any usage that appears between two of this
// instance's reports is attributed to its peers, which are the other instances.
//
// The methods of Fallback in this file require f.snapshotsMu, unless they say that they lock it.

// These constants are numbers of requests. They are multiplied by a key's meanCost to give units.
const (
	// recentRequestCount is roughly how many requests a share is taken over. Older usage decays, so
	// that the share follows traffic that moves between instances.
	recentRequestCount = 128
	// maxPriorRequestCount bounds the weight of the usage that a key had before this instance first
	// saw it. That usage may be days old, as under a monthly quota.
	maxPriorRequestCount = 32
	// meanShareRequestCount is the weight of the mean share of all keys, relative to a key's own usage.
	// The first few requests of a key would otherwise make any share look large.
	meanShareRequestCount = 8
	// minSampleRequestCount is the minimum usage at which a key's share is added to meanShares and its
	// prior usage decays.
	minSampleRequestCount = 2
	// negligibleRequestCount is the own usage below which this instance counts as having charged
	// nothing, as when all of its recent requests were rejected.
	negligibleRequestCount = 1.0 / 64
	// meanCostWindow is roughly how many requests the mean cost is taken over.
	meanCostWindow = 8
)

// These constants divide the weight of this instance's first charge on a key.
const (
	// firstChargeDivisor applies because, on average, the peers' usage before the first request is
	// half of their usage between two requests.
	firstChargeDivisor = 2
	// unusedKeyDivisor also applies if the key had no usage. Some instance always serves a key's first
	// request, so that is weak evidence of a large share.
	unusedKeyDivisor = 8
)

// recentUsage has the decaying counts, in units, from which a key's share is estimated.
type recentUsage struct {
	ownUnits   float32 // charged by this instance
	totalUnits float32 // charged by all instances
	priorUnits float32 // the part of totalUnits that predates this instance's first report
	meanCost   float32 // of this instance's requests
}

// add adds to the counts, and then scales them down to at most recentRequestCount requests.
func (u *recentUsage) add(ownUnits, totalUnits float32) {
	u.totalUnits += totalUnits
	u.ownUnits = min(u.ownUnits+ownUnits, u.totalUnits)
	if maxUnits := recentRequestCount * u.meanCost; u.totalUnits > maxUnits {
		u.ownUnits = u.ownUnits * maxUnits / u.totalUnits
		u.totalUnits = maxUnits
	}
}

// reassignToThisInstance corrects the counts for a report that arrived out of order. The newer report
// has already counted its units, but attributed them to peers.
func (u *recentUsage) reassignToThisInstance(units int64) { u.add(float32(units), 0) }

// decayPriorUnits halves the weight of the prior usage with each charge, until a peer is observed.
// That usage may be this instance's own, from before a restart.
func (u *recentUsage) decayPriorUnits(ownUnits, peerUnits float32) {
	if peerUnits > 0 {
		u.priorUnits = 0
	} else if ownUnits > 0 && u.ownUnits >= minSampleRequestCount*u.meanCost {
		u.priorUnits /= 2
		u.totalUnits = max(u.totalUnits-u.priorUnits, u.ownUnits)
	}
}

// updateShare updates s.recentUsage from a new report for t. s must still have the previous report.
func (f *Fallback) updateShare(s *keySnapshot, t *operation.Task, before algorithm.State, usedAfter int64) {
	switch {
	case t.IsLockout(): // its share is always 1
	case hashRate(t.Limit.Rate) != s.rateHash && s.reportedAt != 0 && !t.Limit.UsesLeases:
		// States under different rates cannot be compared.
	case !t.Kind.IsAdjustment():
		f.updateShareFromRequests(s, t, before, usedAfter)
	case isSettlement(t) || t.Kind == operation.OpRefund:
		ownUnits := usedAfter - before.Used
		peerUnits := max(before.Used-s.state.Used, 0)
		s.recentUsage.add(float32(ownUnits), float32(ownUnits+peerUnits))
	}
}

// updateShareFromRequests is updateShare for a script call that evaluated requests.
func (f *Fallback) updateShareFromRequests(s *keySnapshot, t *operation.Task, before algorithm.State, usedAfter int64) {
	usage := &s.recentUsage
	if cost := float32(max(t.Cost, 1)); usage.meanCost == 0 {
		usage.meanCost = cost
	} else if t.Kind == operation.OpConsume {
		usage.meanCost += (cost - usage.meanCost) / meanCostWindow
	}
	ownUnits := float32(usedAfter - before.Used)
	var peerUnits float32
	switch {
	case t.Limit.UsesLeases: // each report is a sample of which instances occupy the concurrency slots
		ownUnits = float32(min(int64(s.leaseCount), before.Used))
		peerUnits = float32(before.Used) - ownUnits
	case s.reportedAt == 0: // this is the key's first report
		peerUnits = min(float32(before.Used), maxPriorRequestCount*usage.meanCost)
		ownUnits /= firstChargeDivisor
		if peerUnits == 0 {
			ownUnits /= unusedKeyDivisor
		}
		usage.priorUnits = peerUnits
	default:
		peerUnits = s.estimatePeerUnits(&t.Limit, before, t.Now)
		usage.decayPriorUnits(ownUnits, peerUnits)
	}
	usage.add(ownUnits, ownUnits+peerUnits)
	if usage.totalUnits >= minSampleRequestCount*usage.meanCost && ownUnits > 0 {
		f.meanShares.observe(t.ID, usage.ownUnits/usage.totalUnits)
	}
}

// estimatePeerUnits returns how many of the units in current were charged by peers since s was reported.
func (s *keySnapshot) estimatePeerUnits(limit *algorithm.Limit, current algorithm.State, now micros.Time) float32 {
	switch {
	case current.Used == 0:
		return 0
	case s.state.Expires <= now:
		return float32(current.Used)
	case !limit.IsBucket && current.Expires == s.state.Expires: // the same window, or the same newest request
		return float32(max(current.Used-s.state.Used, 0))
	case limit.IsSliding:
		// The expiry has moved, so peers have made at least one request. The snapshot's units are
		// assumed to leave the window at a constant rate.
		unexpiredUnits := float32(s.state.Used) * float32(s.state.Expires.Sub(now)) / float32(limit.Period)
		return max(float32(current.Used)-unexpiredUnits, s.recentUsage.meanCost)
	}
	withoutPeers := algorithm.Record{State: s.state}
	withoutPeers.Open(limit, now)
	return float32(max(current.Used-withoutPeers.Used, 0))
}

// estimateShare returns the fraction of the key's available capacity that this instance may admit.
// It locks f.snapshotsMu.
func (f *Fallback) estimateShare(s *keySnapshot, o *operation.Operation) float64 {
	f.snapshotsMu.Lock()
	defer f.snapshotsMu.Unlock()
	usage := &s.recentUsage
	switch {
	case o.IsLockout():
		return 1
	case f.instances > 0:
		return 1 / float64(f.instances)
	case usage.totalUnits == 0 && s.reportedAt != 0 && o.Limit.UsesLeases:
		return 1 // no peer has been observed to occupy a concurrency slot
	case usage.totalUnits == 0:
		return f.meanShares.lookUp(o.ID)
	case usage.ownUnits < negligibleRequestCount*usage.meanCost && usage.ownUnits < usage.totalUnits:
		// The share must not be 0, so it is estimated as if this instance had made one more request.
		return min(f.meanShares.lookUp(o.ID), float64(usage.meanCost/(usage.totalUnits+usage.meanCost)))
	}
	share := usage.ownUnits / usage.totalUnits
	if usage.ownUnits < usage.totalUnits && f.meanShares.overall != 0 {
		weight := meanShareRequestCount * usage.meanCost
		share = min(share, (usage.ownUnits+f.meanShares.overall*weight)/(usage.totalUnits+weight))
	}
	return float64(share)
}

package gate

import (
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core"
)

// A chargeRecord holds what one middleware instance charged for a request, so that the
// charges can be settled, rolled back or released later.
type chargeRecord struct {
	reservation core.Reservation
	rolledBack  atomic.Int32    // a rollbackScope
	costs       []int64         // by binding index; nil in a pooled record, whose cost is 1
	results     []core.Decision // by binding index; nil if the combined decision is the only result
}

// A recordOwnership says whether a requestState may use its chargeRecord.
//
// The most common middleware has one rule and no Cost option, and its charge is rarely
// corrected, so it borrows a pooled record. A goroutine that outlives the handler may
// still try to use that record. One compare-and-swap from recordBorrowed therefore
// decides between the two final states.
type recordOwnership = int32

const (
	// recordBorrowed means that the record goes back to the pool when the handler returns.
	recordBorrowed recordOwnership = iota
	// recordRetained means that the record belongs to the requestState permanently.
	recordRetained
	// recordReturned means that the record is back in the pool, and must not be accessed.
	recordReturned
)

// newRequestState returns a state with a chargeRecord. The record has a result for each
// binding if needsResults is true, which it must be if there are several bindings.
func newRequestState(info *middlewareInfo, buffers *requestBuffers, needsResults bool) *requestState {
	if !needsResults && len(info.rulesWithCost) == 0 {
		state := new(requestState)
		state.record = buffers.borrowRecord()
		return state
	}
	state := allocateStateWithRecord(len(info.rules), needsResults)
	state.ownership.Store(recordRetained)
	return state
}

// allocateStateWithRecord allocates a state, its record and the record's slices. They
// share one allocation if bindingCount is at most inlineRuleCount.
func allocateStateWithRecord(bindingCount int, needsResults bool) *requestState {
	switch {
	case !needsResults:
		block := new(struct {
			state  requestState
			record chargeRecord
			costs  [1]int64
		})
		block.state.record = &block.record
		block.record.costs = block.costs[:]
		return &block.state
	case bindingCount <= inlineRuleCount:
		block := new(struct {
			state   requestState
			record  chargeRecord
			costs   [inlineRuleCount]int64
			results [inlineRuleCount]core.Decision
		})
		block.state.record = &block.record
		block.record.costs = block.costs[:bindingCount]
		block.record.results = block.results[:bindingCount]
		return &block.state
	}
	return &requestState{record: &chargeRecord{costs: make([]int64, bindingCount), results: make([]core.Decision, bindingCount)}}
}

// borrowRecord removes the pooled record from b, or allocates one if b has none.
func (b *requestBuffers) borrowRecord() *chargeRecord {
	record := b.freeRecord
	if record == nil {
		return new(chargeRecord)
	}
	b.freeRecord = nil
	return record
}

// retainRecord prevents s.record from returning to the pool. It reports false if the
// record has already returned.
func (s *requestState) retainRecord() bool {
	return s.ownership.CompareAndSwap(recordBorrowed, recordRetained) || s.ownsRecord()
}

// ownsRecord reports whether s.record is safe to read at any time, from any goroutine.
// If it is false, the record has no results and nothing was rolled back.
func (s *requestState) ownsRecord() bool { return s.ownership.Load() == recordRetained }

// closeRecord runs after the handler. It releases the request's concurrency slots. If
// there are none, it returns a borrowed record to buffers, unless an inner instance may
// still roll the charge back.
func (s *requestState) closeRecord(buffers *requestBuffers) {
	if s.record.reservation.NeedsRelease() {
		_ = s.record.reservation.Release(s) // if this fails, the lease expires by itself
		return
	}
	mayBeRolledBack := !s.info.isByIP[0] && s.canInnerStillReject()
	if !mayBeRolledBack && s.ownership.CompareAndSwap(recordBorrowed, recordReturned) {
		s.record.reservation = core.Reservation{}
		buffers.freeRecord = s.record
	}
}

// cost returns the units that were requested under a binding.
func (r *chargeRecord) cost(bindingIndex int) int64 {
	if r.costs == nil {
		return 1
	}
	return r.costs[bindingIndex]
}

package protocol

import (
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/internal/scriptconst"
)

// opcodes maps each kind of operation to its code in the scripts. The in-flight script
// renews a lease for a forced charge, and releases one for a refund.
var opcodes = [...]byte{
	operation.OpConsume:           scriptconst.OpConsume,
	operation.OpPeek:              scriptconst.OpPeek,
	operation.OpRead:              scriptconst.OpRead,
	operation.OpRefund:            scriptconst.OpRefund,
	operation.OpCancelSlot:        scriptconst.OpCancelSlot,
	operation.OpForceCharge:       scriptconst.OpForceCharge,
	operation.OpRenewLease:        scriptconst.OpForceCharge,
	operation.OpReleaseLease:      scriptconst.OpRefund,
	operation.OpReset:             scriptconst.OpReset,
	operation.OpBlock:             scriptconst.OpBlock,
	operation.OpSetIdempotencyKey: scriptconst.OpSetIdempotencyKey,
}

// encodeAmount returns the number that a script takes as an adjustment's total cost: the
// duration of a block, and otherwise the cost.
func encodeAmount(o *operation.Operation) int64 {
	if o.Kind == operation.OpBlock {
		return int64(o.BlockDuration)
	}
	return o.Cost
}

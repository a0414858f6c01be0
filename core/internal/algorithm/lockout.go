package algorithm

import "github.com/ratelimit/ratelimit/core/internal/micros"

// Lockout is a fixed window that rejects every request while its usage is above 0. It is
// charged the units by which a rejected request exceeded the rule's limit, so refunding
// that many units under the rule ends the lockout.
var Lockout = &Algorithm{arithmetic: lockout{}, Name: "Lockout", ScriptName: "lockout", KeyTag: "lo", RequiresZeroUsage: true}

type lockout struct{ fixedWindow }

// NewLockoutReceipt returns the receipt for refunding a lockout on behalf of a charge that
// counted against the rule's limit from chargedAt until expiresAt.
func NewLockoutReceipt(chargedAt, expiresAt micros.Time) Receipt {
	return Receipt{At: chargedAt, extra: int64(expiresAt)}
}

// ContributedToLockout reports whether the charge of a lockout receipt counted against the
// rule's limit at the time when a lockout started.
func (r Receipt) ContributedToLockout(startedAt micros.Time) bool {
	return r.At <= startedAt && startedAt < micros.Time(r.extra)
}

func (lockout) refund(s State, _ *History, _ Rate, charge Receipt, units int64) State {
	if charge.ContributedToLockout(s.At) {
		s.Used = max(s.Used-units, 0)
	}
	return s
}

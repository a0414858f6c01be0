// Package core decides whether requests are allowed, in memory or across all instances that
// share a Redis. It does not depend on HTTP: packages middleware and ginlimit add that.
//
// A [Limiter] has named rules. Each [Rule] counts every key separately against a [Limit], which
// is created by [FixedWindow], [SlidingWindow], [SlidingLog], [TokenBucket], [LeakyBucket],
// [DailyQuota], [MonthlyQuota], [MonthlyQuotaFrom] or [InFlight].
//
// A rejection is a [Decision], not an error, so always check Decision.Allowed. Only Wait and WaitN
// also return [ErrRefused]. A Redis outage is not an error either: each rule's [FailurePolicy]
// decides, and the decision is marked Degraded. Any other error from a decision means that the
// request was invalid, its context ended, or the store's clock jumped repeatedly across a scheduled
// limit change.
package core

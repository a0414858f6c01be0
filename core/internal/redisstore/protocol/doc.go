// Package protocol encodes tasks as the arguments of a script call, and decodes the reply into
// their results. It does no I/O. lua/driver.lua is the other end of the protocol, and
// docs/redis-format.md specifies the key names and the stored values.
//
// A number is a 7-byte big-endian integer. The arguments of a call are the key names, then the
// encoded requests if it is a multi-rule call, and then the encoded groups.
//
// # Groups
//
// A group describes a run of keys that have the same parameters. The last group is followed by
// the current time if the application supplies the clock. A group consists of:
//
//	bytes    algorithm, operation code, position of the group's last key
//	numbers  totalCost, maxUsageForAll, count, period, validFrom, validUntil, capacity, activeSince
//	numbers  for requests: cost, requestCount, maxUsageToAdmit, maxUsage, fractionThreshold, first lease ID
//	         for adjustments: the receipt's at, used and extra, maxUsageWithoutQueue, 0, 0
//
// # Requests of a multi-rule call
//
// In a multi-rule call, a request has several keys or the requests for one key differ, so the
// groups cannot describe the requests. An additional argument lists them:
//
//	byte     the number of threshold sets
//	         for each set: a byte for isNonEnforcing, and the numbers cost, maxUsageToAdmit,
//	         maxUsage and fractionThreshold
//	bytes    for each request: its task count, and each task's key position and thresholds index
//
// # Reply
//
// The reply is the current time, each key's usage and state value, and then any annotations. The
// state value is a bucket's refilled fraction, or any other state's expiry. An annotation is three
// numbers: a key position, a kind and a value. A negative kind is a constant of package
// scriptconst. A positive kind is the rank of a unit in a sliding state, and the value is then that
// unit's timestamp.
//
// For adjustments, the reply has the usage after the adjustment. For requests, it has the usage
// before any request of the call. The script and [Call.Decode] both evaluate the requests in order
// from that usage, so they reach the same outcomes.
//
// For example, three requests of cost 1 for one key under FixedWindow(10, 1s) form a group with a
// totalCost of 3 and a maxUsageForAll of 7. The script finds a usage of 8, computes that two
// requests fit, charges 2, and replies "now, 8, expires". Decode allows the first two requests,
// with a usage of 9 and 10, and rejects the third until expires.
package protocol

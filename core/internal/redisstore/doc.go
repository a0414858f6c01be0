// Package redisstore executes operations in Redis, and locally while Redis is failing.
//
// [Store.Execute] lists the stages that every call passes through. They use these packages:
//
//	redisstore
//	 +- rejectioncache   repeats recent rejections without contacting Redis
//	 +- transport        routes tasks to servers, and runs the scripts
//	 |   +- batch        merges concurrent calls; has the timeout and the circuit breaker
//	 |   +- protocol     encodes a script's arguments, and decodes its reply
//	 +- fallback         decides during an outage, and writes its charges back
//
// The transport and the fallback do not refer to each other. Their asynchronous events pass through
// the two adapters in listener.go. docs/redis-outages.md describes outages as users see them, and
// docs/redis-format.md specifies what is stored.
//
// # Healthy path
//
//  1. If the same request has just been rejected, the rejection cache repeats that result.
//  2. The transport queues the tasks on their server's batcher. One script call evaluates a batch of queued requests, and its reply sets the result of each task.
//  3. The reply also has each key's usage. The fallback keeps it, and estimates this instance's
//     share of the key's traffic, in case an outage follows.
//  4. If one server rejected the request, the store rolls back what any other server charged. It then
//     caches the rejection.
//
// # Outage path
//
//  1. A batch fails, or has no reply within the timeout. Its tasks stay Undecided, with the Delivery
//     Unsent if Redis certainly did not execute them, and otherwise Unconfirmed. The store logs the
//     outage. After a timeout, the same request's later calls bypass Redis (package timeoutmark).
//  2. After three consecutive failures, that server's circuit breaker opens, and its tasks are Unsent
//     without waiting. Other servers are not affected.
//  3. The fallback decides those tasks by their rule's failure policy, and marks them Degraded. Under
//     FailLocal, it admits this instance's share of the capacity that Redis last reported, and adds
//     each charge to the write-back queue. Unsent refunds and failed releases are queued too.
//  4. If the reply arrives after the timeout, the request has been decided twice. The store rolls
//     back the charge that Redis made. If the reply is lost, that charge is unknown and remains.
//
// # Recovery path
//
//  1. Shortly after each failure, the breaker lets one call through as a probe. That is a request if
//     there is one, and otherwise a write-back. A successful probe closes the breaker.
//  2. The store logs the recovery, and the fallback flushes its queue. Each charge is sent with an
//     idempotency key, so it can be repeated if its reply is lost.
//  3. Redis lacks part of the usage until every instance has flushed. So until one second after its
//     own queue is empty, the fallback still rejects the requests that exceed a limit by its estimate
//     of that usage. All other requests go to Redis.
//  4. A reset or a release first cancels the queued writes that would undo it. A refund of a local
//     charge always goes through the fallback, so that it cannot reach Redis before that charge.
package redisstore

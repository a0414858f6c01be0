// Package wait delays requests until their limits admit them.
//
// A request waits in one of two ways:
//
//   - In a FIFO queue for a key, until the key has available capacity. The head of the queue
//     retries first; if capacity remains, the waiters that fit it retry together. This works with
//     every algorithm; see queue.go.
//   - For a time slot that it has reserved in a bucket. The store orders the slots, so they are
//     ordered across all instances; see slot_reservation.go and slots.go.
//
// Every limit must hold at the moment when the request proceeds. So a request reserves a slot in at
// most one bucket, its slot bucket, and does that last: it first queues until its other rules have
// capacity. Reserving the slot charges those rules provisionally. When the slot is due, each
// provisional charge is either kept or replaced by a charge that counts from then.
//
// A [Request] is the state machine of one request, with one method for each state:
//
//	               admitted
//	attempting ---------------------------------------------> finished
//	 |  ^   |                                                  ^  ^  ^
//	 |  |   | slot reserved                 evicted or canceled |  |  |
//	 |  |   +-------------> awaitingSlot -----------------------+  |  |
//	 |  |                        | slot is due                     |  |
//	 |  | woken                  v                        admitted |  |
//	 |  |                   claimingSlot --------------------------+  |
//	 |  |                        | rejected                           |
//	 |  +------- queueing <------+                                    |
//	 | rejected   ^   |        cannot be admitted in time, or canceled |
//	 +------------+   +-----------------------------------------------+
//
// A [Registry] has the queues and the reserved slots of all of a limiter's requests.
package wait

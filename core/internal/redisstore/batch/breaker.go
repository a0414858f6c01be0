package batch

import (
	"errors"
	"io"
	"net"
	"time"
)

// failuresToOpen is the number of consecutive failed batches that opens the breaker. One broken
// connection must not make other requests bypass a healthy server.
const failuresToOpen = 3

// These durations are measured from the most recent failure.
const (
	// probeDelay is when an open breaker becomes half-open. It bounds how often a request waits for a
	// failing server, and how late a recovery is detected.
	probeDelay = 400 * time.Millisecond
	// backgroundProbeDelay is when background work may be the probe. It is later than probeDelay, so
	// that an instance with traffic probes with a request, and an idle one still detects a recovery.
	backgroundProbeDelay = probeDelay + 50*time.Millisecond
	// staleFailureAge is when the failure is too old to justify failing calls. A burst of requests
	// after an idle period is then sent to the server, instead of all but one of them bypassing it.
	staleFailureAge = 1500 * time.Millisecond
	// outageExpiry is when another failure counts as a new outage, and is reported as such. The end of
	// an outage is never observed if the server's keys have moved to another server.
	outageExpiry = time.Minute
)

// A HealthEvent is a change in what is known about a server's health.
type HealthEvent uint8

const (
	noEvent HealthEvent = iota
	// OutageStarted reports the first failure of an outage, whether or not the breaker opens later.
	OutageStarted
	// CauseIdentified reports the first error other than a timeout, in an outage that started with a
	// timeout. For example, a client reports "connection refused" only after it has retried its dial.
	CauseIdentified
	// LateReply reports that a failing server has replied to a batch after its timeout.
	LateReply
	// OutageEnded reports that the server has recovered.
	OutageEnded
)

// A breakerState is a state of the circuit breaker. Each has an enter method that describes it.
//
//	          failure              failuresToOpen failures
//	closed -------------> suspect -------------------------> open <------+
//	                         ^                                 |         |
//	                         |        probeDelay or late reply |         | failure
//	                         |                                 v         |
//	                         +----------------------------- halfOpen ----+
//	                                  staleFailureAge
//
// A successful batch leads from every state to closed; see recordSuccess.
type breakerState uint8

const (
	closed breakerState = iota
	suspect
	open
	halfOpen
)

// A breaker is the circuit breaker of one server. Its probes are real calls, because an
// out-of-memory or read-only server still replies to PING. It has no timer: updateState makes the
// transitions that depend on time. The zero value is closed.
type breaker struct {
	state breakerState

	// The remaining fields describe the current outage, and are zero in the state closed.
	consecutiveFailures int
	isCauseIdentified   bool // an error other than a timeout has been reported
	// isErrorReply means that the last failure was not a network error. It was usually an error
	// reply, but may have been a client error such as a pool timeout.
	isErrorReply bool

	openUntil         time.Time
	backgroundProbeAt time.Time
	halfOpenUntil     time.Time
	outageExpiresAt   time.Time
}

// enterClosed ends the outage. All calls are sent.
func (b *breaker) enterClosed() { *b = breaker{state: closed} }

// enterSuspect is for an outage whose failures are too few or too old to fail calls. Requests are
// sent, but background work is sent only as a probe. If the failures are too old, the next failure
// opens the breaker again.
func (b *breaker) enterSuspect() { b.state = suspect }

// enterOpen fails all calls for probeDelay.
func (b *breaker) enterOpen(now time.Time) {
	b.state = open
	b.openUntil = now.Add(probeDelay)
}

// enterHalfOpen sends one call at a time as a probe, and fails the others.
func (b *breaker) enterHalfOpen() { b.state = halfOpen }

// updateState makes the transitions that are due, and returns the current state. It does not read
// the clock while the server is healthy.
func (b *breaker) updateState() breakerState {
	if b.state == open && hasPassed(b.openUntil) {
		b.enterHalfOpen()
	}
	if b.state == halfOpen && hasPassed(b.halfOpenUntil) {
		b.enterSuspect()
	}
	return b.state
}

func hasPassed(deadline time.Time) bool { return time.Until(deadline) <= 0 }

func (b *breaker) isOpenOrHalfOpen() bool {
	state := b.updateState()
	return state == open || state == halfOpen
}

// allowsCall reports whether a new call may be sent. isBusy means that another call is queued or
// in flight.
func (b *breaker) allowsCall(isBusy bool) bool {
	switch b.updateState() {
	case open:
		return false
	case halfOpen:
		return !isBusy
	default:
		return true
	}
}

// allowsBackgroundCall is allowsCall for work that no request is waiting for.
func (b *breaker) allowsBackgroundCall(isBusy bool) bool {
	return b.state == closed || !isBusy && hasPassed(b.backgroundProbeAt)
}

// recordSuccess closes the breaker. If the server has been replying with errors, that requires
// addedUsage, because an out-of-memory or read-only server still executes the batches that only read.
func (b *breaker) recordSuccess(addedUsage bool) HealthEvent {
	if b.state == closed || b.isErrorReply && !addedUsage {
		return noEvent
	}
	b.enterClosed()
	return OutageEnded
}

// recordFailure counts a batch that failed or timed out.
func (b *breaker) recordFailure(err error) HealthEvent {
	if hasPassed(b.outageExpiresAt) {
		b.enterClosed()
	}
	isNewOutage := b.state == closed
	now := time.Now()
	b.consecutiveFailures++
	b.isErrorReply = !isNetworkError(err)
	b.scheduleBackgroundProbe(now.Add(backgroundProbeDelay))
	if b.consecutiveFailures >= failuresToOpen {
		b.enterOpen(now)
	} else {
		b.enterSuspect()
	}
	event := b.identifyCause(err)
	if isNewOutage {
		return OutageStarted
	}
	return event
}

// recordLateResult handles the result of a batch whose timeout has already counted as a failure.
// A reply does not close the breaker, but it suggests that the server has recovered, so the next
// probe is allowed at once.
func (b *breaker) recordLateResult(err error) HealthEvent {
	if err != nil {
		return b.identifyCause(err)
	}
	if b.state == closed || hasPassed(b.backgroundProbeAt) {
		return noEvent
	}
	if b.state == open {
		b.enterHalfOpen()
	}
	b.scheduleBackgroundProbe(time.Now())
	return LateReply
}

// scheduleBackgroundProbe sets backgroundProbeAt, and the deadlines that follow it at fixed intervals.
func (b *breaker) scheduleBackgroundProbe(probeAt time.Time) {
	b.backgroundProbeAt = probeAt
	b.halfOpenUntil = probeAt.Add(staleFailureAge - backgroundProbeDelay)
	b.outageExpiresAt = probeAt.Add(outageExpiry - backgroundProbeDelay)
}

// identifyCause returns CauseIdentified if err is the outage's first error that is not a timeout.
func (b *breaker) identifyCause(err error) HealthEvent {
	if b.state == closed || b.isCauseIdentified || isTimeout(err) {
		return noEvent
	}
	b.isCauseIdentified = true
	return CauseIdentified
}

// isNetworkError reports whether err is a timeout, or a failure to connect, read or write.
func isNetworkError(err error) bool {
	_, isNetError := errors.AsType[net.Error](err)
	return isNetError || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func isTimeout(err error) bool {
	netError, isNetError := errors.AsType[net.Error](err)
	return isNetError && netError.Timeout()
}

package limitertest

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
)

// A PendingRequest is a call to Take that runs in its own goroutine.
type PendingRequest struct {
	// Done is closed when Take returns. The other exported fields are valid from then on.
	Done     chan struct{}
	Decision core.Decision
	Err      error
	EndedAt  time.Duration // since the start of the test

	t      *testing.T
	cancel context.CancelFunc
}

// StartRequest calls Take in a new goroutine, and returns once the call has returned or is waiting.
func (f *Fixture) StartRequest(request core.Request) *PendingRequest {
	ctx, cancel := context.WithCancel(f.Context())
	pending := &PendingRequest{t: f.T, cancel: cancel, Done: make(chan struct{})}
	go func() {
		defer close(pending.Done)
		pending.Decision, pending.Err = f.Take(ctx, request)
		pending.EndedAt = time.Since(storetest.Epoch)
	}()
	synctest.Wait()
	return pending
}

// StartWaiter calls StartRequest with a request for one unit that waits for up to maxWait.
func (f *Fixture) StartWaiter(maxWait time.Duration) *PendingRequest {
	request := f.NewRequest(1)
	request.MaxWait = maxWait
	return f.StartRequest(request)
}

// AssertEndsAt waits for Take to return, and asserts that it returned no error and that
// EndedAt equals expected.
func (p *PendingRequest) AssertEndsAt(expected time.Duration) Result {
	p.t.Helper()
	<-p.Done
	assert.NoError(p.t, p.Err)
	assert.Equal(p.t, "end time of the request", p.EndedAt, expected)
	return NewResult(p.t, p.Decision)
}

// CancelRequest cancels the request's context, and asserts that Take returns [context.Canceled].
func (p *PendingRequest) CancelRequest() {
	p.t.Helper()
	p.cancel()
	<-p.Done
	assert.ErrorIs(p.t, p.Err, context.Canceled)
}

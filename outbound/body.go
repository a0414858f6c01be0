package outbound

import (
	"context"
	"io"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
)

// callWithReservation calls send, and releases the concurrency slot in reservation when
// the response ends: when its body is closed, a read returns an error or EOF, or ctx
// ends. If send fails, panics or returns no body, the slot is released immediately.
func callWithReservation(ctx context.Context, reservation *core.Reservation, send func() (*http.Response, error)) (*http.Response, error) {
	releaseSlot := func() { _ = reservation.Release(ctx) } // if Release fails, the lease expires
	stopAfterFunc := context.AfterFunc(ctx, releaseSlot)
	body := &releasingBody{release: func() {
		stopAfterFunc()
		releaseSlot()
	}}
	defer func() {
		if body.ReadCloser == nil {
			body.release()
		}
	}()
	response, err := send()
	if err != nil || response.Body == nil || response.Body == http.NoBody {
		return response, err
	}
	body.ReadCloser = response.Body
	if writer, isUpgraded := response.Body.(io.Writer); isUpgraded {
		response.Body = &releasingConnection{releasingBody: body, Writer: writer}
	} else {
		response.Body = body
	}
	return response, nil
}

// A releasingBody is a response body that calls release when it ends or is closed, so
// release may be called more than once.
type releasingBody struct {
	io.ReadCloser
	release func()
}

// A releasingConnection is the body of a 101 response, which must stay writable.
type releasingConnection struct {
	*releasingBody
	io.Writer
}

func (b *releasingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b *releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

package gate

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxReadAheadBytes      = 64 << 10 // for one body
	maxTotalReadAheadBytes = 32 << 20 // for all bodies in the process
	initialBufferBytes     = 512
	bufferGrowthFactor     = 4
)

// The names of net/http's unexported types for an HTTP/1 request body.
const (
	serverBodyTypeName         = "*http.body"
	expectContinueBodyTypeName = "*http.expectContinueReader"
)

// totalReadAheadBytes is how much of maxTotalReadAheadBytes is reserved.
var totalReadAheadBytes atomic.Int64

// A readAheadBody replaces the body of a delayed HTTP/1 request. The server detects a
// disconnect only after the body has been read to its end, so a goroutine reads the body
// into a buffer during the wait. The handler reads that buffer first, and then whatever
// remains in the source.
type readAheadBody struct {
	source        io.ReadCloser
	contentLength int64 // -1 if unknown
	// The source writes to sourceTrailer at EOF, possibly while the handler is running.
	// The handler therefore has a copy, handlerTrailer, which Read updates at EOF.
	sourceTrailer  http.Header
	handlerTrailer http.Header

	mu            sync.Mutex // guards the fields below
	fillDone      sync.Cond  // signaled when isFilling becomes false
	buffer        []byte     // read from the source, but not yet by the handler
	bytesRead     int64      // from the source, in total
	sourceErr     error
	isFilling     bool // true while the goroutine runs
	isStopped     bool
	reservedBytes int64          // this body's part of totalReadAheadBytes
	conn          deadlineSetter // non-nil while the deadline from setReadDeadline is active
}

// startReadAhead replaces r.Body and starts the goroutine that reads it.
func startReadAhead(r *http.Request) *readAheadBody {
	b := &readAheadBody{source: r.Body, contentLength: r.ContentLength, sourceTrailer: r.Trailer, handlerTrailer: r.Trailer.Clone()}
	b.fillDone.L = &b.mu
	r.Body = b
	r.Trailer = b.handlerTrailer
	maxBufferBytes := maxReadAheadBytes + 1 // the extra byte allows the read that returns EOF
	switch {
	case b.contentLength > maxReadAheadBytes && r.Header.Get("Expect") != "":
		return b // a read would send "100 Continue" and start an upload that cannot be buffered
	case b.contentLength > maxReadAheadBytes:
		maxBufferBytes = 1 // enough to detect that other middleware has consumed the body
	case b.contentLength > 0:
		maxBufferBytes = int(b.contentLength) + 1
	}
	b.isFilling = true
	go b.fillBuffer(maxBufferBytes)
	return b
}

// fillBuffer reads the source until it returns an error, the buffer cannot grow, or
// b.isStopped is set.
func (b *readAheadBody) fillBuffer(maxBufferBytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.sourceErr == nil && !b.isStopped && b.ensureFreeSpace(maxBufferBytes) {
		freeSpace := b.buffer[len(b.buffer):cap(b.buffer)]
		b.mu.Unlock()
		n, err := b.source.Read(freeSpace)
		b.mu.Lock()
		b.buffer = b.buffer[:len(b.buffer)+n]
		b.recordRead(n, err)
	}
	b.isFilling = false
	b.fillDone.Broadcast()
}

// ensureFreeSpace grows a full buffer, and reports whether the buffer has free space.
// It grows with the bytes received instead of with Content-Length, so a client cannot
// exhaust maxTotalReadAheadBytes merely by declaring large bodies. b.mu must be held.
func (b *readAheadBody) ensureFreeSpace(maxBufferBytes int) bool {
	if len(b.buffer) < cap(b.buffer) {
		return true
	}
	newCapacity := min(max(bufferGrowthFactor*len(b.buffer), initialBufferBytes), maxBufferBytes)
	addedBytes := int64(newCapacity - len(b.buffer))
	if totalReadAheadBytes.Add(addedBytes) > maxTotalReadAheadBytes || addedBytes == 0 {
		totalReadAheadBytes.Add(-addedBytes)
		return false
	}
	b.reservedBytes += addedBytes
	b.buffer = append(make([]byte, 0, newCapacity), b.buffer...)
	return true
}

// recordRead records the result of a read from the source, and clears the read deadline
// at the end of the body. b.mu must be held.
func (b *readAheadBody) recordRead(n int, err error) {
	b.bytesRead += int64(n)
	b.sourceErr = err
	if b.conn != nil && b.isFullyRead() {
		_ = b.conn.SetReadDeadline(time.Time{})
		b.conn = nil
	}
}

// isFullyRead reports whether the source has no more bytes. b.mu must be held.
func (b *readAheadBody) isFullyRead() bool {
	return errors.Is(b.sourceErr, io.EOF) || b.bytesRead == b.contentLength
}

// setReadDeadline sets the deadline for the unread part of the body, if there is one.
// After the end of the body the server reads only to detect a disconnect, so a deadline
// that expired then would cancel the context of a slow handler.
func (b *readAheadBody) setReadDeadline(conn deadlineSetter, deadline time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sourceErr == nil && !b.isFullyRead() {
		b.conn = conn
		_ = conn.SetReadDeadline(deadline)
	}
}

// stop makes the goroutine exit after its current read. If other middleware has wrapped
// the body, stop waits for that read, because the wrapper may be unsafe to run
// concurrently with the handler: http.MaxBytesReader writes to the response's headers.
func (b *readAheadBody) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isStopped = true
	for b.isFilling && !isServerBody(b.source) {
		b.fillDone.Wait()
	}
}

// isServerBody reports whether body comes directly from net/http's HTTP/1 server,
// ignoring any readAheadBody that an outer instance has added.
func isServerBody(body io.ReadCloser) bool {
	if outer, ok := body.(*readAheadBody); ok {
		return isServerBody(outer.source)
	}
	typeName := reflect.TypeOf(body).String()
	return typeName == serverBodyTypeName || typeName == expectContinueBodyTypeName
}

// release subtracts the buffer from totalReadAheadBytes after the handler has returned.
func (b *readAheadBody) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	totalReadAheadBytes.Add(-b.reservedBytes)
	b.reservedBytes = 0
	b.isStopped = true
	b.conn = nil
}

func (b *readAheadBody) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.isFilling && len(b.buffer) == 0 {
		b.fillDone.Wait()
	}
	switch {
	case len(b.buffer) > 0:
		n = copy(p, b.buffer)
		b.buffer = b.buffer[n:]
	case b.sourceErr == nil:
		b.mu.Unlock()
		n, err = b.source.Read(p)
		b.mu.Lock()
		b.recordRead(n, err)
	}
	if len(b.buffer) > 0 || b.sourceErr == nil {
		return n, nil
	}
	err = b.sourceErr
	if err == io.EOF {
		maps.Copy(b.handlerTrailer, b.sourceTrailer)
	} else {
		b.sourceErr = nil // the error may be temporary, so the next call reads the source again
	}
	return n, err
}

func (b *readAheadBody) Close() error { return b.source.Close() }

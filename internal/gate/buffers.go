package gate

import (
	"sync"

	"github.com/ratelimit/ratelimit/internal/response"
)

// requestBuffers is memory that consecutive requests reuse. A request has exclusive
// use of it until Gate.Serve returns.
type requestBuffers struct {
	formatter  response.Formatter // its arena also stores the request's keys
	freeRecord *chargeRecord      // nil before the first use and while a request has it
}

var bufferPool = sync.Pool{New: func() any { return new(requestBuffers) }}

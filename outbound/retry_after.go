package outbound

import (
	"context"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/timeoutmark"
)

const (
	defaultMaxRetryAfter = 10 * time.Minute
	// The range of durations that [core.Limiter.Block] accepts.
	minBlockDuration = time.Millisecond
	maxBlockDuration = 366 * 24 * time.Hour
)

// applyRetryAfter blocks key on all instances if response is a 429 or 503 with a
// Retry-After header. The block lasts for that duration, up to Config.MaxRetryAfter.
func (t *Transport) applyRetryAfter(ctx context.Context, key string, response *http.Response) {
	if response.StatusCode != http.StatusTooManyRequests && response.StatusCode != http.StatusServiceUnavailable {
		return
	}
	blockDuration := min(parseRetryAfter(response.Header), t.config.MaxRetryAfter)
	if blockDuration < minBlockDuration {
		return
	}
	// The block must be stored even if the request is canceled. With the mark, the loop
	// waits for at most one Redis timeout.
	ctx = context.WithValue(context.WithoutCancel(ctx), timeoutmark.Key{}, new(timeoutmark.Mark))
	for _, rule := range t.config.Rules {
		_ = t.limiter.Block(ctx, rule, key, blockDuration) // the store logs outages
	}
}

// secondsPattern accepts a fraction, which some APIs send although the standard
// specifies an integer.
var secondsPattern = regexp.MustCompile(`^\d+(\.\d+)?$`)

// parseRetryAfter returns the delay in the Retry-After header, which is a number of
// seconds or a date. It returns 0 if the header is missing or invalid, and a negative
// delay for a date in the past.
func parseRetryAfter(header http.Header) time.Duration {
	text := strings.TrimSpace(header.Get("Retry-After"))
	if secondsPattern.MatchString(text) {
		seconds, _ := strconv.ParseFloat(text, 64) // +Inf on overflow
		return time.Duration(min(seconds, maxBlockDuration.Seconds()) * float64(time.Second))
	}
	retryAt, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	// Compare with the server's Date header, because the server's clock may differ from
	// the local clock.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return retryAt.Sub(now)
}

package rulefile

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// Watch polls the file's content. Unlike file system events or modification times, that
// detects every way of replacing a file, on every file system.
const (
	pollInterval = 250 * time.Millisecond
	// stablePollCount is the number of further polls that must find a changed file's content unchanged
	// before it is applied, in case the file is still being written.
	stablePollCount = 4
)

// Watch applies the rules in the file at path to lim, and then polls the file in the
// background until ctx ends. If the first load fails, Watch returns the error and does
// not poll.
//
// A change is applied atomically after the content has been stable for one second, and
// counts are preserved. If the file is invalid or missing, or omits a rule that a route
// uses, the previous rules stay active, and the error is reported once to the limiter's
// logger and observers.
func Watch(ctx context.Context, lim *core.Limiter, path string) error {
	initial := readSnapshot(path)
	if err := initial.applyRules(lim, path); err != nil {
		return err
	}
	go pollFile(ctx, lim, path, initial)
	return nil
}

// pollFile applies each stable change of the file until ctx ends. processed is the last
// snapshot that was applied or rejected.
func pollFile(ctx context.Context, lim *core.Limiter, path string, processed snapshot) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	latest := processed
	unchangedCount := 0
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if current := readSnapshot(path); !current.equal(latest) {
			latest = current
			unchangedCount = 0
			continue
		}
		unchangedCount++
		if unchangedCount < stablePollCount || latest.equal(processed) {
			continue
		}
		processed = latest
		if err := latest.applyRules(lim, path); err != nil {
			lim.Logger().ErrorContext(ctx, "ratelimit: the rules file was rejected, and the previous rules are still active", "file", path, "error", err)
		} else {
			lim.Logger().InfoContext(ctx, "ratelimit: applied the rules file", "file", path)
		}
	}
}

// A snapshot is the result of reading the file once.
type snapshot struct {
	data []byte
	err  error
}

func readSnapshot(path string) snapshot {
	data, err := readFile(path)
	return snapshot{data: data, err: err}
}

func (s snapshot) equal(other snapshot) bool {
	return bytes.Equal(s.data, other.data) && fmt.Sprint(s.err) == fmt.Sprint(other.err)
}

// applyRules replaces the rules of lim with those in s. Read and parse errors also go
// through LoadRules, which notifies the limiter's observers.
func (s snapshot) applyRules(lim *core.Limiter, path string) error {
	if s.err != nil {
		return lim.LoadRules(func() ([]core.Rule, error) { return nil, s.err })
	}
	p := parseFile(path, s.data)
	err := lim.LoadRules(func() ([]core.Rule, error) { return p.rules, p.joinErrors() })
	if len(p.errs) == 0 {
		p.addCoreErrors(err) // only lim can detect that a rule that a route uses is missing
	}
	return p.joinErrors()
}

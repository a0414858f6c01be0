package admin

import (
	"fmt"
	"net/http"
)

// applyAction resets or blocks the query's key and logs the change. It does nothing
// for a lookup.
func (h *handler) applyAction(r *http.Request, q query) error {
	ctx := r.Context()
	logger := h.limiter.Logger().With("action", q.action, "rule", q.ruleName, "key", formatKey(q.key), "peer", r.RemoteAddr)
	var err error
	switch q.action {
	case actionReset:
		err = h.limiter.Reset(ctx, q.ruleName, q.key)
	case actionBlock:
		logger = logger.With("duration", q.blockDuration)
		err = h.limiter.Block(ctx, q.ruleName, q.key, q.blockDuration)
	default:
		return nil
	}
	switch {
	case err == nil:
		logger.InfoContext(ctx, "ratelimit: a key was changed from the admin page")
		return nil
	case getStatusCode(err) == http.StatusBadRequest:
		return err // invalid input changed nothing, so there is nothing to log
	}
	logger.WarnContext(ctx, "ratelimit: the store did not confirm a change from the admin page; the change may still be applied", "error", err)
	return fmt.Errorf("the %s was not confirmed: %w", q.action, err)
}

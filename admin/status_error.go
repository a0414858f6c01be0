package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
)

// A statusError is an error that specifies the HTTP status code of the response.
type statusError struct {
	status  int
	message string
}

func (e *statusError) Error() string { return e.message }

func newStatusError(status int, format string, args ...any) error {
	return &statusError{status: status, message: fmt.Sprintf(format, args...)}
}

func newBadRequestError(format string, args ...any) error {
	return newStatusError(http.StatusBadRequest, format, args...)
}

// getStatusCode returns the HTTP status code for err, which may be nil.
func getStatusCode(err error) int {
	if statusErr, ok := errors.AsType[*statusError](err); ok {
		return statusErr.status
	}
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, core.ErrUnknownRule), errors.Is(err, core.ErrInvalidRequest):
		return http.StatusBadRequest
	case errors.Is(err, core.ErrUnavailable), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

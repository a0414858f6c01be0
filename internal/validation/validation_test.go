package validation

import (
	"errors"
	"io"
	"testing"
)

func TestErrors_JoinsOnlyFailedChecks(t *testing.T) {
	var errs Errors
	errs.Add(nil)
	errs.AddIf(false, "valid")
	if err := errs.Err(); err != nil {
		t.Fatalf("Err() = %v, expected nil", err)
	}

	errs.AddIf(true, "count %d is negative", -1)
	errs.Add(io.EOF)
	err := errs.Err()
	if expected := "count -1 is negative\nEOF"; !errors.Is(err, io.EOF) || err.Error() != expected {
		t.Errorf("Err() = %q, expected %q", err, expected)
	}
}

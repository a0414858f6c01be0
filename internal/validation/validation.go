// Package validation collects configuration errors, so that all of them can be
// reported together.
package validation

import (
	"errors"
	"fmt"
)

// Errors is a list of validation errors. The zero value is empty.
type Errors []error

// Add appends err unless it is nil.
func (e *Errors) Add(err error) {
	if err != nil {
		*e = append(*e, err)
	}
}

// AddIf appends an error, formatted as by [fmt.Errorf], if isInvalid is true. The
// arguments may be moved to the heap in either case, so code that runs for each request
// should pass none.
func (e *Errors) AddIf(isInvalid bool, format string, args ...any) {
	if isInvalid {
		e.addFormatted(format, args)
	}
}

// addFormatted is separate so that AddIf can be inlined.
func (e *Errors) addFormatted(format string, args []any) { e.Add(fmt.Errorf(format, args...)) }

// Err returns the errors joined by [errors.Join], or nil if there are none.
func (e Errors) Err() error { return errors.Join(e...) }

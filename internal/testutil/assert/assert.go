// Package assert has the general assertions that the test suites share.
package assert

import (
	"errors"
	"testing"
	"time"
)

// Equal fails the test if actual differs from expected. label names the value in the message.
func Equal[T comparable](t testing.TB, label string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: actual %+v, expected %+v", label, actual, expected)
	}
}

// Between fails the test unless minimum <= actual <= maximum.
func Between[T int | int64 | time.Duration](t testing.TB, label string, actual, minimum, maximum T) {
	t.Helper()
	if actual < minimum || actual > maximum {
		t.Errorf("%s: actual %v, expected %v to %v", label, actual, minimum, maximum)
	}
}

// ErrorIs fails the test unless errors.Is(actual, expected). It does not stop the test, so
// any goroutine may call it, with a nil expected to assert success.
func ErrorIs(t testing.TB, actual, expected error) {
	t.Helper()
	if !errors.Is(actual, expected) {
		t.Errorf("error: actual %v, expected %v", actual, expected)
	}
}

// NoError fails and stops the test if err is not nil.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

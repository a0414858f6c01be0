//go:build !unix

package redistest

import "errors"

// CanFreeze reports whether Freeze works on this system.
const CanFreeze = false

// Freeze needs Unix signals.
func (s *Server) Freeze() error { return errors.ErrUnsupported }

// Resume needs Unix signals.
func (s *Server) Resume() error { return errors.ErrUnsupported }

//go:build unix

package redistest

import "syscall"

// CanFreeze reports whether Freeze works on this system.
const CanFreeze = true

// Freeze stops the process. Its sockets stay open and accept data, as those of
// a stalled server do.
func (s *Server) Freeze() error { return s.process.Process.Signal(syscall.SIGSTOP) }

// Resume continues a frozen server, which then runs the commands that it received meanwhile.
func (s *Server) Resume() error { return s.process.Process.Signal(syscall.SIGCONT) }

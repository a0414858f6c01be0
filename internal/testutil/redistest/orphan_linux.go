package redistest

import "syscall"

// killOnParentExit keeps a test that panics or times out from leaving servers behind.
func killOnParentExit() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

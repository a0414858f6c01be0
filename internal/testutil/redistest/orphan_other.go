//go:build !linux

package redistest

import "syscall"

func killOnParentExit() *syscall.SysProcAttr { return nil }

//go:build !linux

package redistest

import "os/exec"

// DieWithParent does nothing: only Linux has a way.
func DieWithParent(*exec.Cmd) {}

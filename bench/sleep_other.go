//go:build !linux

package main

import "time"

// exactSleeper is only as exact as time.Sleep here. The Distance scenario shows the result.
func exactSleeper() (sleep func(time.Duration), release func()) { return time.Sleep, func() {} }

package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// exactSleeper waits on a timer of the kernel's, since in an idle process time.Sleep
// rounds up to a millisecond.
func exactSleeper() (sleep func(time.Duration), release func()) {
	fd := got(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC))
	timer, expirations := os.NewFile(uintptr(fd), "timer"), make([]byte, 8)
	return func(d time.Duration) {
		if d > 0 {
			must(unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil))
			got(timer.Read(expirations))
		}
	}, func() { must(timer.Close()) }
}

package pipe

import (
	"context"
	"runtime"
	"slices"
	"time"
)

// A sender is a goroutine that talks to Redis for a lane. Its watchdog enforces the
// time budget, which go-redis does not do unless the application has configured it to.
// One that is stuck is dismissed and replaced; it finds that out when go-redis returns.
type sender struct {
	ctx      context.Context // ends when it is dismissed
	cancel   context.CancelFunc
	wake     chan struct{} // sent to under the lane's mu, and closed when it is dismissed
	watchdog *time.Timer
	onClose  func() bool // unregisters from the Pipe's context

	// Guarded by the lane's mu.
	dismissed  bool
	inFlight   []*Op     // empty while idle
	began      time.Time // the exchange in flight
	deadline   time.Time // of the exchange in flight, or else of being idle
	alarm      time.Time // when the watchdog is set for; not after deadline
	inquiry    inquiry   // into the exchange in flight
	extensions int       // extensions given to the exchange in flight
}

// The watchdog looks this often, so that an inquiry is answered before the deadline.
const watchesPerTimeout = 4

func (l *lane) startSenderLocked() {
	p := l.node.pipe
	s := &sender{wake: make(chan struct{}, 1), alarm: time.Now().Add(p.timeout / watchesPerTimeout)}
	s.wake <- struct{}{}
	s.deadline = time.Now().Add(p.timeout)
	s.ctx, s.cancel = context.WithCancel(p.ctx)
	s.watchdog = time.AfterFunc(p.timeout/watchesPerTimeout, func() { l.watch(s) })
	s.onClose = context.AfterFunc(p.ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.dismissLocked(s, ErrClosed)
	})
	l.senders = append(l.senders, s)
	started := p.Go(func() { l.run(s) })
	if !started {
		l.dismissLocked(s, ErrClosed)
	}
}

func (l *lane) run(s *sender) {
	const crowdMemory = 8
	alone := crowdMemory // exchanges in a row that served only one caller
	x := exchange{node: l.node, places: map[group]int{}}
	for range s.wake {
		if alone < crowdMemory {
			// Callers that are ready to run go first. Or else a busy process spends its CPU
			// on exchanges of one or two keys, while most of its callers have yet to queue.
			runtime.Gosched()
		}
		ops := l.begin(s)
		if len(ops) > 0 {
			alone++
			if ops[0].call != ops[len(ops)-1].call {
				alone = 0
			}
			mine := l.end(s, x.run(s.ctx, ops))
			for i := 0; mine && i < len(ops); i++ {
				l.settle(x.ops[i], x.results[i])
			}
			x.reset()
		}
	}
}

// watch is the watchdog. It is not reset for each exchange: when it goes off
// early it sets itself again.
func (l *lane) watch(s *sender) {
	const maxExtensions, noticeableLag = 4, 2 * time.Millisecond
	runtime.Gosched() // a reply may be waiting for its turn on a CPU

	l.mu.Lock()
	defer l.mu.Unlock()
	if s.dismissed {
		return
	}
	now, step := time.Now(), l.node.pipe.timeout/watchesPerTimeout
	lag, idle := now.Sub(s.alarm), len(s.inFlight) == 0
	switch {
	case now.Before(s.deadline):
		if !idle && now.Sub(s.began) >= step {
			l.inquireLocked(s)
		}
	case idle && len(l.queue) == 0:
		l.dismissLocked(s, nil)
		return
	case idle: // it is about to wake
		s.deadline = now.Add(l.node.pipe.timeout)
	case lag > noticeableLag && s.extensions < maxExtensions:
		// This process was frozen or is short of CPU, so the silence may be its own.
		s.extensions++
		s.deadline = now.Add(min(4*lag, l.node.pipe.timeout))
	default:
		l.node.failed(ErrTimeout, s.inFlight[0].Key)
		l.dismissLocked(s, ErrTimeout)
		return
	}
	step = min(step, s.deadline.Sub(now))
	s.alarm = now.Add(step)
	s.watchdog.Reset(step)
}

// dismissLocked ends s's service, and fails its exchange and the queue.
func (l *lane) dismissLocked(s *sender, err error) {
	if s.dismissed {
		return
	}
	s.cancel()
	close(s.wake)
	s.watchdog.Stop()
	s.onClose()
	fail(s.inFlight, err)
	fail(l.queue, err)
	s.dismissed, l.queue = true, nil
	l.senders = slices.DeleteFunc(l.senders, func(other *sender) bool { return other == s })
	if len(l.senders) == 0 {
		l.trip = 0
	}
}

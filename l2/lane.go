package l2

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// Each node has three lanes, so that large writes delay neither reads nor the
// small, urgent commands that keep leases and proofs alive.
type laneKind int

const (
	laneRead laneKind = iota
	laneWrite
	laneControl
	laneCount
)

// One exchange is kept small enough for a healthy node to answer in time.
const (
	maxExchangeOps   = 2048
	maxExchangeBytes = 4 << 20
)

// A lane merges operations with no timer: whatever queues while one exchange is
// in flight goes in the next. It also enforces the time budget, which go-redis
// does not do unless the application has configured it to.
type lane struct {
	node *node
	kind laneKind

	mu     sync.Mutex // another node's is taken before the root's
	queue  []*op
	sender *sender // nil only if queue is empty
}

// A sender is the goroutine that talks to Redis for a lane. One that is stuck is
// given up on and replaced; it finds that out when go-redis returns.
type sender struct {
	ctx      context.Context // ends when it is no longer the lane's sender
	cancel   context.CancelFunc
	wake     chan struct{}
	watchdog *time.Timer
	onClose  func() bool // unregisters from the Store's context

	// Guarded by the lane's mu.
	inFlight []*op     // empty while idle
	deadline time.Time // of the exchange in flight, or else of being idle
	alarm    time.Time // when the watchdog is set for; not after deadline
	graces   int       // extensions given to the exchange in flight
}

// push queues those of ops that are for the lane's node.
func (l *lane) push(ops []op) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range ops {
		if ops[i].node == l.node {
			l.queueLocked(&ops[i])
		}
	}
	l.wakeLocked()
}

// takeOver queues an op that another node's lane has passed on.
func (l *lane) takeOver(o *op) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queueLocked(o)
	l.wakeLocked()
}

func (l *lane) queueLocked(o *op) {
	if l.node.open.Load() && !o.probe {
		o.finish(result{err: ErrDown})
	} else {
		l.queue = append(l.queue, o)
	}
}

func (l *lane) wakeLocked() {
	switch {
	case len(l.queue) == 0:
	case l.sender == nil:
		l.startSenderLocked()
	case len(l.sender.inFlight) == 0:
		select {
		case l.sender.wake <- struct{}{}:
		default:
		}
	}
}

func (l *lane) startSenderLocked() {
	store := l.node.store
	s := &sender{wake: make(chan struct{}, 1), alarm: time.Now().Add(store.timeout)}
	s.deadline = s.alarm
	s.ctx, s.cancel = context.WithCancel(store.ctx)
	s.watchdog = time.AfterFunc(store.timeout, func() { l.watch(s) })
	s.onClose = context.AfterFunc(store.ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.dismissLocked(s, ErrClosed)
	})
	l.sender = s
	if !store.spawn(func() { l.run(s) }) {
		l.dismissLocked(s, ErrClosed)
	}
}

func (l *lane) run(s *sender) {
	var results []result
	for {
		ops, current := l.turn(s, results)
		clear(results)
		results = results[:0]
		switch {
		case !current:
			return
		case len(ops) > 0:
			results = l.node.exchange(s.ctx, ops, results)
		default:
			select {
			case <-s.wake:
			case <-s.ctx.Done():
				return
			}
		}
	}
}

// turn delivers the results of the exchange in flight, and begins the next one.
func (l *lane) turn(s *sender, results []result) (ops []*op, current bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sender != s {
		return nil, false
	}
	for i, o := range s.inFlight {
		if l.node.passesOn(o, results[i].err) {
			l.node.store.root.lanes[l.kind].takeOver(o)
		} else {
			o.finish(results[i])
		}
	}
	clear(s.inFlight)

	n, size := 0, 0
	for ; n < min(len(l.queue), maxExchangeOps) && size < maxExchangeBytes; n++ {
		size += l.queue[n].size()
	}
	if n == len(l.queue) {
		s.inFlight, l.queue = l.queue, s.inFlight[:0]
	} else {
		s.inFlight, l.queue = l.queue[:n:n], l.queue[n:]
	}
	if n > 0 {
		s.deadline, s.graces = time.Now().Add(l.node.store.timeout), 0
	}
	return s.inFlight, true
}

// watch is the watchdog. It is not reset for each exchange: when it goes off
// early it sets itself again.
func (l *lane) watch(s *sender) {
	const maxGraces, noticeableLag = 4, 2 * time.Millisecond
	runtime.Gosched() // a reply may be waiting for its turn on a CPU

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sender != s {
		return
	}
	now := time.Now()
	lag, idle := now.Sub(s.alarm), len(s.inFlight) == 0
	switch {
	case now.Before(s.deadline):
	case idle && len(l.queue) == 0:
		l.dismissLocked(s, nil)
		return
	case idle: // it is about to wake
		s.deadline = now.Add(l.node.store.timeout)
	case lag > noticeableLag && s.graces < maxGraces:
		// This process was frozen or is short of CPU, so the silence may be its own.
		s.graces++
		s.deadline = now.Add(min(4*lag, l.node.store.timeout))
	default:
		l.node.failed(ErrTimeout, s.inFlight[0].key)
		l.dismissLocked(s, ErrTimeout)
		return
	}
	s.alarm = s.deadline
	s.watchdog.Reset(s.alarm.Sub(now))
}

// dismissLocked ends s's service, and fails all that waits on it.
func (l *lane) dismissLocked(s *sender, err error) {
	if l.sender != s {
		return
	}
	s.cancel()
	s.watchdog.Stop()
	s.onClose()
	for _, ops := range [...][]*op{s.inFlight, l.queue} {
		for _, o := range ops {
			o.finish(result{err: err})
		}
	}
	l.sender, l.queue = nil, nil
}

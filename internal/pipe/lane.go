package pipe

import (
	"slices"
	"sync"
	"time"
)

// A Lane is one of a node's queues. They are apart so that large or paused writes delay
// neither reads nor small, urgent commands. Ops that are sent together to one node run in
// order unless one has to be sent again; there is no order between calls.
type Lane int

// The lanes.
const (
	ReadLane Lane = iota
	WriteLane
	ControlLane
	laneCount
)

// One exchange is kept small enough for a healthy node to answer in time.
const (
	MaxExchangeOps   = 2048
	maxExchangeBytes = 4 << 20
)

// A lane may have one exchange in flight for each senderSpacing of a round trip, up
// to maxSenders. With one alone, a busy lane would make each operation wait for up to
// two trips. On a short trip that is better than more and smaller exchanges.
const (
	senderSpacing = 100 * time.Microsecond
	maxSenders    = 8
)

// A lane merges operations with no timer: whatever queues while its senders are
// busy goes in the next exchange.
type lane struct {
	node *Node
	kind Lane

	mu      sync.Mutex // another node's is taken before the root's
	queue   []*Op
	senders []*sender // none only if queue is empty
	// trip is the quickest exchange since the lane last had no sender; zero if none.
	trip time.Duration
}

// push queues those of ops that are for the lane's node.
func (l *lane) push(ops []Op) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range ops {
		if ops[i].Node == l.node {
			l.queueLocked(&ops[i])
		}
	}
	l.wakeLocked()
}

// takeOver queues an op that another node's lane has passed on.
func (l *lane) takeOver(o *Op) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queueLocked(o)
	l.wakeLocked()
}

func (l *lane) queueLocked(o *Op) {
	if l.node.open.Load() && !o.probe {
		o.finish(Result{Err: ErrDown})
	} else {
		l.queue = append(l.queue, o)
	}
}

// wakeLocked calls on the first idle sender, so that the others fall out of use.
func (l *lane) wakeLocked() {
	if len(l.queue) == 0 {
		return
	}
	for _, s := range l.senders {
		if len(s.inFlight) == 0 {
			select {
			case s.wake <- struct{}{}:
			default:
			}
			return
		}
	}
	wanted := min(int(l.trip/senderSpacing), l.node.pipe.sendersPerLane)
	if len(l.senders) == 0 || len(l.senders) < wanted && l.node.failures.Load() == 0 {
		l.startSenderLocked()
	}
}

// deliver ends s's exchange.
func (l *lane) deliver(s *sender, results []Result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.dismissed {
		return
	}
	for i, o := range s.inFlight {
		if l.node.passesOn(o, results[i].Err) {
			l.node.pipe.root.lanes[l.kind].takeOver(o)
		} else {
			o.finish(results[i])
		}
	}
	if trip := time.Since(s.began); l.trip == 0 || trip < l.trip {
		l.trip = trip
	}
	clear(s.inFlight)
	s.inFlight = s.inFlight[:0]
	l.wakeLocked()
}

// begin takes s's next exchange from the queue.
func (l *lane) begin(s *sender) []*Op {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.dismissed || len(l.queue) == 0 {
		return nil
	}
	n, size := 0, 0
	for ; n < min(len(l.queue), MaxExchangeOps) && size < maxExchangeBytes; n++ {
		size += l.queue[n].size()
	}
	s.inFlight = append(s.inFlight, l.queue[:n]...)
	l.queue = slices.Delete(l.queue, 0, n)
	s.began = time.Now()
	s.deadline, s.extensions = s.began.Add(l.node.pipe.timeout), 0
	l.wakeLocked() // for what did not fit
	return s.inFlight
}

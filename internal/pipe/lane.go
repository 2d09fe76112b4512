package pipe

import (
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Lane is one of a node's queues. They are apart so that large or paused writes delay
// neither reads nor small, urgent commands. The ops of a call to one node run in order,
// except that a Get may run later, as may an op that has to be sent again. There is no
// order between calls.
type Lane int

// The lanes.
const (
	ReadLane Lane = iota
	WriteLane
	ControlLane
	bulkLane // takes the large calls of the first two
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

// With one exchange in flight, a crowd of callers and Redis take turns to be idle. So a
// queue of crowdOps gets a second sender, and a lone exchange leaves it what is over twice that.
const crowdOps = 64

// A lane merges operations with no timer: whatever queues while its senders are
// busy goes in the next exchange.
type lane struct {
	node *Node
	kind Lane

	mu      sync.Mutex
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

// takeOver queues an op that another lane has passed on.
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
	most := l.node.pipe.sendersPerLane
	wanted := max(int(l.trip/senderSpacing), 1)
	if len(l.queue) >= crowdOps {
		wanted = max(wanted, 2)
	}
	for _, s := range l.senders {
		switch {
		case len(s.inFlight) == 0:
			select {
			case s.wake <- struct{}{}:
			default:
			}
			return
		case s.inquiry >= someLarge && l.kind != bulkLane: // it will be a while, and does not count
		case wanted == 1:
			return
		default:
			wanted--
		}
	}
	if len(l.senders) == 0 || len(l.senders) < most && l.node.failures.Load() == 0 {
		l.startSenderLocked()
	}
}

// end ends s's exchange. It reports whether the ops are still s's to settle. An exchange that
// got no reply takes the queue with it, which has waited as long, and would wait as long again.
func (l *lane) end(s *sender, silence error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.dismissed {
		return false
	}
	if silence != nil {
		fail(l.queue, silence)
		l.queue = nil
	}
	if trip := time.Since(s.began); l.trip == 0 || trip < l.trip {
		l.trip = trip
	}
	clear(s.inFlight)
	s.inFlight = s.inFlight[:0]
	l.wakeLocked()
	return true
}

// settle finishes an op, or passes it on to another lane. It holds no lock, for which the
// callers that it wakes would contend.
func (l *lane) settle(o *Op, r Result) {
	n, moved := l.node, false
	if r.Err != nil && o.Key != "" && n != n.pipe.root {
		_, moved = redis.IsMovedError(r.Err)
	}
	switch {
	case moved:
		// The key's new node may be down, and must not hold up this one's lane: go-redis
		// sends the keys of a failed shard to any node.
		o.transfer = whole
		n.pipe.root.lanes[l.kind].takeOver(o)
	case o.transfer == headFirst && len(r.Text) == headBytes:
		o.transfer = tooLong
		n.lanes[bulkLane].takeOver(o)
	default:
		o.finish(r)
	}
}

// begin takes s's next exchange from the queue.
func (l *lane) begin(s *sender) []*Op {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.dismissed || len(l.queue) == 0 {
		return nil
	}
	p, mixed, enough := l.node.pipe, l.node.mixed(), MaxExchangeOps
	if p.sendersPerLane > 1 && !slices.ContainsFunc(l.senders, func(s *sender) bool { return len(s.inFlight) > 0 }) {
		enough = 2 * crowdOps
	}
	n, size, written := 0, 0, 0
	for ; n < min(len(l.queue), MaxExchangeOps) && size < maxExchangeBytes; n++ {
		o := l.queue[n]
		if n >= enough && o.call != l.queue[n-1].call {
			break
		}
		if (mixed || o.Expect >= largeBytes) && p.readsHeads(l.kind, o) && !l.node.redirects() {
			o.transfer = headFirst
		}
		size += o.size()
		if o.Kind != Get && l.kind == bulkLane {
			written += o.size()
		}
	}
	s.inFlight = append(s.inFlight, l.queue[:n]...)
	l.queue = slices.Delete(l.queue, 0, n)
	s.began = time.Now()
	s.deadline, s.extensions, s.inquiry = s.began.Add(p.timeout+time.Duration(written)*byteTime), 0, notAsked
	l.wakeLocked() // for what did not fit
	return s.inFlight
}

package pipe

import (
	"slices"
	"time"
)

// UnknownSize is the Expect of a Get whose value could be of any size.
const UnknownSize = -1

const (
	// largeBytes take 2 ms on a link of 1 Gbit/s. A call of this size goes in the bulk lane.
	largeBytes = 256 << 10
	// headBytes is how much of a value that may be large is read in the read lane.
	headBytes = 16 << 10
	// byteTime is allowed for each byte of a large write: 80 Mbit/s.
	byteTime = 100 * time.Nanosecond
	// largeReadTime is the most that is allowed for each large value in a reply.
	largeReadTime = time.Second
	// mixedTime is how long one unexpectedly large value makes every read of its node suspect.
	mixedTime = 5 * time.Minute
)

// A transfer is how a Get fetches its value, so that a large one delays no small one.
type transfer uint8

const (
	whole     transfer = iota
	headFirst          // it may be large, so only its head is read
	tooLong            // there was more than the head: it is read again in the bulk lane
)

// laneFor returns the lane that suits the size of a call.
func (p *Pipe) laneFor(lane Lane, ops []Op) Lane {
	size := 0
	for i := range ops {
		switch o := &ops[i]; {
		case o.Expect == UnknownSize:
			size += largeBytes
		case o.Expect < largeBytes || !p.readsHeads(lane, o):
			size += o.size()
		}
	}
	if size >= largeBytes && lane != ControlLane {
		return bulkLane
	}
	return lane
}

// readsHeads is false for replicaReads, since a replica would serve a GETRANGE.
func (p *Pipe) readsHeads(lane Lane, o *Op) bool {
	return lane == ReadLane && o.Kind == Get && !p.replicaReads
}

// mixed reports whether the node has lately held a large value where a small one was expected.
func (n *Node) mixed() bool {
	until := time.Duration(n.mixedUntil.Load())
	return until != 0 && n.age() < until
}

// noteLarge records that a value which was expected to be of some size is large.
func (n *Node) noteLarge(expect int) {
	if expect != UnknownSize && expect < largeBytes {
		n.mixedUntil.Store(int64(n.age() + mixedTime))
	}
}

// An inquiry is how far the watchdog has got in asking why an exchange is slow. go-redis
// does not show a reply arriving, so a healthy transfer of large values looks like silence.
type inquiry uint8

const (
	notAsked   inquiry = iota
	asking             // for the first time
	noneLarge          // or the node did not say
	someLarge          // the deadline has been put off
	askingMore         // whether the node is still there
)

// inquireLocked asks the node, on the control lane, which keys of s's exchange hold large
// values. For as long as it answers that some do, the exchange's deadline is put off.
func (l *lane) inquireLocked(s *sender) {
	n, began := l.node, s.began
	switch {
	case s.inquiry == someLarge:
		s.inquiry = askingMore
	case s.inquiry == notAsked && l.kind != ControlLane && n.age() >= time.Duration(n.nextInquiry.Load()):
		s.inquiry = asking
	default:
		return
	}
	var questions []Op
	var expects []int
	for _, o := range s.inFlight {
		if o.Kind == Get && o.transfer != headFirst || o.Kind == Eval {
			questions = append(questions, Op{Kind: Command, Node: n, Key: o.Key, Args: []any{"getrange", o.Key, largeBytes - 1, largeBytes - 1}})
			expects = append(expects, o.Expect)
		}
	}
	n.pipe.Go(func() {
		if err := n.pipe.Do(n.pipe.ctx, ControlLane, questions); err != nil {
			return
		}
		large := 0
		for i := range questions {
			if questions[i].Text != "" {
				large++
				n.noteLarge(expects[i])
			}
		}
		if large == 0 && len(questions) > 0 { // the node is just slow, and needs no more load
			n.nextInquiry.Store(int64(n.age() + time.Second))
		}
		l.conclude(s, began, large)
	})
}

// conclude applies an inquiry's answer, if the exchange that it was about goes on.
func (l *lane) conclude(s *sender, began time.Time, large int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.dismissed || len(s.inFlight) == 0 || !s.began.Equal(began) {
		return
	}
	s.inquiry = noneLarge
	if time.Since(began) < time.Duration(large)*largeReadTime {
		s.inquiry = someLarge
		s.deadline = slices.MaxFunc([]time.Time{s.deadline, time.Now().Add(l.node.pipe.timeout)}, time.Time.Compare)
		l.wakeLocked() // the queue need not wait for it
	}
}

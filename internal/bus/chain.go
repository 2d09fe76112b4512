package bus

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A chain puts announcements in order, wherever they come from: the subscription, the
// log, or the reply to a publish. It decides what is a rollback and what a hole, and does
// no I/O.
type chain struct {
	changes *Changes
	handler Handler
	logger  *slog.Logger
	origin  string

	received, holes atomic.Uint64
	joined          atomic.Bool // the log has been read to its end once

	mu sync.Mutex // taken before any lock of changes
	// early holds what was heard ahead of its turn, by the position before it. L1
	// reflects it already.
	early     map[position]earlyRecord
	earlyCost int
	// lost holds what is to be announced again, by the ID under which it will be.
	lost     map[uint64]*record
	progress chan struct{} // closed when the trail next grows; nil if nobody waits
}

type earlyRecord struct {
	*record
	heard time.Duration
}

// restoredID is the same in every Client, so that a lost message is announced again
// only once. It differs from the first ID, or a position could name two moments.
func restoredID(id uint64) uint64 { return id + 0x9E3779B97F4A7C15 }

func (c *chain) applied() position     { return c.changes.Mark().Applied }
func (c *chain) knows(p position) bool { return c.changes.stepOf(p) > 0 }

// progressed returns a channel that is closed when the trail next grows.
func (c *chain) progressed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.progress == nil {
		c.progress = make(chan struct{})
	}
	return c.progress
}

// take applies an announcement that was just made, and reports whether its turn has come.
func (c *chain) take(a announcement) (inTurn bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.takeLocked(a, c.changes.trust.Now(), true)
	return c.knows(a.next)
}

func (c *chain) takeLocked(a announcement, at time.Duration, counted bool) {
	if c.knows(a.next) {
		return
	}
	if rival, ok := c.early[a.previous]; !ok || rival.position != a.next {
		if ok {
			c.setAsideLocked(a.previous, true)
		}
		c.hearLocked(a, at, counted)
	}
	c.followLocked()
	for previous := range c.early {
		if c.earlyCost <= passEarlyCost {
			break
		}
		c.setAsideLocked(previous, true) // the head cannot be read, and memory is bounded
	}
}

func (c *chain) hearLocked(a announcement, at time.Duration, counted bool) {
	r := &record{position: a.next, payload: a.payload, names: namesOf(a.targets), at: at}
	r.cost = cost(len(a.payload), len(r.names))
	if original, restored := c.lost[a.next.ID]; restored {
		delete(c.lost, a.next.ID)
		at = original.at
	}
	if a.origin == c.origin {
		c.changes.hearOwn(r)
	} else {
		c.changes.hear(r, at, func() {
			for _, m := range messages(a.targets) {
				c.handler.Invalidate(m)
			}
		})
		if counted {
			c.received.Add(uint64(len(a.targets)))
		}
	}
	c.early[a.previous], c.earlyCost = earlyRecord{r, c.changes.trust.Now()}, c.earlyCost+r.cost
}

// followLocked advances over the early messages whose turn has come.
func (c *chain) followLocked() {
	for advanced := c.applied() != (position{}); advanced; {
		advanced = c.advanceLocked(c.applied())
	}
}

// advanceLocked advances over the early message after a position, if there is one.
func (c *chain) advanceLocked(previous position) bool {
	r, ok := c.early[previous]
	if !ok {
		return false
	}
	delete(c.early, previous)
	c.earlyCost -= r.cost
	c.changes.advance(r.record)
	if c.progress != nil {
		close(c.progress)
		c.progress = nil
	}
	return true
}

func (c *chain) setAsideLocked(previous position, lost bool) {
	r := c.early[previous]
	delete(c.early, previous)
	c.earlyCost -= r.cost
	c.changes.setAside(r.record, lost)
	if lost {
		c.loseLocked(r.record)
	}
}

func (c *chain) loseLocked(records ...*record) {
	for _, r := range records {
		c.lost[restoredID(r.position.ID)] = r
	}
}

// A reading is one attempt to catch up with the head, over as many pages as it takes.
type reading struct {
	from     uint64        // the count at which the next page begins
	sent     time.Duration // when the last page was asked for
	step     uint64        // of the applied position at that time
	skipping bool          // what the log does not have is given up on
	diverged bool          // no position on the trail is in the chain any more
	orphan   bool          // the chain has restarted after an outage
	holed    bool

	stuckAt    position // after which the log lacks a message
	stuckSince time.Duration
}

// A pageResult is how the trail compares with the head that a page was read at.
type pageResult int

const (
	caughtUp pageResult = iota // L1 is proven as of when the page was asked for
	behind                     // there is another page
	missing                    // the log lacks the next message
	diverged                   // the chain has left the trail before the page begins
)

// absorb applies a page of the log.
func (c *chain) absorb(p page, r *reading) pageResult {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A Client that is joining waits only for what the log still expects.
	awaits := func(q position) bool {
		return !c.knows(q) && !r.skipping && (c.joined.Load() || p.noLog == nil && q.Count > p.whole)
	}
	for _, e := range p.entries {
		if c.knows(e.next) {
			continue
		}
		if awaits(e.previous) {
			return c.breakBefore(e.previous)
		}
		c.resumeLocked(e.previous, r)
		c.takeLocked(e.announcement, r.sent-e.age, c.joined.Load())
		if e.previous == (position{}) { // it began the chain
			c.advanceLocked(e.previous)
			c.followLocked()
		}
	}
	if p.next <= p.head.Count {
		return behind
	}
	if awaits(p.head) {
		return c.breakBefore(p.head)
	}
	if c.changes.stepOf(p.head) < max(r.step, 1) {
		c.resumeLocked(p.head, r)
	}
	// What was heard before the head was read, and is not before it, is not in the chain.
	for previous, e := range c.early {
		if e.heard < r.sent {
			inHole := r.holed && e.position.Count <= p.head.Count || e.position.Count <= p.passed
			c.setAsideLocked(previous, !inHole)
		}
	}
	return caughtUp
}

// breakBefore says why a position in the chain is not on the trail.
func (c *chain) breakBefore(p position) pageResult {
	if p.Count <= c.applied().Count {
		return diverged
	}
	return missing
}

// resumeLocked makes p the applied position, which may take a rollback or a hole.
func (c *chain) resumeLocked(p position, r *reading) {
	switch {
	case c.knows(p):
		if p != c.applied() {
			c.loseLocked(c.changes.rollBack(p)...)
		}
	case r.diverged && !r.holed:
		// An empty Redis has brought no old value back, and announcing the last minute again
		// would send its keys to the source at once.
		lost := c.changes.rollBack(position{})
		if !r.orphan {
			c.loseLocked(lost...)
		}
		fallthrough
	default:
		c.holeLocked(r)
		c.changes.takeUp(p)
	}
	c.followLocked()
}

func (c *chain) holeLocked(r *reading) {
	if r.orphan && !r.holed {
		c.changes.missed(c.changes.trust.orphan)
		c.logger.Warn("tiercache: Redis has come back empty, serving L1 while it is reloaded")
	} else {
		c.changes.missed(func() { c.handler.Invalidate(Message{All: true}) })
		if c.joined.Load() && !r.holed {
			// Holes come in storms when a grant is missing; Stats has the count.
			n := c.holes.Add(1)
			if n&(n-1) == 0 {
				c.logger.Warn("tiercache: invalidations were missed, emptied L1", "gaps", n)
			}
		}
	}
	r.holed = true
}

// toRestore returns the lost messages, after giving up on those that are older than an age.
func (c *chain) toRestore(age time.Duration) []*record {
	now := c.changes.trust.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.lost, func(_ uint64, r *record) bool { return now-r.at >= age })
	return slices.Collect(maps.Values(c.lost))
}

// restored notes that the log has a lost message.
func (c *chain) restored(r *record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.lost, restoredID(r.position.ID))
}

// hasEarly reports whether a message that was heard before a time still awaits its turn.
func (c *chain) hasEarly(before time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.early {
		if e.heard < before {
			return true
		}
	}
	return false
}

func (c *chain) hasLost() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.lost) > 0
}

// stillLost skips the first records that have been restored in the meantime.
func (c *chain) stillLost(records []*record) []*record {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(records) > 0 && c.lost[restoredID(records[0].position.ID)] == nil {
		records = records[1:]
	}
	return records
}

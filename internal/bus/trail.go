package bus

import (
	"maps"
	"slices"
	"time"
)

// A trail is the part of Changes that knows the chain: the positions that were applied,
// in this Client's order, which stays meaningful when Redis reuses a count.
type trail struct {
	applied position // on the trail, unless it is zero
	ahead   position // the newest that was heard ahead of its turn, or zero

	step  uint64              // the last that was given out
	steps map[position]uint64 // the records' positions, and the edge
	// offTrail has the positions that were still off the trail after a reading of the head that began later.
	offTrail map[position]bool

	records   []*record // oldest first
	passed    int       // how many of them the second pass has dealt with
	cost      int       // of records; at most Changes.maxCost
	forgotten uint64    // the highest step of a forgotten record
	edge      position  // of the last forgotten record, to which a rollback may return
	base      uint64    // the count from which the trail has every position up to applied
}

// A record is a remembered message. Only lost and passedAt change once it is kept, under Changes.mu.
type record struct {
	position position
	payload  string // empty for the position at the end of a hole
	names    []Name
	cost     int
	at       time.Duration // when it was announced
	step     uint64
	lost     bool // it is not, or no longer, a part of the chain
	passedAt time.Duration
}

// stepOf returns zero for a position that is off the trail, which is older than any on it.
func (c *Changes) stepOf(p position) uint64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.steps[p]
}

// extent returns the count at which the unbroken trail begins, and the step of its end.
func (c *Changes) extent() (base, step uint64) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.base, c.steps[c.applied]
}

// advance puts a message that was heard at the end of the trail.
func (c *Changes) advance(r *record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.steps == nil {
		c.steps = map[position]uint64{}
	}
	c.step++
	c.applied, c.steps[r.position] = r.position, c.step
	c.keepLocked(r, c.step)
}

// takeUp goes on from the position at the end of a hole, which is zero before a new chain.
func (c *Changes) takeUp(p position) {
	if p != (position{}) {
		c.advance(&record{position: p, cost: cost(0, 0), at: c.trust.Now() - span})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.base = p.Count
}

// setAside keeps a message that was heard, and whose turn will not come. A lost one
// outdates the whole trail, and any other lies in a hole before its end.
func (c *Changes) setAside(r *record, lost bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	step := c.steps[c.applied]
	r.lost = lost
	if lost {
		c.step++
		step = c.step
	}
	c.keepLocked(r, step)
}

func (c *Changes) keepLocked(r *record, step uint64) {
	r.step = step
	c.updateLocked(r.names, func(ch *change) {
		ch.step = max(ch.step, step)
		ch.unplaced--
	})
	c.records, c.cost = append(c.records, r), c.cost+r.cost
	c.forgetLocked(func(*record) bool { return false })
	if r.position == c.ahead {
		c.ahead = position{}
	}
	c.markLocked(c.Mark().sequence)
}

// rollBack returns to a position, which keeps its step: entries that were loaded there
// are older than what is now lost. If p is off the trail, every record is lost. It
// returns the records that still awaited their second pass.
func (c *Changes) rollBack(p position) (lost []*record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	step, onTrail := c.steps[p]
	for i, r := range c.records {
		if r.step > step && !r.lost {
			r.lost = true
			if i >= c.passed && r.payload != "" {
				lost = append(lost, r)
			}
		}
	}
	if onTrail {
		c.applied, c.base = p, min(c.base, p.Count)
		c.markLocked(c.Mark().sequence)
	}
	return lost
}

// noteOffTrail notes that a position is not ahead, if it is off the trail.
func (c *Changes) noteOffTrail(p position) {
	const most = 4096
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.offTrail == nil || len(c.offTrail) >= most {
		c.offTrail = map[position]bool{}
	}
	c.offTrail[p] = true
}

func (c *Changes) knownOffTrail(p position) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.offTrail[p]
}

// pick returns the oldest records that await their second pass, from the first that
// start accepts and for as long as more does. Both are called with the lock held.
func (c *Changes) pick(start, more func(*record) bool) (picked []record) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	waiting := c.records[c.passed:]
	if i := slices.IndexFunc(waiting, start); i >= 0 {
		for ; i < len(waiting) && more(waiting[i]); i++ {
			picked = append(picked, *waiting[i])
		}
	}
	return picked
}

// notePassed notes that the second pass has dealt with the records that done accepts, and
// with those before them that the log does not have.
func (c *Changes) notePassed(done func(*record) bool) {
	now := c.trust.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := c.passed; i < len(c.records); i++ {
		if r := c.records[i]; done(r) || r.payload == "" && i == c.passed {
			for ; c.passed <= i; c.passed++ {
				c.records[c.passed].passedAt = now
			}
		} else if !r.lost && r.payload != "" {
			return
		}
	}
}

// forget drops the records that are a minute old, and were passed so long ago that no
// read of L2 from before the pass is still to be judged.
func (c *Changes) forget(longestRead time.Duration) {
	now := c.trust.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forgetLocked(func(r *record) bool { return c.passed > 0 && now-r.passedAt > longestRead && now-r.at > span })
}

// forgetLocked drops the oldest records while they are done with or over the bound.
func (c *Changes) forgetLocked(done func(*record) bool) {
	for len(c.records) > 0 && (c.cost > c.maxCost || done(c.records[0])) {
		r := c.records[0]
		c.records[0] = nil
		c.records, c.passed, c.cost = c.records[1:], max(c.passed-1, 0), c.cost-r.cost
		c.forgotten = max(c.forgotten, r.step)
		c.pruneLocked(r.names)
		if step, onTrail := c.steps[r.position]; onTrail && step == r.step && r.position != c.edge {
			if c.edge != c.applied {
				delete(c.steps, c.edge)
			}
			c.edge = r.position
			if !r.lost && r.position.Count <= c.applied.Count {
				c.base = max(c.base, r.position.Count)
			}
		}
		if len(c.records) == 0 { // neither a slice nor a map shrinks
			c.records, c.steps = nil, maps.Collect(maps.All(c.steps))
		}
	}
}

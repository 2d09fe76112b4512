package bus

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/xfetch"
)

// span is how long a change is remembered, and so how much a failover may lose.
const span = time.Minute

// The bounds, in the units of cost. Each leaves room for the one before it.
const (
	passEarlyCost = 16 << 20 // of the log, past which the second pass does not wait
	maxLogCost    = 24 << 20 // past which the log drops its oldest messages, passed or not
	maxMemoryCost = 32 << 20 // of one Client's memory of changes
)

// cost is about how many bytes it takes to remember a message.
func cost(bodyBytes, names int) int { return 192 + bodyBytes + 64*names }

// undated is the time of a name that is remembered though it has not changed.
const undated = time.Duration(math.MinInt64)

// Changes is one Client's memory of which names changed lately, and where in the chain.
// It keeps two orders. The sequence counts changes as they reach this process, and
// serves Since. The step counts positions as they are applied, and serves Judge.
type Changes struct {
	trust   *Trust
	maxCost int
	mark    atomic.Pointer[Mark]
	// These are written under mu, and read without it to skip it.
	sequence atomic.Uint64 // of the last change, even if its drop is still running
	size     atomic.Int64  // len(names)

	// dropping is held from the noting of a change to the end of its drop, so that drops
	// end in the order of their sequence. It is taken before mu.
	dropping sync.Mutex

	mu      sync.RWMutex // never held during a drop
	names   map[Name]change
	horizon uint64 // what changed up to this sequence may have been forgotten
	trail
}

// A change is the latest of one name.
type change struct {
	sequence, step uint64
	at             time.Duration
	// While either count is positive the name is not forgotten, and outdates every
	// position on the trail.
	unplaced    int32 // messages that were heard ahead of their turn
	undelivered int32 // this Client's own, not yet deleted and announced
}

// Mark is a moment in a Client's history of changes. It is not changed once made.
type Mark struct {
	sequence uint64 // L1 reflects every change up to it

	Applied xfetch.Position // L1 reflects every announcement up to it
	Latest  xfetch.Position // the newest that is known to have been announced
}

// NewChanges returns an empty memory that takes about so many bytes at most, within
// limits. A Bus raises that to the upper one, since it must remember all that the log holds.
func NewChanges(trust *Trust, bytes int64) *Changes {
	const least = 256 << 10 // with less, a few writes during a load would keep it from being stored
	c := &Changes{trust: trust, maxCost: int(min(max(bytes, least), maxMemoryCost))}
	c.mark.Store(&Mark{})
	return c
}

// Mark returns the present moment.
func (c *Changes) Mark() *Mark { return c.mark.Load() }

// Since reports whether any of the names changed after the mark, or may have.
func (c *Changes) Since(m *Mark, names []Name) bool {
	if m.sequence == c.sequence.Load() {
		return false
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	return m.sequence < max(c.horizon, c.names[everything].sequence, c.latestLocked(names).sequence)
}

// Last returns when the latest of the names changed, if that was within the last minute.
func (c *Changes) Last(names []Name) (at time.Duration, ok bool) {
	if c.size.Load() == 0 {
		return 0, false
	}
	c.mu.RLock()
	at = c.latestLocked(names).at
	c.mu.RUnlock()
	if at == undated || at < c.trust.Now()-span {
		return 0, false
	}
	return at, true
}

// Verdict is what the remembered changes mean for an entry in L2.
type Verdict uint8

// The verdicts.
const (
	Current  Verdict = iota
	Outdated         // its load began before a change
	Ahead            // its position has yet to be heard of: call Reach, and judge again
)

// Judge judges an entry that depends on the names, and whose load began at p.
func (c *Changes) Judge(p xfetch.Position, names []Name) Verdict {
	if c.size.Load() == 0 {
		return Current
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	latest := c.latestLocked(names)
	if latest.undelivered > 0 {
		return Outdated
	}
	if latest.step == 0 && latest.unplaced == 0 {
		return Current
	}
	step, onTrail := c.steps[p]
	switch {
	case onTrail && step >= latest.step && latest.unplaced == 0:
		return Current
	case !onTrail && !c.offTrail[p] && (p.Count > c.applied.Count || p == c.ahead && p != position{}):
		return Ahead
	default:
		return Outdated
	}
}

// latestLocked combines the changes of several names.
func (c *Changes) latestLocked(names []Name) change {
	latest := change{at: undated}
	include := func(name Name) {
		if ch, ok := c.names[name]; ok {
			latest = change{
				max(latest.sequence, ch.sequence), max(latest.step, ch.step), max(latest.at, ch.at),
				max(latest.unplaced, ch.unplaced), max(latest.undelivered, ch.undelivered),
			}
		}
	}
	var kinds Name
	for _, name := range names {
		include(name)
		kinds |= name
	}
	if kinds&tagBit != 0 {
		include(everything)
	}
	return latest
}

// Apply notes a change in a Client without Redis, and calls drop to take it out of L1.
func (c *Changes) Apply(m Message, drop func()) {
	r := &record{names: namesOf(m.borrowedTargets()), at: c.trust.Now()}
	r.cost = cost(0, len(r.names))
	c.hear(r, r.at, drop)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.step++
	c.keepLocked(r, c.step)
	c.forgetLocked(func(old *record) bool { return r.at-old.at > span })
}

// change runs drop between the noting of a change and the first Mark that is after it.
// Were that Mark any earlier:
//
//  1. A change of a part is noted.
//  2. A view's load takes its Mark, and reads the old part from L1.
//  3. The part and its views are dropped.
//  4. The view finds no change since its Mark, and stays in L1.
func (c *Changes) change(noteLocked func(sequence uint64), drop func()) {
	c.dropping.Lock()
	defer c.dropping.Unlock()
	c.mu.Lock()
	sequence := c.sequence.Add(1)
	noteLocked(sequence)
	c.mu.Unlock()

	drop()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.markLocked(sequence)
}

func (c *Changes) markLocked(sequence uint64) {
	m := &Mark{sequence: sequence, Applied: c.applied, Latest: c.applied}
	if c.ahead != (position{}) {
		m.Latest = c.ahead
	}
	c.mark.Store(m)
}

// hear notes a message, which is then unplaced until it is kept.
func (c *Changes) hear(r *record, at time.Duration, drop func()) {
	c.change(func(sequence uint64) {
		c.updateLocked(r.names, func(ch *change) {
			ch.sequence, ch.at = sequence, max(ch.at, at)
			ch.unplaced++
		})
		if r.position.Count > max(c.applied.Count, c.ahead.Count) {
			c.ahead = r.position
		}
	}, drop)
}

// hearOwn is hear for a message of this Client, whose change counted when it was made.
func (c *Changes) hearOwn(r *record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.updateLocked(r.names, func(ch *change) { ch.unplaced++ })
	if r.position.Count > c.ahead.Count {
		c.ahead = r.position
		c.markLocked(c.Mark().sequence)
	}
}

// begin notes a change that this Client makes. It is undelivered until a call of owe with -1.
func (c *Changes) begin(names []Name, drop func()) {
	now := c.trust.Now()
	c.change(func(sequence uint64) {
		c.updateLocked(names, func(ch *change) {
			ch.sequence, ch.at = sequence, max(ch.at, now)
			ch.undelivered++
		})
	}, drop)
}

// owe adds to the number of deliveries that this Client owes for each name.
func (c *Changes) owe(names []Name, n int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.updateLocked(names, func(ch *change) { ch.undelivered += n })
	c.pruneLocked(names)
}

// missed notes that anything may have changed.
func (c *Changes) missed(drop func()) {
	c.change(func(sequence uint64) { c.horizon = sequence }, drop)
}

func (c *Changes) updateLocked(names []Name, update func(*change)) {
	if c.names == nil {
		c.names = map[Name]change{}
	}
	var ch change // outside the loop, since it escapes
	for _, name := range names {
		var known bool
		ch, known = c.names[name]
		if !known {
			ch.at = undated
		}
		update(&ch)
		c.names[name] = ch
	}
	c.size.Store(int64(len(c.names)))
}

// pruneLocked forgets those of the names that no record or delivery still holds.
func (c *Changes) pruneLocked(names []Name) {
	for _, name := range names {
		if ch := c.names[name]; ch.step <= c.forgotten && ch.unplaced == 0 && ch.undelivered == 0 {
			c.horizon = max(c.horizon, ch.sequence)
			delete(c.names, name)
		}
	}
	if len(c.names) == 0 {
		c.names = nil // a map never shrinks
	}
	c.size.Store(int64(len(c.names)))
}

package invalidation

import "slices"

// A chain tracks how far a subscriber has followed the announcements. It decides
// what is a gap, and does no I/O. After a gap its owner empties L1.
type chain struct {
	// applied is the head up to which L1 reflects every announcement.
	applied head
	// trail holds each head that was applied since the current heartbeat was sent.
	// It is nil between heartbeats.
	trail []head
}

// follow takes in an announcement, and reports whether others were missed.
func (c *chain) follow(previous, next head) (gap bool) {
	if previous != c.applied || c.applied == (head{}) {
		// It was on its way when a later head was taken up, or the chain has been
		// restarted, which the next heartbeat will find.
		if next.count <= c.applied.count {
			return false
		}
		gap = true
		c.takeUp(previous)
	}
	c.takeUp(next)
	return gap
}

func (c *chain) takeUp(h head) {
	c.applied = h
	if c.trail != nil {
		c.trail = append(c.trail, h)
	}
}

func (c *chain) beginHeartbeat() { c.trail = []head{c.applied} }
func (c *chain) endHeartbeat()   { c.trail = nil }

// A standing is how the subscriber compares with the head that a heartbeat read.
type standing int

const (
	caughtUp standing = iota // L1 is proven as of when the heartbeat was sent
	behind                   // the announcements may still come
	diverged                 // they never will
)

func (c *chain) compare(h head) standing {
	switch {
	case slices.Contains(c.trail, h):
		return caughtUp
	case c.applied != head{} && h.count > c.applied.count:
		return behind
	default:
		return diverged
	}
}

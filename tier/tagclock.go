package tier

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// tagClock records when tags were last invalidated, in constant space. Tags that
// share a slot invalidate each other's L1 entries, which costs a read of L2.
type tagClock struct {
	once  sync.Once
	seed  maphash.Seed
	ticks atomic.Uint64
	// slots holds the tick of each slot's last invalidation. It is nil until a tag
	// is marked, since nothing can be invalid before that.
	slots atomic.Pointer[[1 << 16]atomic.Uint64]
}

// A tagMark notes the state of some tags at one moment. The nil mark has no tags.
type tagMark struct {
	tick  uint64
	slots []*atomic.Uint64
}

// Mark must be called before the value that it is to guard is read.
func (c *tagClock) Mark(tags []string) *tagMark {
	if len(tags) == 0 {
		return nil
	}
	c.once.Do(func() {
		c.seed = maphash.MakeSeed()
		c.slots.Store(new([1 << 16]atomic.Uint64))
	})
	m := &tagMark{tick: c.ticks.Load(), slots: make([]*atomic.Uint64, len(tags))}
	for i, tag := range tags {
		m.slots[i] = c.slot(tag)
	}
	return m
}

// Invalidate voids every earlier mark of the tags.
func (c *tagClock) Invalidate(tags []string) {
	if len(tags) == 0 || c.slots.Load() == nil {
		return
	}
	tick := c.ticks.Add(1)
	for _, tag := range tags {
		// A slot only moves forward, whichever of two invalidations writes last.
		slot := c.slot(tag)
		for old := slot.Load(); old < tick && !slot.CompareAndSwap(old, tick); {
			old = slot.Load()
		}
	}
}

func (c *tagClock) slot(tag string) *atomic.Uint64 {
	slots := c.slots.Load() // before the seed, which it publishes
	return &slots[uint16(maphash.String(c.seed, tag))]
}

// Valid reports whether none of the tags has been invalidated since the mark.
func (m *tagMark) Valid() bool {
	if m != nil {
		for _, slot := range m.slots {
			if slot.Load() > m.tick {
				return false
			}
		}
	}
	return true
}

// Bytes is about how much heap the mark takes.
func (m *tagMark) Bytes() int64 {
	if m == nil {
		return 0
	}
	return int64(32 + 8*len(m.slots))
}

package l1

const (
	inPolicy    = 0 // the place of an entry that has left the window
	chunkLength = 512
	idBytes     = 8
)

// A window is the queue of new entries, oldest first. It holds their ids, so an entry
// that is dropped is freed at once, and leaves a place that no entry has.
type window struct {
	chunks         [][]uint64 // so that growing copies little
	pushed, popped uint32
	length         int
	bytes          int64 // of the entries whose place is here
}

// placeOf is never inPolicy, even when the count wraps around.
func placeOf(count uint32) uint32 { return count<<1 | 1 }

func (w *window) push(r *resident) {
	if w.pushed%chunkLength == 0 {
		w.chunks = append(w.chunks, make([]uint64, 0, chunkLength))
	}
	last := &w.chunks[len(w.chunks)-1]
	*last = append(*last, r.id)
	r.place = placeOf(w.pushed)
	w.pushed++
	w.length++
	w.bytes += r.cost()
}

// popLocked frees the window's oldest place, and returns the entry that had it, or nil.
func (s *Store) popLocked() *resident {
	w := &s.window
	r, place := s.byID.find(w.chunks[0][w.popped%chunkLength]), placeOf(w.popped)
	w.popped++
	w.length--
	if w.popped%chunkLength == 0 {
		w.chunks[0] = nil
		w.chunks = w.chunks[1:]
	}
	if r == nil || r.place != place {
		return nil
	}
	return r
}

// trimWindowLocked makes room for an entry that has just been put. It does work in
// proportion to that entry's size, even when the window is far over its share, as it is
// when a policy starts.
func (s *Store) trimWindowLocked(added int64) {
	w, share := &s.window, s.budget/windowShare
	for due := 4 * added; due > 0 && w.bytes+int64(w.length)*idBytes > share; due -= idBytes {
		if s.policy == nil {
			s.startPolicyLocked()
			if s.bytes.Load()+int64(w.length)*idBytes <= s.budget {
				return
			}
		}
		r := s.popLocked()
		if r == nil {
			continue
		}
		due -= r.cost()
		held := s.bytes.Load() - r.cost() - min(w.bytes-r.cost(), share) // the window's excess counts against the policy
		accepted := s.policy != nil && s.policy.offer(r, held)
		if !accepted {
			s.evictLocked(r)
			continue
		}
		w.bytes -= r.cost()
		r.place = inPolicy
		s.bytes.Add(policySlotBytes)
	}
}

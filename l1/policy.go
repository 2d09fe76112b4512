package l1

import (
	"math/bits"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// windowShare is the part of the budget, as a divisor, in which entries stay
	// whatever their frequency.
	windowShare = 3
	// epochsPerTurnover is how many epochs pass while a budget's worth is put.
	epochsPerTurnover = 16

	countersPerEntry = 4 // at least; ristretto rounds up to a power of two
	countersPerGhost = 4

	bytesPerCounter  = 3         // in ristretto's sketch and doorkeeper
	policySlotBytes  = 150       // an id's place in ristretto's two maps, which evictions leave about half full
	policyFixedBytes = 330 << 10 // ristretto's queues and shards
)

// A policy decides which entries stay after the window. Its fields are guarded by Store.mu.
type policy struct {
	// lfu holds, or has queued, the id of every entry whose place is inPolicy.
	lfu        *ristretto.Cache[uint64, struct{}]
	room       int64 // its share of the budget
	turnedAway int   // while it was over that share
	// ghosts has a mark of each key that has left the window lately. A newer key
	// simply takes the slot of an older one.
	ghosts []uint16
}

func (r *resident) cost() int64 {
	if r.place == inPolicy {
		return int64(r.bytes) + policySlotBytes
	}
	return int64(r.bytes)
}

// startPolicyLocked does not make a put wait for the sketch, which can be very large.
// Until it is there, the window takes the whole budget.
func (s *Store) startPolicyLocked() {
	if s.starting {
		return
	}
	s.starting = true
	entryBytes := s.bytes.Load()/int64(s.byID.count) + policySlotBytes
	s.background.Go(func() {
		p := s.newPolicy(entryBytes)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.gate.Lock()
		s.policy, s.starting = p, false
		s.gate.Unlock()
		if s.closed {
			s.retirePolicyLocked()
		}
	})
}

// retirePolicyLocked has the policy release all its entries.
func (s *Store) retirePolicyLocked() {
	s.gate.Lock()
	defer s.gate.Unlock()
	if s.policy != nil {
		s.background.Go(s.policy.lfu.Close)
		s.policy = nil
	}
}

func (s *Store) newPolicy(entryBytes int64) *policy {
	// Later entries may be far smaller than the first ones, hence the floor.
	wanted := max(countersPerEntry*(s.budget/entryBytes), s.budget/512, 1024)
	counters := int64(1) << bits.Len64(uint64(wanted-1))
	p := &policy{ghosts: make([]uint16, counters/countersPerGhost)}
	p.room = s.budget - s.budget/windowShare - min(policyFixedBytes+counters*bytesPerCounter+2*int64(len(p.ghosts)), s.budget/4)
	evict := func(item *ristretto.Item[struct{}]) { s.release(p, item.Key) }
	var err error
	p.lfu, err = ristretto.NewCache(&ristretto.Config[uint64, struct{}]{
		NumCounters:        counters * 5 / 6, // the sketch is rounded up to counters, and the doorkeeper is not doubled
		MaxCost:            p.room,
		BufferItems:        64,
		IgnoreInternalCost: true, // an entry's cost includes it
		OnEvict:            evict,
		OnReject:           evict,
	})
	if err != nil {
		panic(err) // every setting above is positive
	}
	return p
}

// release is called for each id that p evicts or rejects, or still holds when it is closed.
func (s *Store) release(p *policy, id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.byID.find(id)
	switch {
	case r == nil || r.place != inPolicy: // it was dropped, or replaced by one that is yet to be offered
	case s.policy == p || s.closed:
		s.evictLocked(r)
	default: // p has been retired, and the next policy is to judge
		s.bytes.Add(-policySlotBytes)
		s.window.push(r)
	}
}

func (p *policy) ghost(id uint64) (slot *uint16, mark uint16) {
	return &p.ghosts[id&uint64(len(p.ghosts)-1)], uint16(id>>48) | 1
}

func (p *policy) leftLately(id uint64) bool {
	slot, mark := p.ghost(id)
	return *slot == mark
}

// offer reports whether the policy, whose entries take held bytes, has taken r.
func (p *policy) offer(r *resident, held int64) bool {
	cost := int64(r.bytes) + policySlotBytes
	usedAgain := p.leftLately(r.id) || r.ties.wasHit(r)
	slot, mark := p.ghost(r.id)
	*slot = mark
	if !usedAgain && held+cost > p.room {
		return false // a key that has been used only once is not worth an eviction
	}
	// ristretto can overrun its share in two ways: its queue is bounded in entries, not
	// bytes, and it evicts for a new id but not for one that has grown. Entries are then
	// turned away, but for a new id now and then, which forces evictions.
	if held > p.room+p.room/32 {
		p.turnedAway++
		if _, known := p.lfu.GetTTL(r.id); known || p.turnedAway%32 != 0 {
			return false
		}
	}
	return p.lfu.Set(r.id, struct{}{}, cost)
}

// Package l1 is the in-process tier. Each cache has a Table, which readers search
// without a lock, and in which a put or a drop takes effect at once. One Store
// keeps all tables within a byte budget: new entries pass through a recency
// window, and ristretto's LFU policy then decides which of them stay.
//
// ristretto queues its writes and may reorder them, so it is never asked what a
// key holds. It only says when an entry must leave.
package l1

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// windowShare is the part of the budget, as a divisor, in which entries stay
	// whatever their frequency.
	windowShare = 6
	// epochsPerTurnover is how many epochs pass while a budget's worth is put.
	epochsPerTurnover = 8

	countersPerEntry = 16
	countersPerGhost = 4
	cheapCounters    = 16 << 10  // these cost little beside policyFixedBytes
	bytesPerCounter  = 5         // in ristretto's sketch and doorkeeper, and in ghosts
	policyFixedBytes = 300 << 10 // ristretto's queues and shards
)

// A resident is an entry of any table, as the Store sees it.
type resident interface {
	weigh() weight
	wasHit() bool
	present() bool
	// leave takes the entry out of its table, and reports whether it was there.
	leave() bool
}

// A weight is all that the policy knows of an entry.
type weight struct {
	id    uint64 // the same for every entry of one name, so frequency outlives values
	bytes int64
}

func (w *weight) weigh() weight { return *w }

// Store is the memory budget that tables share.
//
// Lock order: Store.mu, Store.gate, a Table's mu.
type Store struct {
	budget int64

	// epoch advances as entries are put, and is odd. An entry reports one hit per epoch
	// to the policy, so hits cost nothing extra while nothing competes for room.
	epoch atomic.Uint32
	_     [64]byte // every hit reads epoch: keep it apart from what puts write

	// bytes counts each entry from its put until its release, which happens
	// exactly once. A dropped entry counts until then, since it is still held.
	bytes     atomic.Int64
	evictions atomic.Uint64

	mu          sync.Mutex
	window      []resident // oldest first
	windowBytes int64      // at most budget/windowShare
	epochBytes  int64      // put in this epoch
	closed      bool

	// policy is made when the window first overflows: an idle process does not pay
	// for it, and its sketch can be sized to the entries at hand. ristretto panics if
	// it is closed during a call, so it is used under mu or gate, and changed under both.
	gate       sync.RWMutex // lets hits report without holding up puts
	policy     *ristretto.Cache[uint64, resident]
	room       int64 // the policy's share of the budget
	turnedAway int   // while it was over that share
	// ghosts has a mark of each key that has left the window lately. A newer key
	// simply takes the slot of an older one.
	ghosts []uint16
}

// NewStore returns a Store that holds about budget bytes of heap.
func NewStore(budget int64) *Store {
	s := &Store{budget: budget}
	s.epoch.Store(1)
	return s
}

// Bytes estimates the heap that entries take.
func (s *Store) Bytes() int64 { return s.bytes.Load() }

// Evictions counts the entries that left for lack of room.
func (s *Store) Evictions() uint64 { return s.evictions.Load() }

// Close releases every entry. Later puts store nothing.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gate.Lock()
	defer s.gate.Unlock()
	s.closed = true
	for _, r := range s.window {
		s.release(r)
	}
	s.policy.Close()
	s.window, s.policy, s.ghosts = nil, nil, nil
}

// admit takes charge of an entry that has just entered its table.
func (s *Store) admit(r resident) {
	w := r.weigh()
	s.bytes.Add(w.bytes)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || w.bytes > s.budget {
		s.release(r)
		return
	}
	if s.policy != nil && s.hauntsLocked(w.id) {
		s.policy.Get(w.id) // the miss that led here is a second use
	}
	if s.epochBytes += w.bytes; s.epochBytes > s.budget/epochsPerTurnover {
		s.epochBytes = 0
		s.epoch.Add(2)
	}
	s.window = append(s.window, r)
	s.windowBytes += w.bytes
	for s.windowBytes > s.budget/windowShare {
		s.promoteOldestLocked()
	}
}

func (s *Store) promoteOldestLocked() {
	if s.policy == nil {
		s.startPolicyLocked(s.windowBytes / int64(len(s.window)))
	}
	r := s.window[0]
	s.window[0] = nil
	s.window = s.window[1:]
	w := r.weigh()
	s.windowBytes -= w.bytes

	// A key that has been used only once is not worth an eviction.
	bytes := s.bytes.Load()
	worthy := s.hauntsLocked(w.id) || r.wasHit() || bytes-s.windowBytes <= s.room
	ghost, mark := s.ghostLocked(w.id)
	*ghost = mark
	if !worthy || !r.present() || !s.offerLocked(r, w, bytes-w.bytes-s.windowBytes) {
		s.release(r)
	}
}

func (s *Store) ghostLocked(id uint64) (ghost *uint16, mark uint16) {
	return &s.ghosts[id&uint64(len(s.ghosts)-1)], uint16(id>>48) | 1
}

func (s *Store) hauntsLocked(id uint64) bool {
	ghost, mark := s.ghostLocked(id)
	return *ghost == mark
}

// offerLocked reports whether the policy, which holds about held bytes, has taken r.
//
// ristretto can overrun its share in two ways: its queue is bounded in entries, not
// bytes, and it evicts for a new key but not for one that has grown. Entries are
// then turned away, but for one now and then, which goes in as new to force evictions.
func (s *Store) offerLocked(r resident, w weight, held int64) bool {
	if held <= s.room+s.budget/32 {
		return s.policy.Set(w.id, r, w.bytes)
	}
	if s.turnedAway++; s.turnedAway%32 != 0 {
		return false
	}
	s.policy.Del(w.id)
	return s.policy.Set(w.id, r, w.bytes)
}

func (s *Store) startPolicyLocked(entryBytes int64) {
	// Later entries may be far smaller than the first ones, hence the floor.
	wanted := max(countersPerEntry*(s.budget/entryBytes), s.budget/512)
	affordable := max(s.budget/8/bytesPerCounter, cheapCounters)
	counters := int64(1) << (bits.Len64(uint64(max(min(2*wanted, affordable), 64))) - 1) // as ristretto would round it
	s.ghosts = make([]uint16, counters/countersPerGhost)
	s.room = s.budget - s.budget/windowShare - min(policyFixedBytes+counters*bytesPerCounter, s.budget/6)
	policy, err := ristretto.NewCache(&ristretto.Config[uint64, resident]{
		NumCounters:        counters,
		MaxCost:            s.room,
		BufferItems:        64,
		IgnoreInternalCost: true, // an entry's weight includes it
		OnExit:             s.release,
	})
	if err != nil {
		panic(err) // every setting above is positive
	}
	s.gate.Lock()
	defer s.gate.Unlock()
	s.policy = policy
}

// release ends the Store's hold on an entry. ristretto also calls it with nil.
func (s *Store) release(r resident) {
	if r == nil {
		return
	}
	if r.leave() {
		s.evictions.Add(1)
	}
	s.bytes.Add(-r.weigh().bytes)
}

// report tells the policy of a hit, unless the policy is being made or closed.
func (s *Store) report(id uint64, reported *atomic.Uint32) {
	if s.gate.TryRLock() {
		s.policy.Get(id)
		s.gate.RUnlock()
		reported.Store(s.epoch.Load())
	}
}

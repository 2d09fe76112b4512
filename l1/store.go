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
	windowShare = 4
	// epochsPerTurnover is how many epochs pass while a budget's worth is put.
	epochsPerTurnover = 32

	countersPerEntry = 8
	bytesPerCounter  = 4         // in ristretto's sketch and doorkeeper
	policyFixedBytes = 300 << 10 // ristretto's queues and shards
)

// A resident is an entry of any table, as the Store sees it.
type resident interface {
	weight() (id uint64, bytes int64)
	// leave takes the entry out of its table, and reports whether it was there.
	leave() bool
	// dropped reports whether it is known to have left.
	dropped() bool
}

// Store is the memory budget that tables share.
//
// Lock order: Store.mu, then a Table's mu.
type Store struct {
	budget int64

	// epoch advances as entries are put. An entry reports one hit per epoch to
	// the policy, so hits cost nothing extra while nothing competes for room.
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
	// policy is made when the window first overflows: an idle process does not pay
	// for it, and its sketch can be sized to the entries at hand. It is used only
	// under mu, because ristretto panics if it is closed during a call.
	policy *ristretto.Cache[uint64, resident]
	closed bool
}

// NewStore returns a Store that holds about budget bytes of heap.
func NewStore(budget int64) *Store { return &Store{budget: budget} }

// Bytes estimates the heap that entries take.
func (s *Store) Bytes() int64 { return s.bytes.Load() }

// Evictions counts the entries that left for lack of room.
func (s *Store) Evictions() uint64 { return s.evictions.Load() }

// Close releases every entry. Later puts store nothing.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, r := range s.window {
		s.release(r)
	}
	s.policy.Close()
	s.window, s.policy = nil, nil
}

// admit takes charge of an entry that has just entered its table.
func (s *Store) admit(r resident) {
	id, size := r.weight()
	s.bytes.Add(size)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || size > s.budget {
		s.release(r)
		return
	}
	s.policy.Get(id) // the miss that led here counts as a use
	if s.epochBytes += size; s.epochBytes > s.budget/epochsPerTurnover {
		s.epochBytes = 0
		s.epoch.Add(1)
	}
	s.window = append(s.window, r)
	s.windowBytes += size
	for s.windowBytes > s.budget/windowShare {
		s.promoteOldestLocked()
	}
}

func (s *Store) promoteOldestLocked() {
	if s.policy == nil {
		s.policy = s.newPolicy(s.windowBytes / int64(len(s.window)))
	}
	r := s.window[0]
	s.window[0] = nil
	s.window = s.window[1:]
	id, size := r.weight()
	s.windowBytes -= size

	// ristretto's queue is bounded in entries, not bytes: when it falls behind,
	// turn entries away rather than overrun the budget.
	behind := s.bytes.Load()-size > s.budget+s.budget/16
	if r.dropped() || behind || !s.policy.Set(id, r, size) {
		s.release(r)
	}
}

func (s *Store) newPolicy(entryBytes int64) *ristretto.Cache[uint64, resident] {
	// Later entries may be far smaller than the first ones, hence the floor.
	counters := max(countersPerEntry*(s.budget/entryBytes), s.budget/1024, 64)
	counters = 1 << bits.Len64(uint64(counters-1))
	own := min(policyFixedBytes+counters*bytesPerCounter, s.budget/8)
	policy, err := ristretto.NewCache(&ristretto.Config[uint64, resident]{
		NumCounters:        counters,
		MaxCost:            s.budget - s.budget/windowShare - own,
		BufferItems:        64,
		IgnoreInternalCost: true, // an entry's weight includes it
		OnExit:             s.release,
	})
	if err != nil {
		panic(err) // every setting above is positive
	}
	return policy
}

// release ends the Store's hold on an entry. ristretto also calls it with nil.
func (s *Store) release(r resident) {
	if r == nil {
		return
	}
	if r.leave() {
		s.evictions.Add(1)
	}
	_, size := r.weight()
	s.bytes.Add(-size)
}

// report tells the policy of a hit, unless that would mean waiting for a put.
func (s *Store) report(id uint64) bool {
	if !s.mu.TryLock() {
		return false
	}
	s.policy.Get(id)
	s.mu.Unlock()
	return true
}

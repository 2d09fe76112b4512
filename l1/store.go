// Package l1 is the in-process tier. Each cache has a Table, which readers search
// without a lock, and in which a put or a drop takes effect at once. One Store
// keeps all tables within a byte budget: new entries pass through a recency
// window, and ristretto's LFU policy then decides which of them stay.
//
// ristretto queues its writes and may reorder them, so it holds only ids, and is never
// asked what a key holds. It only says when an entry must leave.
package l1

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// stepsPerTurn is how many entries a long job handles before it lets others have the lock.
const stepsPerTurn = 256

// Store is the memory budget that tables share.
//
// Lock order: mu, then gate. ristretto's goroutine takes mu to evict, so nothing that
// waits for that goroutine (Del, Wait, Close) is called under either.
type Store struct {
	budget int64

	// epoch advances as entries are put, and is odd. An entry reports one hit per epoch
	// to the policy, so hits cost nothing extra while nothing competes for room.
	epoch atomic.Uint32
	_     [64]byte // every hit reads epoch: keep it apart from what puts write

	bytes      atomic.Int64 // of the entries in byID; written under mu
	evictions  atomic.Uint64
	background sync.WaitGroup // added to under mu, and never once closed

	mu         sync.Mutex
	byID       index[resident] // every entry, also those of a reset table until they are swept
	byUse      index[use]
	window     window
	epochBytes int64 // put in this epoch
	closed     bool
	starting   bool // a policy is being made

	// policy is made when the window first overflows: an idle process does not pay
	// for it, and its sketch can be sized to the entries at hand. ristretto panics if
	// it is closed during a call, so it is used under mu or gate, and changed under both.
	gate   sync.RWMutex // lets hits report without holding up puts
	policy *policy
}

// NewStore returns a Store that holds about budget bytes of heap.
func NewStore(budget int64) *Store {
	s := &Store{budget: budget, byID: index[resident]{
		perSegment: segmentBuckets * 3 / 2,
		link:       func(r *resident) *atomic.Pointer[resident] { return &r.nextByID },
		hash:       func(r *resident) uint64 { return r.id },
	}, byUse: index[use]{
		perSegment: segmentBuckets,
		link:       func(u *use) *atomic.Pointer[use] { return &u.nextByID },
		hash:       func(u *use) uint64 { return u.id },
	}}
	s.byID.reset()
	s.byUse.reset()
	s.epoch.Store(1)
	return s
}

// Bytes estimates the heap that entries take.
func (s *Store) Bytes() int64 { return s.bytes.Load() }

// Evictions counts the entries that left for lack of room.
func (s *Store) Evictions() uint64 { return s.evictions.Load() }

// Close removes every entry, and ends the Store's goroutines. Later puts store nothing.
func (s *Store) Close() {
	s.mu.Lock()
	s.closed = true
	s.retirePolicyLocked()
	for s.window.length > 0 {
		s.removeLocked(s.popLocked())
	}
	s.mu.Unlock()
	s.background.Wait()
}

// admitLocked takes charge of an entry that has just entered its table.
func (s *Store) admitLocked(r *resident) {
	s.byID.insert(r)
	s.linkUsesLocked(r.ties.uses)
	s.window.push(r)
	s.bytes.Add(r.cost())
	if s.policy != nil && s.policy.leftLately(r.id) {
		s.policy.lfu.Get(r.id) // the miss that led here is a second use
	}
	s.epochBytes += r.cost()
	if s.epochBytes > s.budget/epochsPerTurnover {
		s.epochBytes = 0
		s.epoch.Add(2)
	}
	s.trimWindowLocked(r.cost())
}

// removeLocked takes an entry out of everything but ristretto, which evicts the id in
// its own time, or passes its room on to the next entry of that name. r may be nil, or gone.
func (s *Store) removeLocked(r *resident) {
	if r == nil || r.ties == nil {
		return
	}
	if r.ties.unchain != nil {
		r.ties.unchain(r)
	}
	s.byID.remove(r)
	s.unlinkUsesLocked(r.ties.uses)
	if r.place != inPolicy {
		s.window.bytes -= r.cost()
	}
	s.bytes.Add(-r.cost())
	r.ties = nil
}

func (s *Store) evictLocked(r *resident) {
	if r.ties.unchain != nil {
		s.evictions.Add(1)
	}
	s.removeLocked(r)
}

// sweep frees the entries of a table that was reset. If they were most of the Store, it
// frees the policy too: its maps never shrink, and its frequencies would keep new keys out.
func (s *Store) sweep(entries func(visit func(*resident))) {
	s.mu.Lock()
	defer s.mu.Unlock()
	swept := 0
	entries(func(r *resident) {
		s.removeLocked(r)
		swept++
		if swept%stepsPerTurn == 0 {
			s.mu.Unlock()
			runtime.Gosched()
			s.mu.Lock()
		}
	})
	if swept > s.byID.count {
		s.retirePolicyLocked()
	}
}

// report tells the policy of a hit, unless the policy is being changed.
func (s *Store) report(id uint64, reported *atomic.Uint32) {
	if !s.gate.TryRLock() {
		return
	}
	if s.policy != nil {
		s.policy.lfu.Get(id)
	}
	s.gate.RUnlock()
	reported.Store(s.epoch.Load())
}

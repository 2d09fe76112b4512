package l1

import (
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/internal/value"
)

// A use says that an entry depends on something, such as a tag or another entry. The uses
// of one id form a ring in the order of their puts, and the oldest is in Store.byUse.
type use struct {
	id           uint64 // scrambled
	user         *resident
	older, newer *use
	nextByID     atomic.Pointer[use]
}

// scramble spreads ids that differ in few bits over the buckets. It is one-to-one.
func scramble(id uint64) uint64 {
	id = (id ^ id>>32) * 0x9e3779b97f4a7c15
	return id ^ id>>32
}

// setUses returns the heap bytes that the uses take.
func (r *resident) setUses(ids []uint64) int64 {
	if len(ids) == 0 {
		return 0
	}
	uses := make([]use, len(ids))
	for i, id := range ids {
		uses[i].id, uses[i].user = scramble(id), r
	}
	r.ties = &ties{uses: uses}
	return value.Allocated(len(uses)*int(unsafe.Sizeof(uses[0]))) + int64(unsafe.Sizeof(*r.ties)) + int64(len(uses))*bucketBytes/2
}

// DropUsers removes every entry, of any table, that was put with one of these ids before
// the call. It may remove one that is put with them during the call.
func (s *Store) DropUsers(uses ...uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	work := 0
	for _, id := range uses {
		// The oldest go first, so the count bounds the loop however many are put meanwhile.
		for range s.byID.count {
			oldest := s.byUse.find(scramble(id))
			if oldest == nil {
				break
			}
			work += len(oldest.user.ties.uses)
			s.removeLocked(oldest.user)
			if work >= stepsPerTurn {
				work = 0
				s.mu.Unlock() // for those who wait; it does not yield, since an invalidation is urgent
				s.mu.Lock()
			}
		}
	}
}

func (s *Store) linkUsesLocked(uses []use) {
	for i := range uses {
		u := &uses[i]
		if oldest := s.byUse.find(u.id); oldest != nil {
			u.older, u.newer = oldest.older, oldest
			u.older.newer, u.newer.older = u, u
		} else {
			u.older, u.newer = u, u
			s.byUse.insert(u)
		}
	}
}

func (s *Store) unlinkUsesLocked(uses []use) {
	for i := range uses {
		u := &uses[i]
		u.older.newer, u.newer.older = u.newer, u.older
		if s.byUse.find(u.id) == u {
			s.byUse.remove(u)
			if u.newer != u {
				s.byUse.insert(u.newer)
			}
		}
	}
}

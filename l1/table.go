package l1

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

const minBuckets = 16

// Table holds one cache's entries, by key for readers and by name for invalidations.
// It keeps only a hash of each name, the id, so two names with one id would displace
// and drop each other's entries. It is safe for concurrent use.
type Table[K comparable, T any] struct {
	store *Store
	seed  maphash.Seed
	// byKey chains the same entries as byID, in twice as many buckets: a power of two.
	// It is written under mu and read without. A reader that races a write may
	// miss an entry that is there, but never finds one that was dropped before.
	byKey atomic.Pointer[[]atomic.Pointer[Entry[K, T]]]
	name  func(K) string
	_     [64]byte // keep what hits read apart from what puts write

	mu    sync.Mutex
	byID  []*Entry[K, T]
	count int // at most len(byID)
}

// NewTable returns an empty table that draws on s's budget. name must give equal keys
// equal names. Find may call it, for a key that it has named before.
func NewTable[K comparable, T any](s *Store, name func(K) string) *Table[K, T] {
	t := &Table[K, T]{store: s, seed: maphash.MakeSeed(), name: name}
	t.Reset()
	return t
}

// Get returns key's entry, or nil, without waiting or allocating. It can miss an
// entry while the table is being written; Find cannot.
func (t *Table[K, T]) Get(key K) *Entry[K, T] {
	hash, buckets := uint32(maphash.Comparable(t.seed, key)), *t.byKey.Load()
	for e := buckets[hash&uint32(len(buckets)-1)].Load(); e != nil; e = e.next.Load() {
		if e.hash == hash && e.key == key {
			if e.reported.Load() != t.store.epoch.Load() {
				t.store.report(e.id, &e.reported)
			}
			return e
		}
	}
	return nil
}

// Find returns the entry that has key's name, or nil.
func (t *Table[K, T]) Find(key K, name string) *Entry[K, T] {
	id := maphash.String(t.seed, name)
	t.mu.Lock()
	e := *t.linkToLocked(id)
	t.mu.Unlock()
	// Unequal keys can share a name, as one instant does in two locations.
	if e == nil || e.key != key && t.name(e.key) != name {
		return nil
	}
	if e.reported.Load() != t.store.epoch.Load() {
		t.store.report(id, &e.reported)
	}
	return e
}

// Put adds an entry from NewEntry in place of any with its name. Unless it is larger
// than the window, it stays at least until a window's worth of others have been put.
func (t *Table[K, T]) Put(name string, e *Entry[K, T]) {
	e.table, e.id, e.hash = t, maphash.String(t.seed, name), uint32(maphash.Comparable(t.seed, e.key))

	t.mu.Lock()
	t.removeLocked(t.linkToLocked(e.id))
	if t.count == len(t.byID) {
		t.growLocked()
	}
	t.insertLocked(*t.byKey.Load(), e)
	t.count++
	t.mu.Unlock()

	t.store.admit(e)
}

// Drop removes the entry of that name, if there is one.
func (t *Table[K, T]) Drop(name string) {
	id := maphash.String(t.seed, name)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeLocked(t.linkToLocked(id))
}

// Reset removes every entry, in constant time. Their memory is released as new
// entries displace them.
func (t *Table[K, T]) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byKey.Store(new(make([]atomic.Pointer[Entry[K, T]], 2*minBuckets)))
	t.byID, t.count = make([]*Entry[K, T], minBuckets), 0
}

// linkToLocked returns the link that leads to the entry with that id, or to nil.
func (t *Table[K, T]) linkToLocked(id uint64) **Entry[K, T] {
	link := &t.byID[id&uint64(len(t.byID)-1)]
	for *link != nil && (*link).id != id {
		link = &(*link).nextByID
	}
	return link
}

func (t *Table[K, T]) insertLocked(byKey []atomic.Pointer[Entry[K, T]], e *Entry[K, T]) {
	first := &t.byID[e.id&uint64(len(t.byID)-1)]
	e.nextByID, *first = *first, e
	// It goes last, behind the entries that have already earned their place.
	link := &byKey[e.hash&uint32(len(byKey)-1)]
	for link.Load() != nil {
		link = &link.Load().next
	}
	e.next.Store(nil)
	link.Store(e)
}

// growLocked relinks in place. A moved entry leads only to moved entries, so a
// reader caught in between still comes to an end.
func (t *Table[K, T]) growLocked() {
	old := *t.byKey.Load()
	t.byID = make([]*Entry[K, T], len(old))
	byKey := make([]atomic.Pointer[Entry[K, T]], 2*len(old))
	for i := range old {
		for e := old[i].Load(); e != nil; {
			next := e.next.Load()
			t.insertLocked(byKey, e)
			e = next
		}
	}
	t.byKey.Store(&byKey)
}

// removeLocked removes the entry that link leads to, if any.
func (t *Table[K, T]) removeLocked(link **Entry[K, T]) {
	e := *link
	if e == nil {
		return
	}
	*link = e.nextByID
	byKey := *t.byKey.Load()
	keyLink := &byKey[e.hash&uint32(len(byKey)-1)]
	for keyLink.Load() != e {
		keyLink = &keyLink.Load().next
	}
	keyLink.Store(e.next.Load())
	t.count--
	e.unlinkLocked()
}

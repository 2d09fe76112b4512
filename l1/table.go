package l1

import (
	"hash/maphash"
	"math"
	"sync/atomic"
)

// Table holds one cache's entries, by key for readers and by name for invalidations.
// It keeps only a hash of each name, the id, so two names with one id would displace
// and drop each other's entries. It is safe for concurrent use.
type Table[K comparable, T any] struct {
	store *Store
	seed  maphash.Seed
	name  func(K) string

	// These are written under Store.mu. byKey holds the Store's entries of this generation.
	byKey index[Entry[K, T]]
	plain *ties // for its entries that have no uses
}

// A generation is a table between two resets, as the Store sees it.
type generation struct {
	unchain func(*resident) // takes an entry out of byKey; nil after the reset
	wasHit  func(*resident) bool
}

// NewTable returns an empty table that draws on s's budget. name must give equal keys
// equal names. Find may call it, for a key that it has named before.
func NewTable[K comparable, T any](s *Store, name func(K) string) *Table[K, T] {
	t := &Table[K, T]{store: s, seed: maphash.MakeSeed(), name: name, byKey: index[Entry[K, T]]{
		perSegment: segmentBuckets / 2, // short chains for hits
		link:       func(e *Entry[K, T]) *atomic.Pointer[Entry[K, T]] { return &e.next },
		hash:       func(e *Entry[K, T]) uint64 { return uint64(e.hash) },
	}}
	t.byKey.reset()
	t.beginGeneration()
	return t
}

func (t *Table[K, T]) beginGeneration() {
	t.plain = &ties{generation: &generation{
		unchain: func(r *resident) { t.byKey.remove(entryOf[K, T](r)) },
		wasHit:  func(r *resident) bool { return entryOf[K, T](r).reported.Load() != 0 },
	}}
}

// Get returns key's entry, or nil, without waiting or allocating. It can miss an
// entry while the table is being written; Find cannot.
func (t *Table[K, T]) Get(key K) *Entry[K, T] {
	hash := uint32(maphash.Comparable(t.seed, key))
	for e := t.byKey.bucket(uint64(hash)).Load(); e != nil; e = e.next.Load() {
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
	s, id := t.store, maphash.String(t.seed, name)
	s.mu.Lock()
	r := s.byID.find(id)
	ours := r != nil && r.ties.generation == t.plain.generation
	s.mu.Unlock()
	if !ours {
		return nil
	}
	// Unequal keys can share a name, as they do if the spelling folds case.
	e := entryOf[K, T](r)
	if e.key != key && t.name(e.key) != name {
		return nil
	}
	if e.reported.Load() != s.epoch.Load() {
		s.report(id, &e.reported)
	}
	return e
}

// Put adds an entry from NewEntry in place of any with its name. Unless it is larger
// than the window, it stays at least until a window's worth of others have been put.
// Store.DropUsers drops it by any id in uses, which Put does not keep.
func (t *Table[K, T]) Put(name string, e *Entry[K, T], uses ...uint64) {
	e.id, e.hash = maphash.String(t.seed, name), uint32(maphash.Comparable(t.seed, e.key))
	e.Weigh(e.setUses(uses))

	s := t.store
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(s.byID.find(e.id))
	if s.closed || int64(e.bytes) > min(s.budget, math.MaxUint32-1) {
		s.evictions.Add(1)
		return
	}
	if e.ties == nil {
		e.ties = t.plain
	} else {
		e.ties.generation = t.plain.generation
	}
	t.byKey.insert(e)
	s.admitLocked(&e.resident)
}

// Drop removes the entry of that name, if there is one.
func (t *Table[K, T]) Drop(name string) {
	s, id := t.store, maphash.String(t.seed, name)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(s.byID.find(id))
}

// Reset removes every entry, in constant time. Their memory is freed in the background.
func (t *Table[K, T]) Reset() {
	s := t.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.byKey.count == 0 {
		return
	}
	t.plain.unchain = nil
	t.beginGeneration()
	drain := t.byKey.reset()
	s.background.Go(func() {
		s.sweep(func(visit func(*resident)) { drain(func(e *Entry[K, T]) { visit(&e.resident) }) })
	})
}

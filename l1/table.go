package l1

import (
	"hash/maphash"
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/codec"
)

const (
	minBuckets = 16
	// indexBytes is what an entry costs outside itself, on average: its slots in
	// the two indexes here, and in the window or in ristretto's two maps.
	indexBytes = 200
)

// Entry is a key and its value. The exported fields are set before Put, and not
// assigned afterwards.
type Entry[K comparable, T any] struct {
	next     atomic.Pointer[Entry[K, T]] // in its bucket
	hash     uint32                      // picks its bucket
	reported atomic.Uint32               // the epoch in which the policy last heard of it
	Key      K
	Value    T
	Name     string // the key as invalidations spell it
	table    *Table[K, T]
	// bytes is its weight, negated once it has left its table.
	bytes atomic.Int64
}

// Table holds one cache's entries, by key for readers and by name for
// invalidations. It is safe for concurrent use.
type Table[K comparable, T any] struct {
	store *Store
	seed  maphash.Seed
	// byKey is false if K holds references: equal keys could then have different
	// names, so entries are found by name only.
	byKey bool
	// buckets chains exactly the entries of byName. Its length is a power of two.
	// It is written under mu and read without. A reader that races a write may
	// miss an entry that is there, but never finds one that was dropped before.
	buckets atomic.Pointer[[]atomic.Pointer[Entry[K, T]]]
	_       [64]byte // keep what hits read apart from what puts write

	mu     sync.Mutex
	byName map[string]*Entry[K, T]
}

// NewTable returns an empty table that draws on s's budget.
func NewTable[K comparable, T any](s *Store) *Table[K, T] {
	t := &Table[K, T]{store: s, seed: maphash.MakeSeed(), byKey: codec.Flat(reflect.TypeFor[K]())}
	t.Reset()
	return t
}

// Get returns key's entry, or nil, without waiting or allocating. It can miss an
// entry while the table is being written; Find cannot.
func (t *Table[K, T]) Get(key K) *Entry[K, T] {
	if !t.byKey {
		return nil
	}
	hash := uint32(maphash.Comparable(t.seed, key))
	for e := bucket(*t.buckets.Load(), hash).Load(); e != nil; e = e.next.Load() {
		if e.hash == hash && e.Key == key {
			if e.reported.Load() != t.store.epoch.Load() {
				t.touch(e)
			}
			return e
		}
	}
	return nil
}

// Find returns the entry of that name, or nil.
func (t *Table[K, T]) Find(name string) *Entry[K, T] {
	t.mu.Lock()
	e := t.byName[name]
	t.mu.Unlock()
	if e != nil {
		t.touch(e)
	}
	return e
}

// Put adds a new entry in place of any with its name. heapBytes is what its
// fields refer to. Unless it is larger than the window, the entry stays at least
// until a window's worth of others have been put.
func (t *Table[K, T]) Put(e *Entry[K, T], heapBytes int64) {
	e.table = t
	if t.byKey {
		e.hash = uint32(maphash.Comparable(t.seed, e.Key))
	} else {
		e.hash = uint32(t.id(e))
	}
	e.bytes.Store(codec.Allocated(int(unsafe.Sizeof(*e))) + heapBytes + indexBytes)
	e.reported.Store(t.store.epoch.Load() - 1)

	t.mu.Lock()
	t.removeLocked(t.byName[e.Name])
	buckets := *t.buckets.Load()
	if 2*len(t.byName) >= len(buckets) {
		buckets = t.growLocked(buckets)
	}
	t.byName[e.Name] = e
	t.link(buckets, e)
	t.mu.Unlock()

	t.store.admit(e)
}

// Drop removes the entry of that name, if there is one.
func (t *Table[K, T]) Drop(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeLocked(t.byName[name])
}

// Reset removes every entry, in constant time. Their memory is released as new
// entries displace them.
func (t *Table[K, T]) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	buckets := make([]atomic.Pointer[Entry[K, T]], minBuckets)
	t.buckets.Store(&buckets)
	t.byName = map[string]*Entry[K, T]{}
}

func bucket[E any](buckets []atomic.Pointer[E], hash uint32) *atomic.Pointer[E] {
	return &buckets[hash&uint32(len(buckets)-1)]
}

func (t *Table[K, T]) link(buckets []atomic.Pointer[Entry[K, T]], e *Entry[K, T]) {
	head := bucket(buckets, e.hash)
	e.next.Store(head.Load())
	head.Store(e)
}

// growLocked relinks in place. A moved entry leads only to moved entries, so a
// reader caught in between still comes to an end.
func (t *Table[K, T]) growLocked(old []atomic.Pointer[Entry[K, T]]) []atomic.Pointer[Entry[K, T]] {
	buckets := make([]atomic.Pointer[Entry[K, T]], 2*len(old))
	for i := range old {
		for e := old[i].Load(); e != nil; {
			next := e.next.Load()
			t.link(buckets, e)
			e = next
		}
	}
	t.buckets.Store(&buckets)
	return buckets
}

// removeLocked reports whether e was in the table.
func (t *Table[K, T]) removeLocked(e *Entry[K, T]) bool {
	if e == nil {
		return false
	}
	present := t.byName[e.Name] == e
	if present {
		delete(t.byName, e.Name)
		link := bucket(*t.buckets.Load(), e.hash)
		for link.Load() != e {
			link = &link.Load().next
		}
		link.Store(e.next.Load())
	}
	e.next.Store(nil) // or it would keep evicted neighbours alive
	if size := e.bytes.Load(); size > 0 {
		e.bytes.Store(-size)
	}
	return present
}

func (t *Table[K, T]) touch(e *Entry[K, T]) {
	if epoch := t.store.epoch.Load(); e.reported.Load() != epoch && t.store.report(t.id(e)) {
		e.reported.Store(epoch)
	}
}

// id is the same for every entry of one name, so that a key's frequency outlives
// its values.
func (t *Table[K, T]) id(e *Entry[K, T]) uint64 { return maphash.String(t.seed, e.Name) }

func (e *Entry[K, T]) weight() (id uint64, bytes int64) {
	size := e.bytes.Load()
	return e.table.id(e), max(size, -size)
}

func (e *Entry[K, T]) dropped() bool { return e.bytes.Load() < 0 }

func (e *Entry[K, T]) leave() bool {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	return e.table.removeLocked(e)
}

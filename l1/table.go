package l1

import (
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/codec"
)

const (
	minBuckets = 16
	shortName  = 24
	// indexBytes is what an entry costs outside itself, on average: its share of the
	// buckets here, and its place in the window or in ristretto's two maps.
	indexBytes = 180
)

// Entry is a key and its value. The exported fields are set before Put, and not
// assigned after it. What a hit reads comes first, to touch few cache lines.
type Entry[K comparable, T any] struct {
	// short holds a Name that fits, and a string Key that equals it, to spare a hit a
	// trip to memory and the entry an allocation.
	short    [shortName]byte
	next     atomic.Pointer[Entry[K, T]] // in its bucket by key
	hash     uint32                      // picks that bucket
	reported atomic.Uint32               // the epoch of its last reported hit; zero if none
	Key      K
	Value    T
	Name     string // the key as invalidations spell it

	nextByName *Entry[K, T]
	table      *Table[K, T]
	weight
}

// Table holds one cache's entries, by key for readers and by name for
// invalidations. Equal keys must have equal names. It is safe for concurrent use.
type Table[K comparable, T any] struct {
	store *Store
	seed  maphash.Seed
	// byKey chains the same entries as byName, in as many buckets: a power of two.
	// It is written under mu and read without. A reader that races a write may
	// miss an entry that is there, but never finds one that was dropped before.
	byKey atomic.Pointer[[]atomic.Pointer[Entry[K, T]]]
	_     [64]byte // keep what hits read apart from what puts write

	mu     sync.Mutex
	byName []*Entry[K, T]
	count  int // at most half the number of buckets
}

// NewTable returns an empty table that draws on s's budget.
func NewTable[K comparable, T any](s *Store) *Table[K, T] {
	t := &Table[K, T]{store: s, seed: maphash.MakeSeed()}
	t.Reset()
	return t
}

// Get returns key's entry, or nil, without waiting or allocating. It can miss an
// entry while the table is being written; Find cannot.
func (t *Table[K, T]) Get(key K) *Entry[K, T] {
	hash, buckets := uint32(maphash.Comparable(t.seed, key)), *t.byKey.Load()
	for e := buckets[hash&uint32(len(buckets)-1)].Load(); e != nil; e = e.next.Load() {
		if e.hash == hash && e.Key == key {
			if e.reported.Load() != t.store.epoch.Load() {
				t.store.report(e.id, &e.reported)
			}
			return e
		}
	}
	return nil
}

// Find returns the entry of that name, or nil.
func (t *Table[K, T]) Find(name string) *Entry[K, T] {
	id := maphash.String(t.seed, name)
	t.mu.Lock()
	e := *t.linkToLocked(id, name)
	t.mu.Unlock()
	if e != nil && e.reported.Load() != t.store.epoch.Load() {
		t.store.report(id, &e.reported)
	}
	return e
}

// Put adds a new entry in place of any with its name. heapBytes is what its
// Value refers to. Unless it is larger than the window, the entry stays at least
// until a window's worth of others have been put.
func (t *Table[K, T]) Put(e *Entry[K, T], heapBytes int64) {
	e.table, e.id = t, maphash.String(t.seed, e.Name)
	e.bytes = codec.Allocated(int(unsafe.Sizeof(*e))) + e.ownNames() + heapBytes + indexBytes
	e.hash = uint32(maphash.Comparable(t.seed, e.Key))

	t.mu.Lock()
	t.removeLocked(t.linkToLocked(e.id, e.Name))
	if 2*t.count >= len(t.byName) {
		t.growLocked()
	}
	t.insertLocked(*t.byKey.Load(), e)
	t.count++
	t.mu.Unlock()

	t.store.admit(e)
}

// ownNames copies Name, which may be a part of something large, and returns the heap
// bytes that Name and Key then refer to.
func (e *Entry[K, T]) ownNames() (heapBytes int64) {
	if len(e.Name) <= shortName {
		e.Name = unsafe.String(&e.short[0], copy(e.short[:], e.Name))
	} else {
		e.Name, heapBytes = strings.Clone(e.Name), codec.Allocated(len(e.Name))
	}
	if key, ok := any(&e.Key).(*string); ok && *key == e.Name {
		*key = e.Name
		return heapBytes
	}
	return heapBytes + codec.Referenced(&e.Key)
}

// Drop removes the entry of that name, if there is one.
func (t *Table[K, T]) Drop(name string) {
	id := maphash.String(t.seed, name)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeLocked(t.linkToLocked(id, name))
}

// Reset removes every entry, in constant time. Their memory is released as new
// entries displace them.
func (t *Table[K, T]) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byKey.Store(new(make([]atomic.Pointer[Entry[K, T]], minBuckets)))
	t.byName, t.count = make([]*Entry[K, T], minBuckets), 0
}

// linkToLocked returns the link that leads to the entry of that name, or to nil.
func (t *Table[K, T]) linkToLocked(id uint64, name string) **Entry[K, T] {
	link := &t.byName[id&uint64(len(t.byName)-1)]
	for *link != nil && ((*link).id != id || (*link).Name != name) {
		link = &(*link).nextByName
	}
	return link
}

func (t *Table[K, T]) insertLocked(byKey []atomic.Pointer[Entry[K, T]], e *Entry[K, T]) {
	mask := uint64(len(byKey) - 1)
	e.nextByName, t.byName[e.id&mask] = t.byName[e.id&mask], e
	// It goes last, behind the entries that have already earned their place.
	link := &byKey[uint64(e.hash)&mask]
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
	t.byName = make([]*Entry[K, T], 2*len(old))
	byKey := make([]atomic.Pointer[Entry[K, T]], len(t.byName))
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
	*link = e.nextByName
	byKey := *t.byKey.Load()
	keyLink := &byKey[e.hash&uint32(len(byKey)-1)]
	for keyLink.Load() != e {
		keyLink = &keyLink.Load().next
	}
	keyLink.Store(e.next.Load())
	t.count--
	e.unlinkLocked()
}

// unlinkLocked keeps an entry that is still held from keeping its neighbours alive.
func (e *Entry[K, T]) unlinkLocked() {
	e.nextByName = nil
	e.next.Store(nil)
}

func (e *Entry[K, T]) wasHit() bool { return e.reported.Load() != 0 }

func (e *Entry[K, T]) leave() bool {
	t := e.table
	t.mu.Lock()
	defer t.mu.Unlock()
	link := t.linkToLocked(e.id, e.Name)
	present := *link == e
	if present {
		t.removeLocked(link)
	} else {
		e.unlinkLocked()
	}
	return present
}

func (e *Entry[K, T]) present() bool {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	return *e.table.linkToLocked(e.id, e.Name) == e
}

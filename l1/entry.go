package l1

import (
	"reflect"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/internal/value"
)

const (
	shortKey = 24
	// indexBytes is what an entry costs outside itself, on average: its share of the
	// buckets, and its place in the window or in ristretto's two maps.
	indexBytes = 170
)

// Entry is a key and its value. Value is set before Put, and not assigned after it.
// What a hit reads comes first, to touch few cache lines.
type Entry[K comparable, T any] struct {
	next     atomic.Pointer[Entry[K, T]] // in its bucket by key
	hash     uint32                      // picks that bucket
	reported atomic.Uint32               // the epoch of its last reported hit; zero if none
	key      K
	Value    T

	nextByID *Entry[K, T]
	table    *Table[K, T]
	weight
}

// NewEntry returns an entry with a zero Value. It copies a string key, which may be a
// part of something large.
func NewEntry[K comparable, T any](key K) *Entry[K, T] {
	if reflect.TypeFor[K]().Kind() == reflect.String {
		text := (*string)(unsafe.Pointer(&key))
		if len(*text) <= shortKey {
			// One allocation for both spares a hit a trip to memory.
			both := new(struct {
				text  [shortKey]byte
				entry Entry[K, T]
			})
			*text = unsafe.String(&both.text[0], copy(both.text[:], *text))
			both.entry.key, both.entry.bytes = key, value.Allocated(int(unsafe.Sizeof(*both)))+indexBytes
			return &both.entry
		}
		*text = strings.Clone(*text)
	}
	e := &Entry[K, T]{key: key}
	e.bytes = value.Allocated(int(unsafe.Sizeof(*e))) + value.Referenced(&e.key) + indexBytes
	return e
}

// Weigh adds to the heap bytes that Value refers to. Call it before Put.
func (e *Entry[K, T]) Weigh(heapBytes int64) { e.bytes += heapBytes }

func (e *Entry[K, T]) wasHit() bool { return e.reported.Load() != 0 }

func (e *Entry[K, T]) leave() bool {
	t := e.table
	t.mu.Lock()
	defer t.mu.Unlock()
	link := t.linkToLocked(e.id)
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
	return *e.table.linkToLocked(e.id) == e
}

// unlinkLocked keeps an entry that is still held from keeping its neighbours alive.
func (e *Entry[K, T]) unlinkLocked() {
	e.nextByID = nil
	e.next.Store(nil)
}

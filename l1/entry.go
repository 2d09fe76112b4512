package l1

import (
	"math"
	"reflect"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/internal/value"
)

const bucketBytes = 24 // an entry's share of the two indexes

// Entry is a key and its value. Value is set before Put, and not assigned after it.
// What a hit reads comes first, to touch few cache lines.
type Entry[K comparable, T any] struct {
	next     atomic.Pointer[Entry[K, T]] // in its bucket by key
	hash     uint32                      // picks that bucket
	reported atomic.Uint32               // the epoch of its last reported hit; zero if none
	key      K
	Value    T

	resident
}

// A resident is the part of an entry that the Store sees, whatever its table. After Put
// it is guarded by Store.mu.
type resident struct {
	nextByID atomic.Pointer[resident]
	id       uint64 // the same for every entry of one name, so frequency outlives values
	ties     *ties  // nil once it has left the Store
	bytes    uint32 // math.MaxUint32 if it is too large to count
	place    uint32 // in the window's queue, or inPolicy
}

// ties is what an entry must be taken out of when it leaves. Those without uses share one.
type ties struct {
	*generation
	uses []use
}

// NewEntry returns an entry with a zero Value. The entry keeps key, whose strings must
// belong to nobody else.
func NewEntry[K comparable, T any](key K) *Entry[K, T] {
	if reflect.TypeFor[K]().Kind() == reflect.String {
		switch length := len(*(*string)(unsafe.Pointer(&key))); {
		case length <= 24:
			return withText[K, T, [24]byte](key)
		case length <= 56:
			return withText[K, T, [56]byte](key)
		case length <= 104:
			return withText[K, T, [104]byte](key)
		}
	}
	e := &Entry[K, T]{key: key}
	e.Weigh(value.Allocated(int(unsafe.Sizeof(*e))) + value.Referenced(&e.key) + bucketBytes)
	return e
}

// withText gives an entry and its key, a string that fits the array A, one allocation. That
// spares a hit a trip to memory.
func withText[K comparable, T, A any](key K) *Entry[K, T] {
	both := new(struct {
		text  A
		entry Entry[K, T]
	})
	text, room := (*string)(unsafe.Pointer(&key)), (*byte)(unsafe.Pointer(&both.text))
	*text = unsafe.String(room, copy(unsafe.Slice(room, unsafe.Sizeof(both.text)), *text))
	both.entry.key = key
	both.entry.Weigh(value.Allocated(int(unsafe.Sizeof(*both))) + bucketBytes)
	return &both.entry
}

// Weigh adds to the heap bytes that Value refers to. Call it before Put.
func (e *Entry[K, T]) Weigh(heapBytes int64) {
	e.bytes = uint32(min(int64(e.bytes)+heapBytes, math.MaxUint32))
}

// entryOf returns the entry that r is a part of, which must have these types.
func entryOf[K comparable, T any](r *resident) *Entry[K, T] {
	var e *Entry[K, T]
	return (*Entry[K, T])(unsafe.Add(unsafe.Pointer(r), -int(unsafe.Offsetof(e.resident))))
}

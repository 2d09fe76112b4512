package l1

import (
	"slices"
	"sync/atomic"
)

const segmentBuckets = 256

type segment[E any] [segmentBuckets]atomic.Pointer[E]

// An index is a hash table whose elements hold their own links. It grows and shrinks by
// one segment at a time (linear hashing), so no write takes long, whatever its size.
//
// It is written under Store.mu. A reader without that lock may miss an element that is
// there, but never finds one that was removed before it began.
type index[E any] struct {
	// directory's length is a power of two. Its first `segments` places, which are more
	// than half, hold different segments. Each later one repeats its twin in the lower half.
	directory atomic.Pointer[[]atomic.Pointer[segment[E]]]
	_         [56]byte // keep what hits read apart from what puts write

	segments, count int
	perSegment      int // count is at most perSegment*segments
	link            func(*E) *atomic.Pointer[E]
	hash            func(*E) uint64
}

// reset empties the index. The function that it returns visits what the index held, and
// needs no lock.
func (x *index[E]) reset() (drain func(visit func(*E))) {
	directory := make([]atomic.Pointer[segment[E]], 1)
	directory[0].Store(new(segment[E]))
	old, segments := x.directory.Swap(&directory), x.segments
	x.segments, x.count = 1, 0
	return func(visit func(*E)) {
		for i := range segments {
			x.empty((*old)[i].Load(), visit)
		}
	}
}

func (x *index[E]) bucket(hash uint64) *atomic.Pointer[E] {
	directory := *x.directory.Load()
	return &directory[hash/segmentBuckets&uint64(len(directory)-1)].Load()[hash%segmentBuckets]
}

// find returns the element with that hash, or nil.
func (x *index[E]) find(hash uint64) *E {
	e := x.bucket(hash).Load()
	for e != nil && x.hash(e) != hash {
		e = x.link(e).Load()
	}
	return e
}

// linkTo returns the link that leads to e in a chain, or with nil its last link.
func (x *index[E]) linkTo(e *E, hash uint64) *atomic.Pointer[E] {
	link := x.bucket(hash)
	for link.Load() != e {
		link = x.link(link.Load())
	}
	return link
}

// chain puts e last, behind the elements that have already earned their place.
func (x *index[E]) chain(e *E) { x.linkTo(nil, x.hash(e)).Store(e) }

func (x *index[E]) insert(e *E) {
	x.chain(e)
	x.count++
	if x.count <= x.perSegment*x.segments {
		return
	}
	directory := *x.directory.Load()
	if x.segments == len(directory) {
		directory = slices.Concat(directory, directory)
		x.directory.Store(new(directory))
	}
	twin := directory[x.segments].Swap(new(segment[E]))
	x.segments++
	x.empty(twin, x.chain)
}

func (x *index[E]) remove(e *E) {
	// Its own link is cleared, so that whoever still holds e keeps no neighbour alive.
	x.linkTo(e, x.hash(e)).Store(x.link(e).Swap(nil))
	x.count--
	if x.segments == 1 || x.count >= x.perSegment*x.segments/2 {
		return
	}
	directory := *x.directory.Load()
	half := len(directory) / 2
	x.segments--
	last := directory[x.segments].Swap(directory[x.segments-half].Load())
	if x.segments == half {
		x.directory.Store(new(slices.Clone(directory[:half])))
	}
	x.empty(last, x.chain)
}

// empty unchains the elements of s, and passes each to visit.
func (x *index[E]) empty(s *segment[E], visit func(*E)) {
	for i := range s {
		for e := s[i].Swap(nil); e != nil; {
			next := x.link(e).Swap(nil)
			visit(e)
			e = next
		}
	}
}

package value

import (
	"reflect"
	"unsafe"
)

// A copier turns a shallow copy of one type into a deep one. It works on offsets
// because reflection would move every copy to the heap, on the hit path.
type copier struct {
	refs      []reference
	frozen    []frozenPart
	usesArena bool // refs has a pointer or a slice

	// For a type that a pointer or a slice refers to:
	size     uintptr
	words    []bool // which are pointers; nil if none is
	slab     int    // in an arena, or noSlab
	allocate func(n int) unsafe.Pointer
}

// A reference is a pointer, slice, map or interface inside a value.
type reference struct {
	offset   uintptr
	kind     reflect.Kind
	elem     *copier
	cloneMap func(m unsafe.Pointer, elem *copier) unsafe.Pointer
}

type frozenPart struct {
	offset uintptr
	*freezer
}

// An arena gives the small parts of one copy one allocation for each layout, since allocating is
// most of what a copy costs. Parts never overlap, and a slice's capacity ends with its length.
type arena [8]struct {
	base        unsafe.Pointer
	bytes, used uintptr
}

const (
	noSlab        = -1
	scalarSlab    = 0   // for all types without pointers, in units of 8 bytes
	largestInSlab = 512 // a larger part gains little, and would be kept alive by its neighbours
)

// slabBytes returns the room that n values take in their slab, or 0 if they do not go there.
func (c *copier) slabBytes(n int) uintptr {
	bytes := uintptr(n) * c.size
	switch {
	case c.slab == noSlab || bytes > largestInSlab:
		return 0
	case c.slab == scalarSlab:
		return (bytes + 7) &^ 7
	}
	return bytes
}

// target returns the values that the pointer or slice at p refers to.
func (r *reference) target(p unsafe.Pointer) (data unsafe.Pointer, n int) {
	data = *(*unsafe.Pointer)(p)
	if r.kind == reflect.Slice {
		return data, (*sliceHeader)(p).len
	}
	if data == nil {
		return nil, 0
	}
	return data, 1
}

// detach replaces each reference in the value at p with a copy of what it refers to.
func (c *copier) detach(p unsafe.Pointer) {
	var a arena
	c.measure(&a, p)
	c.fill(&a, p)
}

// measure adds up the room that fill will take from a.
func (c *copier) measure(a *arena, p unsafe.Pointer) {
	for i := range c.refs {
		ref := &c.refs[i]
		if ref.kind != reflect.Pointer && ref.kind != reflect.Slice {
			continue
		}
		elem := ref.elem
		data, n := ref.target(unsafe.Add(p, ref.offset))
		if bytes := elem.slabBytes(n); bytes > 0 {
			a[elem.slab].bytes += bytes
		}
		for j := 0; j < n && elem.usesArena; j++ {
			elem.measure(a, unsafe.Add(data, uintptr(j)*elem.size))
		}
	}
}

func (c *copier) fill(a *arena, p unsafe.Pointer) {
	for i := range c.refs {
		ref := &c.refs[i]
		at := unsafe.Add(p, ref.offset)
		switch ref.kind {
		case reflect.Interface:
			*(*any)(at), _ = cloneAny(*(*any)(at))
		case reflect.Map:
			if m := (*unsafe.Pointer)(at); *m != nil {
				*m = ref.cloneMap(*m, ref.elem)
			}
		default:
			data, n := ref.target(at)
			if ref.kind == reflect.Slice {
				(*sliceHeader)(at).cap = n
			}
			if n > 0 && ref.elem.size > 0 {
				*(*unsafe.Pointer)(at) = ref.elem.clone(a, data, n)
			}
		}
	}
}

// take returns room in a slab, which it allocates on first use.
func (c *copier) take(a *arena, bytes uintptr) unsafe.Pointer {
	slab := &a[c.slab]
	if slab.base == nil {
		slab.base = c.allocateSlab(slab.bytes)
	}
	slab.used += bytes
	return unsafe.Add(slab.base, slab.used-bytes)
}

func (c *copier) allocateSlab(bytes uintptr) unsafe.Pointer {
	if c.slab == scalarSlab {
		return unsafe.Pointer(unsafe.SliceData(make([]uint64, bytes/8)))
	}
	return c.allocate(int(bytes / c.size))
}

// clone returns a deep copy of the n values at from.
func (c *copier) clone(a *arena, from unsafe.Pointer, n int) (to unsafe.Pointer) {
	total := uintptr(n) * c.size
	switch bytes := c.slabBytes(n); {
	case bytes > 0:
		to = c.take(a, bytes)
	case c.slab == scalarSlab:
		clone := make([]byte, total)
		copy(clone, unsafe.Slice((*byte)(from), total))
		return unsafe.Pointer(unsafe.SliceData(clone))
	default:
		to = c.allocate(n)
	}
	if c.slab == scalarSlab {
		copy(unsafe.Slice((*byte)(to), total), unsafe.Slice((*byte)(from), total))
		return to
	}
	for start := uintptr(0); start < total; start += c.size {
		// Each pointer is stored as one, so that a collection in progress learns of it.
		for i, isPointer := range c.words {
			if at := start + uintptr(i)*word; isPointer {
				*(*unsafe.Pointer)(unsafe.Add(to, at)) = *(*unsafe.Pointer)(unsafe.Add(from, at))
			} else {
				*(*uintptr)(unsafe.Add(to, at)) = *(*uintptr)(unsafe.Add(from, at))
			}
		}
		if c.refs != nil {
			c.fill(a, unsafe.Add(to, start))
		}
		if c.frozen != nil {
			c.thaw(unsafe.Add(to, start))
		}
	}
	return to
}

// thaw decodes the frozen parts that lie inline at p. It is apart from fill since p escapes.
func (c *copier) thaw(p unsafe.Pointer) {
	for _, part := range c.frozen {
		part.thaw(unsafe.Add(p, part.offset))
	}
}

// isDecimal reports whether p is shopspring's Decimal, which is immutable by its own account,
// and is passed by value everywhere. It is not Flat, since == does not compare its digits.
func (p *plan) isDecimal() bool {
	return p.t.PkgPath() == "github.com/shopspring/decimal" && p.t.Name() == "Decimal" && p.form == byKind && !p.frozen()
}

type copierBuilder struct {
	copiers map[*plan]*copier // also unfinished ones, which recursive types need
	slabs   map[string]int    // by layout
}

func newCopier(p *plan) *copier {
	b, c := copierBuilder{map[*plan]*copier{}, map[string]int{}}, &copier{}
	b.collect(c, p, 0)
	return c
}

func (b copierBuilder) copier(p *plan) *copier {
	c := b.copiers[p]
	if c == nil {
		c = &copier{size: p.t.Size(), allocate: allocator(p.t)}
		if pointers := pointersOf(p.t); pointers != nil {
			c.slab, c.words = b.slab(layoutOf(p.t)), make([]bool, c.size/word)
			for _, offset := range pointers {
				c.words[offset/word] = true
			}
		}
		b.copiers[p] = c
		b.collect(c, p, 0)
	}
	return c
}

func (b copierBuilder) slab(layout string) int {
	if _, ok := b.slabs[layout]; !ok {
		if len(b.slabs)+1 == len(arena{}) {
			return noSlab
		}
		b.slabs[layout] = len(b.slabs) + 1
	}
	return b.slabs[layout]
}

// collect adds to c the references and frozen parts of a value that lies at offset.
func (b copierBuilder) collect(c *copier, p *plan, offset uintptr) {
	switch kind := p.t.Kind(); {
	case Flat(p.t) || p.form == omitted || p.isDecimal():
	case p.frozen():
		c.frozen = append(c.frozen, frozenPart{offset, p.freezer})
	case kind == reflect.Struct:
		for _, field := range p.parts {
			b.collect(c, field.plan, offset+field.offset)
		}
	case kind == reflect.Array:
		for i := range p.t.Len() {
			b.collect(c, p.parts[0].plan, offset+uintptr(i)*p.t.Elem().Size())
		}
	case kind == reflect.Interface:
		c.refs = append(c.refs, reference{offset: offset, kind: kind})
	case kind == reflect.Map:
		elem := p.parts[1].plan
		c.refs = append(c.refs, reference{offset, kind, b.copier(elem), mapCloner(p.t, elem)})
	default:
		c.refs, c.usesArena = append(c.refs, reference{offset, kind, b.copier(p.parts[0].plan), nil}), true
	}
}

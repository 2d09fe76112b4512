package codec

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"
	"unsafe"
)

// immutable reports whether t is known to hold only pointers that nobody writes through.
func immutable(t reflect.Type) bool {
	return t == reflect.TypeFor[time.Time]() || t == reflect.TypeFor[netip.Addr]()
}

// Flat reports whether t holds no mutable reference, so that an assignment is a
// full copy.
func Flat(t reflect.Type) bool {
	return everyLeaf(t, func(leaf reflect.Type) bool {
		return isScalar(leaf) || leaf.Kind() == reflect.String || immutable(leaf)
	})
}

func isScalar(t reflect.Type) bool { return t.Kind() <= reflect.Complex128 }

// everyLeaf reports whether ok holds for t, or else for all that t stores inline.
func everyLeaf(t reflect.Type, ok func(reflect.Type) bool) bool {
	switch {
	case ok(t):
		return true
	case t.Kind() == reflect.Array:
		return everyLeaf(t.Elem(), ok)
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			if !everyLeaf(f.Type, ok) {
				return false
			}
		}
		return true
	}
	return false
}

// A copier turns a shallow copy of one type into a deep one. It works on offsets
// because reflection would move every copy to the heap, on the hit path.
type copier struct {
	refs     []reference
	finished bool // refs is complete
}

// A reference is a slice, a map or a pointer inside a value. The functions take
// and return it by value, so that the value which holds it does not escape.
type reference struct {
	offset       uintptr
	cloneSlice   func(sliceHeader) sliceHeader       // for a slice
	clonePointer func(unsafe.Pointer) unsafe.Pointer // for a pointer, or a map, which is one
}

type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// detach replaces each reference in the value at p with a copy of what it refers to.
func (c *copier) detach(p unsafe.Pointer) {
	for i := range c.refs {
		ref := &c.refs[i]
		at := unsafe.Add(p, ref.offset)
		if ref.cloneSlice != nil {
			if s := (*sliceHeader)(at); s.cap > 0 {
				*s = ref.cloneSlice(*s)
			}
		} else if ptr := (*unsafe.Pointer)(at); *ptr != nil {
			*ptr = ref.clonePointer(*ptr)
		}
	}
}

// newCopier returns nil if t holds a reference that cannot be followed safely: an
// interface, one in a private field, whose identity may matter to its owner, or one
// that someone else's decoder could have made into a cycle.
func newCopier(t reflect.Type, foreignDecoder bool) *copier {
	b := copierBuilder{copiers: map[reflect.Type]*copier{}, foreignDecoder: foreignDecoder}
	c := b.copier(t)
	if b.refused || b.recursive && b.foreignDecoder {
		return nil
	}
	return c
}

type copierBuilder struct {
	copiers                            map[reflect.Type]*copier // also unfinished ones, which recursive types need
	refused, recursive, foreignDecoder bool
}

func (b *copierBuilder) copier(t reflect.Type) *copier {
	c := b.copiers[t]
	if c == nil {
		c = &copier{}
		b.copiers[t] = c
		b.collect(c, t, 0)
		c.finished = true
	}
	b.recursive = b.recursive || !c.finished
	return c
}

// collect adds to c the references of a t that lies at offset.
func (b *copierBuilder) collect(c *copier, t reflect.Type, offset uintptr) {
	if Flat(t) {
		return
	}
	b.foreignDecoder = b.foreignDecoder || marshallingOf(t) != nil
	switch t.Kind() {
	case reflect.Struct:
		for f := range t.Fields() {
			if !f.IsExported() && !f.Anonymous && !Flat(f.Type) {
				b.refused = true
				return
			}
			b.collect(c, f.Type, offset+f.Offset)
		}
	case reflect.Array:
		for i := range t.Len() {
			b.collect(c, t.Elem(), offset+uintptr(i)*t.Elem().Size())
		}
	case reflect.Slice:
		c.refs = append(c.refs, reference{offset: offset, cloneSlice: b.sliceCloner(t)})
	case reflect.Map:
		c.refs = append(c.refs, reference{offset: offset, clonePointer: b.mapCloner(t)})
	case reflect.Pointer:
		c.refs = append(c.refs, reference{offset: offset, clonePointer: b.pointerCloner(t.Elem())})
	default:
		b.refused = true
	}
}

func (b *copierBuilder) sliceCloner(t reflect.Type) func(sliceHeader) sliceHeader {
	size := int(t.Elem().Size())
	switch {
	case t.Elem().Kind() == reflect.String:
		return func(s sliceHeader) sliceHeader { return sliceHeader{cloneAs[string](s.data, s.len), s.len, s.len} }
	case everyLeaf(t.Elem(), isScalar): // no pointers, so the collector need not know the type
		return func(s sliceHeader) sliceHeader { return sliceHeader{cloneAs[byte](s.data, s.len*size), s.len, s.len} }
	}
	elem := b.copier(t.Elem())
	return func(s sliceHeader) sliceHeader {
		clone := reflect.MakeSlice(t, s.len, s.len)
		reflect.Copy(clone, reflect.SliceAt(t.Elem(), s.data, s.len))
		data := clone.UnsafePointer()
		for i := range s.len {
			elem.detach(unsafe.Add(data, i*size))
		}
		return sliceHeader{data, s.len, s.len}
	}
}

func cloneAs[T any](data unsafe.Pointer, n int) unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(slices.Clone(unsafe.Slice((*T)(data), n))))
}

func (b *copierBuilder) pointerCloner(t reflect.Type) func(unsafe.Pointer) unsafe.Pointer {
	elem := b.copier(t)
	return func(p unsafe.Pointer) unsafe.Pointer {
		clone := reflect.New(t)
		clone.Elem().Set(reflect.NewAt(t, p).Elem())
		elem.detach(clone.UnsafePointer())
		return clone.UnsafePointer()
	}
}

func (b *copierBuilder) mapCloner(t reflect.Type) func(unsafe.Pointer) unsafe.Pointer {
	if t.ConvertibleTo(reflect.TypeFor[map[string]string]()) {
		return func(p unsafe.Pointer) unsafe.Pointer {
			return reflect.ValueOf(maps.Clone(*(*map[string]string)(unsafe.Pointer(&p)))).UnsafePointer()
		}
	}
	keys, elems := b.copier(t.Key()), b.copier(t.Elem())
	return func(p unsafe.Pointer) unsafe.Pointer {
		original := reflect.NewAt(t, unsafe.Pointer(&p)).Elem()
		clone := reflect.MakeMapWithSize(t, original.Len())
		key, elem := reflect.New(t.Key()), reflect.New(t.Elem())
		for it := original.MapRange(); it.Next(); {
			key.Elem().SetIterKey(it)
			elem.Elem().SetIterValue(it)
			keys.detach(key.UnsafePointer())
			elems.detach(elem.UnsafePointer())
			clone.SetMapIndex(key.Elem(), elem.Elem())
		}
		return clone.UnsafePointer()
	}
}

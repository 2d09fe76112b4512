package value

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
	size, elem, shallow := int(t.Elem().Size()), b.copier(t.Elem()), shallowCloner(t.Elem())
	return func(s sliceHeader) sliceHeader {
		data := shallow(s.data, s.len)
		for i := 0; i < s.len && len(elem.refs) > 0; i++ {
			elem.detach(unsafe.Add(data, i*size))
		}
		return sliceHeader{data, s.len, s.len}
	}
}

func (b *copierBuilder) pointerCloner(t reflect.Type) func(unsafe.Pointer) unsafe.Pointer {
	elem, shallow := b.copier(t), shallowCloner(t)
	return func(p unsafe.Pointer) unsafe.Pointer {
		clone := shallow(p, 1)
		elem.detach(clone)
		return clone
	}
}

// shallowCloner returns a function that copies n values of type t to new memory. It
// needs reflection only where the collector must be told where the pointers are.
func shallowCloner(t reflect.Type) func(data unsafe.Pointer, n int) unsafe.Pointer {
	size, slice := int(t.Size()), reflect.SliceOf(t)
	switch {
	case t.Kind() == reflect.String:
		return cloneAs[string]
	case t.Kind() == reflect.Pointer:
		return cloneAs[unsafe.Pointer]
	case everyLeaf(t, isScalar):
		return func(data unsafe.Pointer, n int) unsafe.Pointer { return cloneAs[byte](data, n*size) }
	}
	return func(data unsafe.Pointer, n int) unsafe.Pointer {
		if n == 1 {
			clone := reflect.New(t)
			clone.Elem().Set(reflect.NewAt(t, data).Elem())
			return clone.UnsafePointer()
		}
		// MakeSlice and SliceAt would each allocate a header.
		from, to := sliceHeader{data, n, n}, sliceHeader{}
		clone := reflect.NewAt(slice, unsafe.Pointer(&to)).Elem()
		clone.Grow(max(n, 1)) // an empty slice must not become nil
		clone.SetLen(n)
		reflect.Copy(clone, reflect.NewAt(slice, unsafe.Pointer(&from)).Elem())
		return to.data
	}
}

func cloneAs[T any](data unsafe.Pointer, n int) unsafe.Pointer {
	clone := make([]T, n)
	copy(clone, unsafe.Slice((*T)(data), n))
	return unsafe.Pointer(unsafe.SliceData(clone))
}

// commonMaps are cloned without hashing their keys again, which reflection cannot do.
var commonMaps = map[reflect.Type]func(unsafe.Pointer) unsafe.Pointer{
	reflect.TypeFor[map[string]string]():  cloneMap[string, string],
	reflect.TypeFor[map[string]int]():     cloneMap[string, int],
	reflect.TypeFor[map[string]int64]():   cloneMap[string, int64],
	reflect.TypeFor[map[string]float64](): cloneMap[string, float64],
	reflect.TypeFor[map[string]bool]():    cloneMap[string, bool],
	reflect.TypeFor[map[int]int]():        cloneMap[int, int],
	reflect.TypeFor[map[int64]int64]():    cloneMap[int64, int64],
	reflect.TypeFor[map[int64]string]():   cloneMap[int64, string],
	reflect.TypeFor[map[string][]string](): func(p unsafe.Pointer) unsafe.Pointer {
		p = cloneMap[string, []string](p)
		lists := *(*map[string][]string)(unsafe.Pointer(&p))
		for key, list := range lists {
			lists[key] = slices.Clip(slices.Clone(list))
		}
		return p
	},
}

func cloneMap[K comparable, V any](p unsafe.Pointer) unsafe.Pointer {
	return reflect.ValueOf(maps.Clone(*(*map[K]V)(unsafe.Pointer(&p)))).UnsafePointer()
}

func (b *copierBuilder) mapCloner(t reflect.Type) func(unsafe.Pointer) unsafe.Pointer {
	if clone := commonMaps[reflect.MapOf(t.Key(), t.Elem())]; clone != nil {
		return clone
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

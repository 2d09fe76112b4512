package value

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"unsafe"
)

// immutable reports whether t is known to hold only pointers that nobody writes through.
func immutable(t reflect.Type) bool {
	return isTime(t) || t == reflect.TypeFor[netip.Addr]()
}

// Flat reports whether t holds no mutable reference, so that an assignment is a
// full copy.
func Flat(t reflect.Type) bool {
	return everyLeaf(t, func(leaf reflect.Type) bool {
		return isScalar(leaf) || leaf.Kind() == reflect.String || leaf.Size() == 0 || immutable(leaf)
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

const word = unsafe.Sizeof(uintptr(0))

// pointersOf returns the offsets of the words in a t that the collector follows.
func pointersOf(t reflect.Type) (offsets []uintptr) {
	add := func(inner []uintptr, at uintptr) {
		for _, offset := range inner {
			offsets = append(offsets, at+offset)
		}
	}
	switch {
	case isScalar(t):
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			add(pointersOf(f.Type), f.Offset)
		}
	case t.Kind() == reflect.Array:
		for i, inner := 0, pointersOf(t.Elem()); i < t.Len() && inner != nil; i++ {
			add(inner, uintptr(i)*t.Elem().Size())
		}
	case t.Kind() == reflect.Interface:
		return []uintptr{word} // after the type
	default:
		return []uintptr{0}
	}
	return offsets
}

// layoutOf names all that the runtime needs to know to allocate and move a t.
func layoutOf(t reflect.Type) string { return fmt.Sprint(t.Size(), t.Align(), pointersOf(t)) }

type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// compiled is code that serves every type of one layout, several times faster than reflection.
type compiled struct {
	allocate func(n int) unsafe.Pointer
	// These clone a map with such elements, and keys that are strings or 64-bit integers.
	cloneByString, cloneByInteger func(m unsafe.Pointer, elem *copier) unsafe.Pointer
}

var commonLayouts = map[string]compiled{}

func init() {
	type (
		pointer        = unsafe.Pointer
		pair[A, B any] struct {
			First  A
			Second B
		}
	)
	compile[struct{}]()
	compile[bool]()
	compile[uint32]()
	compile[uint64]()
	compile[pointer]()
	compile[sliceHeader]()
	compile[pair[pointer, int]]()     // a string, a decimal
	compile[pair[uintptr, pointer]]() // an interface
	compile[pair[int, sliceHeader]]() // a big.Int
}

func compile[T comparable]() {
	commonLayouts[layoutOf(reflect.TypeFor[T]())] = compiled{
		allocate:       func(n int) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(make([]T, n))) },
		cloneByString:  cloneMap[string, T],
		cloneByInteger: cloneMap[uint64, T],
	}
}

func cloneMap[K, V comparable](m unsafe.Pointer, elem *copier) unsafe.Pointer {
	clone := maps.Clone(*(*map[K]V)(unsafe.Pointer(&m)))
	if len(elem.refs) > 0 {
		var a arena
		if elem.usesArena {
			for _, v := range clone {
				elem.measure(&a, unsafe.Pointer(&v))
			}
		}
		for key, shared := range clone {
			v := shared
			elem.fill(&a, unsafe.Pointer(&v))
			if v != shared {
				clone[key] = v
			}
		}
	}
	return *(*unsafe.Pointer)(unsafe.Pointer(&clone))
}

// mapCloner returns a function that makes a deep copy of a map of type t.
func mapCloner(t reflect.Type, elemPlan *plan) func(unsafe.Pointer, *copier) unsafe.Pointer {
	key := reflect.Zero(t.Key())
	if code, ok := commonLayouts[layoutOf(t.Elem())]; ok && !elemPlan.holdsFrozen() {
		switch {
		case key.Kind() == reflect.String:
			return code.cloneByString
		case (key.CanInt() || key.CanUint()) && t.Key().Size() == 8:
			return code.cloneByInteger
		}
	}
	return func(m unsafe.Pointer, elem *copier) unsafe.Pointer {
		original := reflect.NewAt(t, unsafe.Pointer(&m)).Elem()
		clone := reflect.MakeMapWithSize(t, original.Len())
		k, x := reflect.New(t.Key()).Elem(), reflect.New(t.Elem())
		for it := original.MapRange(); it.Next(); {
			k.SetIterKey(it) // keys are flat
			x.Elem().SetIterValue(it)
			elem.detach(x.UnsafePointer())
			elem.thaw(x.UnsafePointer())
			clone.SetMapIndex(k, x.Elem())
		}
		return clone.UnsafePointer()
	}
}

// allocator returns a function that allocates n values of type t.
func allocator(t reflect.Type) func(n int) unsafe.Pointer {
	if code, ok := commonLayouts[layoutOf(t)]; ok {
		return code.allocate
	}
	slice := reflect.SliceOf(t)
	return func(n int) unsafe.Pointer {
		if n == 1 {
			return reflect.New(t).UnsafePointer()
		}
		var s sliceHeader // MakeSlice would allocate this too
		reflect.NewAt(slice, unsafe.Pointer(&s)).Elem().Grow(n)
		return s.data
	}
}

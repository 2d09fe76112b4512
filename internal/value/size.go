package value

import (
	"math/bits"
	"reflect"
)

// Allocated estimates the heap bytes that an allocation of n bytes takes, once
// the runtime has rounded it up to a size class or to whole pages.
func Allocated(n int) int64 {
	const largestClass, page = 32 << 10, 8 << 10
	step := 8
	switch {
	case n > largestClass:
		step = page
	case n > 24:
		step = max(16, 1<<(bits.Len(uint(n))-4))
	}
	return int64((n + step - 1) / step * step)
}

// Referenced estimates the heap bytes that *v refers to, beyond its own size.
func Referenced[T any](v *T) int64 { return referenced(reflect.ValueOf(v).Elem(), 0, false) }

// referenced measures a value that someone else has decoded. Unless its type is copyable, it
// does not follow private pointers, which may lead to what the whole process shares, nor far
// more references than the encoded bytes can account for, which would be a cycle.
func referenced(v reflect.Value, encodedBytes int, copyable bool) int64 {
	m := measurer{allowance: 64 + encodedBytes, copyable: copyable}
	m.add(v, 0)
	if m.partial {
		return m.size + 2*int64(encodedBytes) // for the parts that it could not see
	}
	return m.size
}

type measurer struct {
	size      int64
	partial   bool
	copyable  bool
	allowance int // references that may still be followed
}

func (m *measurer) add(v reflect.Value, depth int) {
	if kind := v.Kind(); kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
		m.allowance--
	}
	if depth > maxDepth || m.allowance < 0 && !m.copyable {
		m.partial = true
		return
	}
	switch t := v.Type(); t.Kind() {
	case reflect.String:
		m.size += Allocated(v.Len())
	case reflect.Struct:
		if !immutable(t) {
			for i := range v.NumField() {
				m.add(v.Field(i), depth+1)
			}
		}
	case reflect.Slice:
		m.size += Allocated(v.Cap() * int(t.Elem().Size()))
		fallthrough
	case reflect.Array:
		if !isScalar(t.Elem()) {
			for i := range v.Len() {
				m.add(v.Index(i), depth+1)
			}
		}
	case reflect.Pointer, reflect.Interface, reflect.Map:
		m.follow(v, depth+1)
	}
}

func (m *measurer) follow(v reflect.Value, depth int) {
	switch {
	case v.IsNil():
	case !v.CanInterface() && !m.copyable:
		m.partial = true
	case v.Kind() == reflect.Map:
		m.size += mapSize(v.Type(), v.Len())
		for it := v.MapRange(); it.Next(); {
			m.add(it.Key(), depth)
			m.add(it.Value(), depth)
		}
	default:
		m.size += Allocated(int(v.Elem().Type().Size()))
		m.add(v.Elem(), depth)
	}
}

// mapSize follows the runtime's layout: a header, and a power of two of slots, at
// most 7/8 full, with a control byte each. A large key or element lies outside its slot.
func mapSize(t reflect.Type, n int) int64 {
	const header, group, largestInSlot, pointer = 48, 8, 128, 8
	if n == 0 {
		return header
	}
	slots := group
	if n > group {
		slots = 1 << bits.Len(uint(n*8/7-1))
	}
	size, slot := int64(header), 0
	for _, part := range []reflect.Type{t.Key(), t.Elem()} {
		if bytes := int(part.Size()); bytes > largestInSlot {
			size, slot = size+int64(n)*Allocated(bytes), slot+pointer
		} else {
			slot += bytes
		}
	}
	slot = (slot + t.Key().Align() - 1) &^ (t.Key().Align() - 1)
	return size + Allocated(slots*(slot+1))
}

package value

import (
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

// A part that someone else's code decodes, and that is not copyable, is stored frozen: as its
// encoded bytes, which each copy decodes again. The rest of the value is copied as usual.
//
// A frozen part is zero but for its first pointer word, which points to the bytes as a string.
// So a stored value is no larger than its type, and only a copier may look at one.
type freezer struct {
	t      reflect.Type
	slot   uintptr // the offset of that word; a type that is not Flat has one
	decode func(encoded string, into reflect.Value) error
}

func newFreezer(t reflect.Type, decode func(string, reflect.Value) error) *freezer {
	return &freezer{t, pointersOf(t)[0], decode}
}

func (p *plan) frozen() bool { return !p.copyable && (p.own != nil || p.form == converted) }

// holdsFrozen reports whether a frozen part lies inline in p's values.
func (p *plan) holdsFrozen() bool {
	inline := !p.copyable && (p.t.Kind() == reflect.Struct || p.t.Kind() == reflect.Array)
	return p.frozen() || inline && slices.ContainsFunc(p.parts, func(inner part) bool { return inner.holdsFrozen() })
}

func planFreezing(p *plan) {
	decode := p.decode
	p.freezer = newFreezer(p.t, func(encoded string, into reflect.Value) error {
		_, err := p.unmarshal(encoded, into, false)
		return err
	})
	p.decode = func(d *decoder, v reflect.Value) error {
		if !d.freezes {
			return decode(d, v)
		}
		from, heapBytes := d.rest(), d.heapBytes
		d.freezes = false
		err := decode(d, v) // so that a bad payload fails now, and not in each copy
		d.freezes = true
		d.heapBytes = heapBytes + p.freezer.freeze(v, from[:len(from)-len(d.rest())])
		return err
	}
}

// freeze replaces v with the bytes that it was decoded from, and returns their size on the heap.
func (f *freezer) freeze(v reflect.Value, encoded string) int64 {
	if v.IsZero() {
		return 0
	}
	v.SetZero()
	*(**string)(unsafe.Add(v.Addr().UnsafePointer(), f.slot)) = new(strings.Clone(encoded))
	return Allocated(len(encoded)) + int64(unsafe.Sizeof(encoded))
}

// thaw decodes the frozen part at p in place. It panics if the decoder has changed its mind.
func (f *freezer) thaw(p unsafe.Pointer) {
	slot := (**string)(unsafe.Add(p, f.slot))
	if encoded := *slot; encoded != nil {
		*slot = nil
		if err := f.decode(*encoded, reflect.NewAt(f.t, p).Elem()); err != nil {
			panic(err)
		}
	}
}

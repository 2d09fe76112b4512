package value

import (
	"bytes"
	"reflect"
	"slices"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// planStruct writes fields by position. Their names are in the fingerprint.
func planStruct(p *plan) {
	fields := p.parts
	for _, f := range fields {
		p.width += f.width
	}
	p.encode = func(e *encoder, v reflect.Value) error {
		e.array(len(fields))
		for i := range fields {
			f := &fields[i]
			if err := f.encode(e, exposed(v.Field(f.index))); err != nil {
				return within(f.step, err)
			}
		}
		return nil
	}
	p.decode = func(d *decoder, v reflect.Value) error {
		err := d.expectArray(len(fields))
		for i := 0; i < len(fields) && err == nil; i++ {
			err = fields[i].decode(d, exposed(v.Field(fields[i].index)))
		}
		return err
	}
}

// exposed returns an addressable field as settable, even if it is private.
func exposed(f reflect.Value) reflect.Value {
	if !f.CanSet() {
		f = unsealed(f) // out of line, so that the usual case is inlined
	}
	return f
}

func unsealed(f reflect.Value) reflect.Value {
	return reflect.NewAt(f.Type(), unsafe.Pointer(f.UnsafeAddr())).Elem()
}

// addressable returns a shallow copy of what a map or an interface holds.
func addressable(v reflect.Value) reflect.Value {
	clone := reflect.New(v.Type()).Elem()
	clone.Set(v)
	return clone
}

func encodeElements(e *encoder, elem *plan, v reflect.Value) error {
	n := v.Len()
	err := e.reserve(n * elem.width)
	e.array(n)
	for i := 0; i < n && err == nil; i++ {
		err = e.nested(elem, v.Index(i))
	}
	if err != nil {
		return within("[]", err)
	}
	return nil
}

func decodeElements(d *decoder, elem *plan, v reflect.Value) (err error) {
	for i := 0; i < v.Len() && err == nil; i++ {
		err = d.nested(elem, v.Index(i))
	}
	return err
}

func planArray(p, elem *plan) {
	p.width += p.t.Len() * elem.width
	p.encode = func(e *encoder, v reflect.Value) error { return encodeElements(e, elem, v) }
	p.decode = func(d *decoder, v reflect.Value) error {
		if err := d.expectArray(v.Len()); err != nil {
			return err
		}
		return decodeElements(d, elem, v)
	}
}

func nilable(t reflect.Type) bool {
	return reflect.Chan <= t.Kind() && t.Kind() <= reflect.Slice || t.Kind() == reflect.UnsafePointer
}

// planNilable sets up a type whose nil value is written as msgpack's nil.
func planNilable(p *plan, encode func(*encoder, reflect.Value) error, decode func(*decoder, reflect.Value) error) {
	p.encode = func(e *encoder, v reflect.Value) error {
		if v.IsNil() {
			return e.EncodeNil()
		}
		if p.copyable || v.Kind() == reflect.Interface || v.Kind() == reflect.Slice && v.Len() == 0 { // no cycle begins here
			return encode(e, v)
		}
		return e.follow(p, v, encode)
	}
	p.decode = func(d *decoder, v reflect.Value) error {
		if d.peek() == msgpcode.Nil {
			return d.DecodeNil()
		}
		return decode(d, v)
	}
}

func planSlice(p, elem *plan) {
	planNilable(p, func(e *encoder, v reflect.Value) error {
		return encodeElements(e, elem, v)
	}, func(d *decoder, v reflect.Value) error {
		n, err := d.DecodeArrayLen()
		if err != nil || d.spend(n, elem.width) != nil {
			return errMalformed
		}
		if n == 0 {
			v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		}
		v.Grow(n)
		v.SetLen(n)
		v.SetCap(n) // so that callers who share the value can each append to it
		d.heapBytes += Allocated(n * int(v.Type().Elem().Size()))
		return decodeElements(d, elem, v)
	})
}

func planMap(p, key, elem *plan) {
	t := p.t
	planNilable(p, func(e *encoder, v reflect.Value) error {
		if err := e.reserve(v.Len() * (key.width + elem.width)); err != nil {
			return err
		}
		k, x := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		_ = e.EncodeMapLen(v.Len())
		first := len(e.entries)
		for it := v.MapRange(); it.Next(); {
			k.SetIterKey(it)
			x.SetIterValue(it)
			start := e.buffer.Len()
			e.inKey = true
			err := key.encode(e, k)
			e.inKey = false
			if err != nil {
				return within("[key]", err)
			}
			if err := e.nested(elem, x); err != nil {
				return within("[]", err)
			}
			e.entries = append(e.entries, span{start, e.buffer.Len()})
		}
		e.sortEntries(first)
		return nil
	}, func(d *decoder, v reflect.Value) error {
		n, err := d.DecodeMapLen()
		if err != nil || d.spend(n, key.width+elem.width) != nil {
			return errMalformed
		}
		v.Set(reflect.MakeMapWithSize(t, n))
		d.heapBytes += mapSize(t, n)
		k, x := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		for range n {
			k.SetZero()
			x.SetZero()
			if err := key.decode(d, k); err != nil {
				return err
			}
			if err := d.nested(elem, x); err != nil {
				return err
			}
			v.SetMapIndex(k, x)
		}
		return nil
	})
}

// A span is a part of an encoder's buffer.
type span struct{ start, end int }

// sortEntries reorders the entries of the map just written, which are e.entries[first:], by
// their bytes. Equal maps then have equal payloads.
func (e *encoder) sortEntries(first int) {
	entries, written := e.entries[first:], e.buffer.Bytes()
	e.entries = e.entries[:first]
	if len(entries) < 2 {
		return
	}
	start := entries[0].start
	slices.SortFunc(entries, func(a, b span) int { return bytes.Compare(written[a.start:a.end], written[b.start:b.end]) })
	e.scratch = slices.Grow(e.scratch[:0], len(written)-start)
	for _, entry := range entries {
		e.scratch = append(e.scratch, written[entry.start:entry.end]...)
	}
	copy(written[start:], e.scratch)
}

// planPointer boxes a target that can itself be nil, to tell the two nils apart.
func planPointer(p, elem *plan) {
	t, boxed := p.t, nilable(elem.t)
	planNilable(p, func(e *encoder, v reflect.Value) error {
		if boxed {
			e.array(1)
		}
		return e.nested(elem, v.Elem())
	}, func(d *decoder, v reflect.Value) error {
		// The pointer's own width has paid for the target's first byte.
		if boxed && d.expectArray(1) != nil || d.spend(1, elem.width-1) != nil {
			return errMalformed
		}
		v.Set(reflect.New(t.Elem()))
		d.heapBytes += Allocated(int(t.Elem().Size()))
		return d.nested(elem, v.Elem())
	})
}

package value

import (
	"bytes"
	"math"
	"reflect"
	"unsafe"
)

// A comparison is reflect.DeepEqual, except that it knows times, NaNs, functions and fields
// that are left out.
type comparison struct{ begun map[pairing]bool }

type pairing struct {
	t    reflect.Type
	a, b unsafe.Pointer
	len  int
}

// same takes addressable values of one type.
func (c *comparison) same(a, b reflect.Value) bool {
	switch t := a.Type(); {
	case isTime(t):
		return sameTime(*timeIn(a), *timeIn(b))
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			if !leftOut(t.Field(i)) && !c.same(exposed(a.Field(i)), exposed(b.Field(i))) {
				return false
			}
		}
		return true
	case t.Kind() == reflect.Array:
		return c.sameElements(a, b)
	case a.CanFloat():
		return math.Float64bits(a.Float()) == math.Float64bits(b.Float())
	case !nilable(t):
		return a.Equal(b)
	case a.IsNil() || b.IsNil():
		return a.IsNil() == b.IsNil()
	case t.Kind() == reflect.Interface:
		return a.Elem().Type() == b.Elem().Type() && c.same(addressable(a.Elem()), addressable(b.Elem()))
	case t.Kind() == reflect.Func: // one closure, and not just the same code
		return *(*unsafe.Pointer)(a.Addr().UnsafePointer()) == *(*unsafe.Pointer)(b.Addr().UnsafePointer())
	case IsBytes(t):
		return bytes.Equal(a.Bytes(), b.Bytes())
	}
	return c.sameTargets(a, b)
}

func (c *comparison) sameElements(a, b reflect.Value) bool {
	for i := range a.Len() {
		if !c.same(a.Index(i), b.Index(i)) {
			return false
		}
	}
	return true
}

func (c *comparison) sameTargets(a, b reflect.Value) bool {
	pair := pairing{t: a.Type(), a: a.UnsafePointer(), b: b.UnsafePointer()}
	if a.Kind() == reflect.Slice || a.Kind() == reflect.Map {
		pair.len = a.Len()
		if pair.len != b.Len() {
			return false
		}
	}
	if pair.a == pair.b || c.begun[pair] {
		return true
	}
	if c.begun == nil {
		c.begun = map[pairing]bool{}
	}
	c.begun[pair] = true
	switch a.Kind() {
	case reflect.Pointer:
		return c.same(a.Elem(), b.Elem())
	case reflect.Slice:
		return c.sameElements(a, b)
	case reflect.Map:
		for it := a.MapRange(); it.Next(); {
			if x := b.MapIndex(it.Key()); !x.IsValid() || !c.same(addressable(it.Value()), addressable(x)) {
				return false
			}
		}
		return true
	}
	return false // another channel
}

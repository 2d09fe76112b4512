package value

import (
	"fmt"
	"reflect"
	"sync"
	"time"
)

// A plan encodes and decodes one type as msgpack. The values that it is given
// are addressable, and decode is given a zero one.
type plan struct {
	encode func(*encoder, reflect.Value) error
	decode func(*decoder, reflect.Value) error
	width  int // the fewest bytes that a value takes; at least 1
}

var plans sync.Map // reflect.Type to *plan; only finished plans

func planFor(t reflect.Type) (*plan, error) {
	if p, ok := plans.Load(t); ok {
		return p.(*plan), nil
	}
	b := planner{plans: map[reflect.Type]*plan{}}
	p := b.plan(t, t.String())
	if b.err != nil {
		return nil, b.err
	}
	plans.Store(t, p)
	return p, nil
}

type planner struct {
	plans map[reflect.Type]*plan // also unfinished ones, which recursive types need
	err   error                  // the first refusal
}

// plan prepares for t, which errors call by path.
func (b *planner) plan(t reflect.Type, path string) *plan {
	if p := b.plans[t]; p != nil {
		return p
	}
	p := &plan{width: 1}
	b.plans[t] = p
	if t == reflect.TypeFor[time.Time]() {
		p.encode, p.decode = encodeTime, decodeTime
	} else if m := marshallingOf(t); m != nil {
		p.encode, p.decode = m.encode, m.decode
	} else if !planScalar(p, t) {
		b.planComposite(p, t, path)
	}
	return p
}

func (b *planner) refuse(path, problem, remedy string) {
	if b.err == nil {
		b.err = fmt.Errorf("%s %s, so it would not come back unchanged: %s, tag the field `msgpack:\"-\"`, "+
			"give its type MarshalBinary and UnmarshalBinary methods, or choose another codec", path, problem, remedy)
	}
}

func (b *planner) planComposite(p *plan, t reflect.Type, path string) {
	switch t.Kind() {
	case reflect.Struct:
		b.planStruct(p, t, path)
	case reflect.Array:
		planArray(p, t, b.plan(t.Elem(), path+"[]"))
	case reflect.Slice:
		planSlice(p, b.plan(t.Elem(), path+"[]"))
	case reflect.Map:
		if !Flat(t.Key()) {
			b.refuse(path, "has keys that are compared by address", "use plain keys")
		}
		planMap(p, t, b.plan(t.Key(), path+"[key]"), b.plan(t.Elem(), path+"[]"))
	case reflect.Pointer:
		planPointer(p, t, b.plan(t.Elem(), path))
	case reflect.Interface:
		b.refuse(path, "is an interface", "use a concrete type")
	default:
		b.refuse(path, "is a "+t.Kind().String(), "use a type that holds data")
	}
}

// planStruct writes fields by position. Their names are in the fingerprint.
func (b *planner) planStruct(p *plan, t reflect.Type, path string) {
	type field struct {
		index int
		*plan
	}
	var fields []field
	for f := range t.Fields() {
		if f.Tag.Get("msgpack") == "-" || f.Name == "_" || !f.IsExported() && f.Type.Size() == 0 {
			continue
		}
		// Reflection can still reach the exported fields of an embedded struct.
		embedded := f.Anonymous && f.Type.Kind() == reflect.Struct && marshallingOf(f.Type) == nil
		if !f.IsExported() && !embedded {
			b.refuse(path+"."+f.Name, "is not exported", "export it")
			return
		}
		fp := b.plan(f.Type, path+"."+f.Name)
		fields = append(fields, field{f.Index[0], fp})
		p.width += fp.width
	}
	p.encode = func(e *encoder, v reflect.Value) error {
		err := e.EncodeArrayLen(len(fields))
		for i := 0; i < len(fields) && err == nil; i++ {
			err = fields[i].encode(e, v.Field(fields[i].index))
		}
		return err
	}
	p.decode = func(d *decoder, v reflect.Value) error {
		err := d.expectArray(len(fields))
		for i := 0; i < len(fields) && err == nil; i++ {
			err = fields[i].decode(d, v.Field(fields[i].index))
		}
		return err
	}
}

func encodeElements(e *encoder, elem *plan, v reflect.Value) error {
	err := e.EncodeArrayLen(v.Len())
	for i := 0; i < v.Len() && err == nil; i++ {
		err = e.nested(elem, v.Index(i))
	}
	return err
}

func decodeElements(d *decoder, elem *plan, v reflect.Value) (err error) {
	for i := 0; i < v.Len() && err == nil; i++ {
		err = d.nested(elem, v.Index(i))
	}
	return err
}

func planArray(p *plan, t reflect.Type, elem *plan) {
	p.width += t.Len() * elem.width
	p.encode = func(e *encoder, v reflect.Value) error { return encodeElements(e, elem, v) }
	p.decode = func(d *decoder, v reflect.Value) error {
		if err := d.expectArray(v.Len()); err != nil {
			return err
		}
		return decodeElements(d, elem, v)
	}
}

// planNilable sets up a type whose nil value is written as msgpack's nil.
func planNilable(p *plan, encode func(*encoder, reflect.Value) error, decode func(*decoder, reflect.Value) error) {
	p.encode = func(e *encoder, v reflect.Value) error {
		if v.IsNil() {
			return e.EncodeNil()
		}
		return encode(e, v)
	}
	p.decode = func(d *decoder, v reflect.Value) error {
		if d.skipNil() {
			return nil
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

func planMap(p *plan, t reflect.Type, key, elem *plan) {
	planNilable(p, func(e *encoder, v reflect.Value) error {
		k, x := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		err := e.EncodeMapLen(v.Len())
		for it := v.MapRange(); err == nil && it.Next(); {
			k.SetIterKey(it)
			x.SetIterValue(it)
			if err = key.encode(e, k); err == nil {
				err = e.nested(elem, x)
			}
		}
		return err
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

// planPointer boxes a target that can itself be nil, to tell the two nils apart.
func planPointer(p *plan, t reflect.Type, elem *plan) {
	kind := t.Elem().Kind()
	boxed := kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map
	planNilable(p, func(e *encoder, v reflect.Value) error {
		if boxed {
			if err := e.EncodeArrayLen(1); err != nil {
				return err
			}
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

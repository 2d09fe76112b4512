package value

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// A Rule is the user's word on how a type is carried. It is trusted, not verified.
type Rule struct {
	Type reflect.Type
	// Implementers extends the rule to the types that implement Type, if that is an interface.
	Implementers bool

	// Without a StandIn, the rule leaves out these fields of the type, or if there are none, all of it.
	Fields []string

	// StandIn is the type that is stored instead. To and From get pointers to the two.
	StandIn  reflect.Type
	To, From func(value, standIn any) error
	Codec    Codec // the one that To and From call, if any
}

func (r Rule) validate() error {
	if r.Type == nil {
		return errors.New("a codec.Rule must come from codec.As, codec.For or codec.Omit, with no nil argument")
	}
	for _, name := range r.Fields {
		found := r.Type.Kind() == reflect.Interface
		if r.Type.Kind() == reflect.Struct {
			f, ok := r.Type.FieldByName(name)
			found = ok && len(f.Index) == 1
		}
		if !found {
			return fmt.Errorf("codec.Omit: %s is not a struct that declares a field %q", r.Type, name)
		}
	}
	return nil
}

func (r Rule) matches(t reflect.Type) bool {
	return t == r.Type || r.extends() && t.Implements(r.Type) && !Embeds(t, r.Type)
}

func (r Rule) extends() bool { return r.Implementers && r.Type.Kind() == reflect.Interface }

func (r Rule) omitsField(t reflect.Type, f reflect.StructField) bool {
	return slices.Contains(r.Fields, f.Name) && (t == r.Type || r.extends() && reflect.PointerTo(t).Implements(r.Type))
}

// Embeds reports whether t, or what it points to, may have the methods of iface from an
// embedded field. Such methods would encode that field and lose the others.
func Embeds(t, iface reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if f.Anonymous && (f.Type.Implements(iface) || reflect.PointerTo(f.Type).Implements(iface)) {
				return true
			}
		}
	}
	return false
}

// convert also converts back, so that no reader is left with a stand-in that it cannot use.
func (r Rule) convert(value, standIn, scratch any) (err error) {
	defer recoverInto(&err)
	if err := r.To(value, standIn); err != nil {
		return err
	}
	return r.From(scratch, standIn)
}

// planRule boxes the stand-in, to tell a nil one from a nil value, which the rule never sees.
func (b *planner) planRule(p *plan, r Rule) {
	if r.StandIn == nil {
		p.omit()
		return
	}
	if err := check(r.Codec, p.t); err != nil {
		p.refuse(fmt.Sprintf("does not suit its rule (%v)", err))
		return
	}
	p.form, p.note = converted, fmt.Sprintf("%T", r.Codec)
	standIn := p.add(part{plan: b.plan(r.StandIn)})
	p.encode = func(e *encoder, v reflect.Value) error {
		s := reflect.New(r.StandIn)
		if r.convert(v.Addr().Interface(), s.Interface(), reflect.New(p.t).Interface()) != nil {
			return lossy("(%s) makes its rule fail", p.t)
		}
		e.array(1)
		return e.nested(standIn, s.Elem())
	}
	p.decode = func(d *decoder, v reflect.Value) error {
		s, heapBytes, before, freezes := reflect.New(r.StandIn), d.heapBytes, len(d.rest()), d.freezes
		err := d.expectArray(1)
		if err == nil {
			d.freezes = false // From reads the stand-in
			err = d.nested(standIn, s.Elem())
			d.freezes = freezes
		}
		if err == nil {
			err = r.From(v.Addr().Interface(), s.Interface())
		}
		d.heapBytes = heapBytes + referenced(v, before-len(d.rest()), false)
		return err
	}
	if nilable(p.t) {
		planNilable(p, p.encode, p.decode)
	}
}

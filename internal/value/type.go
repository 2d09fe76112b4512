// Package value works out what a cache's value type allows: whether it survives the trip
// to Redis, how to tell it from other types, and the cheapest way to give each caller a copy.
package value

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"
)

// Errors of Encode for a value that is good, but cannot be stored.
var (
	ErrLossy    = errors.New("the value would not come back unchanged")
	ErrTooLarge = errors.New("the value is too large to store")
)

// ErrForeign is Decode's error for a payload that is sound, but from which this process cannot
// rebuild the value that its writer had.
var ErrForeign = errors.New("the value cannot be rebuilt here")

// Codec is codec.Codec.
type Codec interface {
	Marshal(ptr any) ([]byte, error)
	Unmarshal(data []byte, ptr any) error
}

func check(c Codec, t reflect.Type) error {
	if checker, ok := c.(interface{ Check(reflect.Type) error }); ok {
		return checker.Check(t)
	}
	return nil
}

// Options says how a cache treats its values.
type Options struct {
	Codec    Codec
	Version  int    // goes into the fingerprint
	KeyShape string // goes into the fingerprint, unless it is empty
	NoCopy   bool   // callers share the stored value
	MaxBytes int    // bounds a payload, unless it is zero
}

// Type is what a cache needs to know about V, worked out once.
type Type[V any] struct {
	codec       Codec
	maxBytes    int
	fingerprint uint64

	plan     *plan    // set if codec is Msgpack, which then needs no copies as []byte
	copyable bool     // see plan.copyable
	copier   *copier  // nil if assignment is all the copying that V needs
	thaws    bool     // a copy may run someone else's decoder
	whole    *freezer // set if V is stored frozen, since only another codec can rebuild it
}

// Examine prepares for values of type V, or says why the codec cannot carry them.
func Examine[V any](o Options) (*Type[V], error) {
	rt := reflect.TypeFor[V]()
	if err := check(o.Codec, rt); err != nil {
		return nil, err
	}
	t := &Type[V]{codec: o.Codec, maxBytes: o.MaxBytes}
	var p *plan
	if m, ok := o.Codec.(interface {
		planFor(reflect.Type) (*plan, error)
	}); ok {
		p, _ = m.planFor(rt) // the check has passed
		t.plan = p
	} else {
		p = newPlans(nil, rt)[0]
	}
	t.fingerprint, t.copyable = fingerprint(rt, t.plan, o), p.copyable
	switch {
	case o.NoCopy || Flat(rt):
	case t.plan != nil || p.copyable:
		t.copier, t.thaws = newCopier(p), p.traits&freezes != 0
	default:
		t.whole = newFreezer(rt, t.unmarshal)
		t.copier, t.thaws = &copier{frozen: []frozenPart{{0, t.whole}}}, true
	}
	if t.copier != nil && len(t.copier.refs)+len(t.copier.frozen) == 0 {
		t.copier, t.thaws = nil, false
	}
	return t, nil
}

// Fingerprint identifies V's field names and types, the codec, the version and the key's shape.
func (t *Type[V]) Fingerprint() uint64 { return t.fingerprint }

// Encode returns the payload for v. Equal values have equal payloads, unless someone
// else's marshalling says otherwise.
func (t *Type[V]) Encode(v V) (payload string, err error) {
	defer recoverInto(&err)
	if t.plan != nil {
		return t.plan.marshal(reflect.ValueOf(&v).Elem(), t.maxBytes)
	}
	data, err := t.codec.Marshal(&v)
	if err == nil && t.maxBytes > 0 && len(data) > t.maxBytes {
		return "", ErrTooLarge
	}
	return string(data), err
}

// Stored is a decoded value that callers get copies of. It is never changed.
type Stored[V any] struct {
	value V // parts of it may be frozen, unless the Type Shares
}

// Shared returns s's value itself. Only a Type that Shares may call it.
func (s *Stored[V]) Shared() *V { return &s.value }

// Shares reports whether assigning a stored value is all the copying that it needs.
func (t *Type[V]) Shares() bool { return t.copier == nil }

// Decode fills the zero Stored s from a payload, and returns an estimate of the
// heap bytes that s then refers to.
func (t *Type[V]) Decode(payload string, s *Stored[V]) (heapBytes int64, err error) {
	defer recoverInto(&err)
	v := reflect.ValueOf(&s.value).Elem()
	if t.plan != nil {
		return t.plan.unmarshal(payload, v, t.thaws)
	}
	err = t.unmarshal(payload, v)
	if t.whole != nil {
		return t.whole.freeze(v, payload), err
	}
	return referenced(v, len(payload), t.copyable), err
}

func (t *Type[V]) unmarshal(payload string, into reflect.Value) error {
	return t.codec.Unmarshal([]byte(payload), into.Addr().Interface())
}

// Copy returns s's value, in a form that its receiver may change.
func (t *Type[V]) Copy(s *Stored[V]) (v V, err error) {
	if t.thaws {
		return t.thawedCopy(s)
	}
	v = s.value
	if t.copier != nil {
		t.copier.detach(unsafe.Pointer(&v))
	}
	return v, nil
}

func (t *Type[V]) thawedCopy(s *Stored[V]) (_ V, err error) {
	defer recoverInto(&err)
	v := s.value
	t.copier.detach(unsafe.Pointer(&v))
	t.copier.thaw(unsafe.Pointer(&v))
	return v, nil
}

func recoverInto(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("codec panicked: %v", r)
	}
}

// Package value works out what a cache's value type allows: whether it survives the trip
// to Redis, how to tell it from other types, and the cheapest way to give each caller a copy.
package value

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unsafe"
)

// Errors of Encode for a value that is good, but cannot be stored.
var (
	ErrLossy    = errors.New("the value would not come back unchanged")
	ErrTooLarge = errors.New("the value is too large to store")
)

// Codec is codec.Codec.
type Codec interface {
	Marshal(ptr any) ([]byte, error)
	Unmarshal(data []byte, ptr any) error
}

// Type is what a cache needs to know about V, worked out once.
type Type[V any] struct {
	codec       Codec
	plan        *plan // set if codec is Msgpack, which then needs no copies as []byte
	fingerprint uint64

	// At most one of these is set. With neither, assignment is a safe copy.
	copier  *copier // prepared for V
	decodes bool    // V holds references that only its codec can rebuild
}

// Options says how a cache treats its values.
type Options struct {
	Codec   Codec
	Version int  // goes into the fingerprint
	NoCopy  bool // callers share the stored value
	// KeyShape goes into the fingerprint, unless it is empty.
	KeyShape string
	// MaxBytes bounds a payload, unless it is zero.
	MaxBytes int
}

// Examine prepares for values of type V, or says why the codec cannot carry them.
func Examine[V any](o Options) (*Type[V], error) {
	rt := reflect.TypeFor[V]()
	if checker, ok := o.Codec.(interface{ Check(reflect.Type) error }); ok {
		if err := checker.Check(rt); err != nil {
			return nil, err
		}
	}
	t := &Type[V]{codec: o.Codec, fingerprint: fingerprint(rt, o)}
	if _, ok := o.Codec.(interface{ planned() }); ok {
		t.plan, _ = planFor(rt) // Check has passed
	}
	if !o.NoCopy && !Flat(rt) {
		t.copier = newCopier(rt, t.plan == nil)
		t.decodes = t.copier == nil
	}
	return t, nil
}

// Fingerprint identifies V's field names and types, the codec and the version.
func (t *Type[V]) Fingerprint() uint64 { return t.fingerprint }

// Encode returns the payload for v.
func (t *Type[V]) Encode(v V) (payload string, err error) {
	defer recoverInto(&err)
	if t.plan != nil {
		return t.plan.marshal(reflect.ValueOf(&v).Elem())
	}
	data, err := t.codec.Marshal(&v)
	return string(data), err
}

// Stored is a decoded value that callers get copies of. It is never changed.
type Stored[V any] struct {
	value   V       // zero if the Type decodes each copy
	payload *string // nil unless it does
}

// Shared returns s's value itself, for a Type that Shares.
func (s *Stored[V]) Shared() *V { return &s.value }

// Shares reports whether assigning a stored value is all the copying that it needs.
func (t *Type[V]) Shares() bool { return t.copier == nil && !t.decodes }

// Decode fills the zero Stored s from a payload, and returns an estimate of the
// heap bytes that s then refers to.
func (t *Type[V]) Decode(payload string, s *Stored[V]) (heapBytes int64, err error) {
	if t.decodes {
		s.payload = new(strings.Clone(payload))
		_, err := t.decode(payload)
		return Allocated(len(payload)) + int64(unsafe.Sizeof(payload)), err
	}
	if heapBytes, err = t.unmarshal(payload, &s.value); err == nil && t.plan == nil {
		heapBytes = referenced(reflect.ValueOf(&s.value).Elem(), len(payload))
	}
	return heapBytes, err
}

// Copy returns s's value, in a form that its receiver may change.
func (t *Type[V]) Copy(s *Stored[V]) (v V, err error) {
	if t.decodes {
		return t.decode(*s.payload)
	}
	v = s.value
	if t.copier != nil {
		t.copier.detach(unsafe.Pointer(&v))
	}
	return v, nil
}

func (t *Type[V]) decode(payload string) (V, error) {
	var v V
	_, err := t.unmarshal(payload, &v)
	return v, err
}

// unmarshal counts heap bytes only if the Type has a plan.
func (t *Type[V]) unmarshal(payload string, v *V) (heapBytes int64, err error) {
	defer recoverInto(&err)
	if t.plan != nil {
		return t.plan.unmarshal(payload, reflect.ValueOf(v).Elem())
	}
	return 0, t.codec.Unmarshal([]byte(payload), v)
}

func recoverInto(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("codec panicked: %v", r)
	}
}

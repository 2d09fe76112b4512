package value

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// A marshalling is a pair of methods with which a type encodes itself.
type marshalling struct {
	marshaler, unmarshaler reflect.Type
	marshal                func(v reflect.Value) ([]byte, error)
	unmarshal              func(v reflect.Value, data []byte) error
}

var jsonMarshalling = newMarshalling(json.Marshaler.MarshalJSON, json.Unmarshaler.UnmarshalJSON)

// marshallings is in order of preference.
var marshallings = []*marshalling{
	newMarshalling(func(m msgpack.CustomEncoder) ([]byte, error) {
		var buf bytes.Buffer
		e := msgpack.NewEncoder(&buf)
		e.SetSortMapKeys(true)
		err := m.EncodeMsgpack(e)
		return buf.Bytes(), err
	}, func(u msgpack.CustomDecoder, data []byte) error {
		return u.DecodeMsgpack(msgpack.NewDecoder(bytes.NewReader(data)))
	}),
	newMarshalling(msgpack.Marshaler.MarshalMsgpack, msgpack.Unmarshaler.UnmarshalMsgpack),
	newMarshalling(encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary),
	newMarshalling(encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText),
	jsonMarshalling,
}

func newMarshalling[M, U any](marshal func(M) ([]byte, error), unmarshal func(U, []byte) error) *marshalling {
	return &marshalling{
		marshaler:   reflect.TypeFor[M](),
		unmarshaler: reflect.TypeFor[U](),
		marshal:     func(v reflect.Value) ([]byte, error) { return marshal(v.Addr().Interface().(M)) },
		unmarshal:   func(v reflect.Value, data []byte) error { return unmarshal(v.Addr().Interface().(U), data) },
	}
}

// marshallingOf returns t's own marshalling, or nil.
func marshallingOf(t reflect.Type) *marshalling {
	for _, m := range marshallings {
		if m.implementedBy(reflect.PointerTo(t)) && !m.embeddedIn(t) {
			return m
		}
	}
	return nil
}

func (m *marshalling) implementedBy(t reflect.Type) bool {
	return t.Implements(m.marshaler) && t.Implements(m.unmarshaler)
}

func (m *marshalling) embeddedIn(t reflect.Type) bool {
	return Embeds(t, m.marshaler) && Embeds(t, m.unmarshaler)
}

// lastResort reports whether m serves t only if its fields cannot be carried. Other marshalling
// comes first, since it may encrypt, or spell a number that means something else in another
// build. These do neither, and their fields are exact, faster and in a fixed order.
func (m *marshalling) lastResort(t reflect.Type) bool {
	return m == jsonMarshalling || t == timeType ||
		t.PkgPath() == "github.com/shopspring/decimal" || t.PkgPath() == "github.com/samber/mo"
}

// vouched reports whether p's own marshalling is known to keep the meaning of every value.
// An entry that holds it is good whether or not its writer verified it.
func (p *plan) vouched() bool {
	switch p.t.PkgPath() + "." + p.t.Name() {
	case "math/big.Int", "math/big.Rat", "net/netip.Addr", "net/netip.AddrPort", "net/netip.Prefix", "github.com/google/uuid.UUID":
		return p.own != nil
	}
	return false
}

// planMarshalling puts a type's own marshalling before its form. The bytes are used, as one
// binary, for a value that they give back exactly. Any other value is written in its form, boxed.
func planMarshalling(p *plan) {
	encodeForm, decodeForm, trusted := p.encode, p.decode, p.vouched() && Flat(p.t)
	p.encode = func(e *encoder, v reflect.Value) error {
		// A tree whose root has failed would be marshalled again at each level.
		if !slices.Contains(e.distrusted, p) {
			if data, err := p.own.exactBytes(e, v, trusted); err == nil {
				return e.binary(data)
			}
		}
		e.array(1)
		e.distrusted = append(e.distrusted, p)
		err := encodeForm(e, v)
		e.distrusted = e.distrusted[:len(e.distrusted)-1]
		if errors.Is(err, errCyclic) || errors.Is(err, ErrLossy) && p.traits&closed != 0 {
			return lossy("(%s) is changed or rejected by its own marshalling", p.t)
		}
		return err
	}
	p.decode = func(d *decoder, v reflect.Value) error {
		if d.peek() == msgpcode.FixedArrayLow|1 {
			_ = d.expectArray(1)
			return decodeForm(d, v)
		}
		data, err := d.text()
		if err != nil {
			return err
		}
		err = p.own.unmarshal(v, []byte(data))
		d.heapBytes += referenced(v, len(data), p.copyable)
		return err
	}
}

// exactBytes marshals v, and fails unless unmarshalling gives v back.
func (m *marshalling) exactBytes(e *encoder, v reflect.Value, trusted bool) (data []byte, err error) {
	defer recoverInto(&err)
	data, err = m.marshal(v)
	if err != nil || trusted || e.reserve(len(data)) != nil {
		return data, err // too many bytes are not worth verifying
	}
	back := reflect.New(v.Type()).Elem()
	err = m.unmarshal(back, append([]byte{}, data...))
	if err == nil && !new(comparison).same(v, back) {
		err = ErrLossy
	}
	return data, err
}

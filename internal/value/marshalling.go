package value

import (
	"bytes"
	"encoding"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
)

// A marshalling is a pair of methods with which a type encodes itself. Their
// bytes travel as one msgpack binary, so they cannot disturb what follows.
type marshalling struct {
	implementedBy func(ptr reflect.Type) bool
	encode        func(*encoder, reflect.Value) error
	decode        func(*decoder, reflect.Value) error
}

// marshallings is in order of preference.
var marshallings = []*marshalling{
	newMarshalling(func(m msgpack.CustomEncoder) ([]byte, error) {
		var buf bytes.Buffer
		err := m.EncodeMsgpack(msgpack.NewEncoder(&buf))
		return buf.Bytes(), err
	}, func(u msgpack.CustomDecoder, data []byte) error {
		return u.DecodeMsgpack(msgpack.NewDecoder(bytes.NewReader(data)))
	}),
	newMarshalling(msgpack.Marshaler.MarshalMsgpack, msgpack.Unmarshaler.UnmarshalMsgpack),
	newMarshalling(encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary),
	newMarshalling(encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText),
}

func newMarshalling[M, U any](marshal func(M) ([]byte, error), unmarshal func(U, []byte) error) *marshalling {
	return &marshalling{
		implementedBy: func(ptr reflect.Type) bool {
			return ptr.Implements(reflect.TypeFor[M]()) && ptr.Implements(reflect.TypeFor[U]())
		},
		encode: func(e *encoder, v reflect.Value) error {
			data, err := marshal(v.Addr().Interface().(M))
			if err != nil {
				return err
			}
			if data == nil {
				data = []byte{} // msgpack's nil stands for a nil pointer
			}
			return e.EncodeBytes(data)
		},
		decode: func(d *decoder, v reflect.Value) error {
			data, err := d.text()
			if err != nil {
				return err
			}
			err = unmarshal(v.Addr().Interface().(U), []byte(data))
			d.heapBytes += referenced(v, len(data))
			return err
		},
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

// embeddedIn reports whether t may have m's methods from an embedded field. Such
// methods would encode that field and lose the others.
func (m *marshalling) embeddedIn(t reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if f.Anonymous && (m.implementedBy(f.Type) || m.implementedBy(reflect.PointerTo(f.Type))) {
				return true
			}
		}
	}
	return false
}

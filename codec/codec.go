// Package codec has the ways in which a cache can turn its values into bytes and back.
package codec

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/tiercache/tiercache/internal/value"
)

// Codec encodes the values of a cache. Both methods get a pointer to the cache's
// value type, and are called concurrently. A panic in either becomes an error.
//
// The name of a Codec's Go type is part of each entry's fingerprint, so a cache
// that changes codec misses the old entries instead of misreading them.
type Codec interface {
	// Marshal encodes the value that ptr points to.
	Marshal(ptr any) ([]byte, error)
	// Unmarshal decodes into the zero value that ptr points to. It may keep data.
	Unmarshal(data []byte, ptr any) error
}

// Checker is implemented by a Codec that can tell in advance that it cannot
// carry a type.
type Checker interface {
	// Check returns an error if values of type t would not come back unchanged.
	Check(t reflect.Type) error
}

// The codecs that need no other module.
var (
	// Msgpack is the default. A value comes back exactly, or it is not stored, or
	// its type is refused. A field tagged `msgpack:"-"` is zero on every path.
	Msgpack = MsgpackWith()
	// JSON uses encoding/json. What that package drops or changes is dropped or
	// changed on every path.
	JSON Codec = jsonCodec{}
	// Raw stores a string or a byte slice as it is. A nil slice comes back empty.
	Raw Codec = rawCodec{}
)

// The names of these types are in every stored fingerprint.
type msgpackCodec struct{ *value.Msgpack }

type jsonCodec struct{}

func (jsonCodec) Marshal(ptr any) ([]byte, error)      { return json.Marshal(ptr) }
func (jsonCodec) Unmarshal(data []byte, ptr any) error { return json.Unmarshal(data, ptr) }

type rawCodec struct{}

func (rawCodec) Check(t reflect.Type) error {
	if t.Kind() != reflect.String && !value.IsBytes(t) {
		return fmt.Errorf("codec.Raw carries strings and byte slices, not %s", t)
	}
	return nil
}

func (rawCodec) Marshal(ptr any) ([]byte, error) {
	v := reflect.ValueOf(ptr).Elem()
	if v.Kind() == reflect.String {
		return []byte(v.String()), nil
	}
	return v.Bytes(), nil
}

func (rawCodec) Unmarshal(data []byte, ptr any) error {
	if v := reflect.ValueOf(ptr).Elem(); v.Kind() == reflect.String {
		v.SetString(string(data))
	} else {
		v.SetBytes(data)
	}
	return nil
}

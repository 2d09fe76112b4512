// Package tierproto is a codec for caches whose values are protobuf messages.
package tierproto

import (
	"errors"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/tiercache/tiercache/codec"
)

// Codec carries a pointer to a generated message, such as *shoppb.Product.
var Codec codec.Codec = protobufCodec{}

type protobufCodec struct{}

// Check implements codec.Checker.
func (protobufCodec) Check(t reflect.Type) error {
	if t.Kind() != reflect.Pointer || !t.Implements(reflect.TypeFor[proto.Message]()) {
		return fmt.Errorf("tierproto.Codec carries pointers to generated messages, not %s", t)
	}
	return nil
}

// Marshal implements codec.Codec.
func (protobufCodec) Marshal(ptr any) ([]byte, error) {
	message := reflect.ValueOf(ptr).Elem()
	if message.IsNil() {
		return nil, errors.New("a nil message would come back as an empty one: return tier.ErrNotFound")
	}
	return proto.Marshal(message.Interface().(proto.Message))
}

// Unmarshal implements codec.Codec.
func (protobufCodec) Unmarshal(data []byte, ptr any) error {
	message := reflect.ValueOf(ptr).Elem()
	message.Set(reflect.New(message.Type().Elem()))
	return proto.Unmarshal(data, message.Interface().(proto.Message))
}

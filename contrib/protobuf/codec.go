// Package tierproto carries protobuf messages, as a cache's values or inside them.
package tierproto

import (
	"errors"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/value"
)

// Codec carries a pointer to a generated message, such as *shoppb.Product.
var Codec codec.Codec = protobufCodec{}

// Messages is the rule with which [codec.MsgpackWith] carries pointers to generated messages
// inside other values.
var Messages = codec.For[proto.Message](Codec)

type protobufCodec struct{}

// Check implements codec.Checker.
func (protobufCodec) Check(t reflect.Type) error {
	message := reflect.TypeFor[proto.Message]()
	if t.Kind() != reflect.Pointer || !t.Implements(message) || value.Embeds(t, message) {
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
	return proto.MarshalOptions{Deterministic: true}.Marshal(message.Interface().(proto.Message))
}

// Unmarshal implements codec.Codec.
func (protobufCodec) Unmarshal(data []byte, ptr any) error {
	message := reflect.ValueOf(ptr).Elem()
	message.Set(reflect.New(message.Type().Elem()))
	return proto.Unmarshal(data, message.Interface().(proto.Message))
}

package codec

import (
	"reflect"

	"github.com/tiercache/tiercache/internal/value"
)

// A Rule says how [MsgpackWith] carries a type, or that it leaves it out. It applies at any
// depth of a value, except inside an `any`. A rule is trusted: what it drops is dropped on
// every path. A value on which it fails or panics is not stored. A nil stays nil without it.
type Rule struct{ rule value.Rule }

// MsgpackWith is [Msgpack] with rules. The first rule that matches a type applies.
func MsgpackWith(rules ...Rule) Codec {
	m := &value.Msgpack{}
	for _, r := range rules {
		m.Rules = append(m.Rules, r.rule)
	}
	return msgpackCodec{m}
}

// As stores each T as the S that to returns, and rebuilds it with from. Both are called
// concurrently, and from may be called for each read.
func As[T, S any](to func(T) S, from func(S) (T, error)) Rule {
	if to == nil || from == nil {
		return Rule{}
	}
	return Rule{value.Rule{
		Type: reflect.TypeFor[T](), StandIn: reflect.TypeFor[S](),
		To:   func(t, s any) error { *s.(*S) = to(*t.(*T)); return nil },
		From: func(t, s any) (err error) { *t.(*T), err = from(*s.(*S)); return err },
	}}
}

// For carries each T with another codec. If T is an interface, it carries each type that
// implements it.
func For[T any](c Codec) Rule {
	if c == nil {
		return Rule{}
	}
	return Rule{value.Rule{
		Type: reflect.TypeFor[T](), Implementers: true, StandIn: reflect.TypeFor[[]byte](), Codec: c,
		To:   func(t, s any) (err error) { *s.(*[]byte), err = c.Marshal(t); return err },
		From: func(t, s any) error { return c.Unmarshal(*s.(*[]byte), t) },
	}}
}

// Omit leaves out the named fields of the struct T, which may be private, or with no names
// every T. What is left out is zero on every path. If T is an interface, the rule covers each
// type that implements it, so Omit[any]("config") leaves out that field of every struct.
func Omit[T any](fields ...string) Rule {
	return Rule{value.Rule{Type: reflect.TypeFor[T](), Implementers: true, Fields: append([]string(nil), fields...)}}
}

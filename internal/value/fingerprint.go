package value

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// fingerprint hashes whatever decides how a payload is read. The name of a plain struct is
// left out, so renaming or moving one keeps its entries. p is nil unless the codec is Msgpack.
func fingerprint(t reflect.Type, p *plan, o Options) uint64 {
	text := fmt.Appendf(nil, "%T %d ", o.Codec, o.Version)
	text = describe(text, shapeOf(t, map[reflect.Type]*shape{}))
	if p != nil && p.traits&needsDigest != 0 {
		text = p.digest(text, map[*plan]int{})
	}
	if o.KeyShape != "" {
		text = fmt.Appendf(text, " key %q", o.KeyShape)
	}
	return xxhash.Sum64(text)
}

// A shape is what other packages can see of a type.
type shape struct {
	head   string
	labels []string // one before each of inner
	inner  []*shape
}

func shapeOf(t reflect.Type, shapes map[reflect.Type]*shape) *shape {
	if s := shapes[t]; s != nil {
		return s
	}
	s := &shape{head: t.Kind().String() + "("}
	shapes[t] = s
	if m := marshallingOf(t); t.Kind() != reflect.Struct || m != nil && m != jsonMarshalling {
		s.head = t.Name() + ":" + s.head
	}
	add := func(label string, t reflect.Type) {
		inner := shapeOf(t, shapes)
		s.labels, s.inner = append(s.labels, label), append(s.inner, inner)
	}
	switch t.Kind() {
	case reflect.Struct:
		for f := range t.Fields() {
			// Private fields are another package's business, except that protobuf's Opaque API
			// keeps a message's schema in them.
			if f.IsExported() || f.Anonymous || strings.HasPrefix(string(f.Tag), "protobuf") {
				add(fmt.Sprintf("%s %q ", f.Name, f.Tag), f.Type)
			}
		}
	case reflect.Array:
		add(fmt.Sprintf("%d ", t.Len()), t.Elem())
	case reflect.Map:
		add("", t.Key())
		add("", t.Elem())
	case reflect.Slice, reflect.Pointer:
		add("", t.Elem())
	}
	return s
}

// maxUnrolled bounds the text that spells out a type at each of its uses. It grows
// exponentially with the number of types that refer to each other.
const maxUnrolled = 1 << 20

// describe appends s unrolled, or if that is too long, with each type spelled out once.
func describe(text []byte, s *shape) []byte {
	if unrolled := s.spell(text, map[*shape]int{}, true); len(unrolled) <= maxUnrolled {
		return unrolled
	}
	return s.spell(append(text, "once "...), map[*shape]int{}, false)
}

// spell refers by number to the shapes in known: those that enclose s if it unrolls, or else
// all that it has spelled.
func (s *shape) spell(text []byte, known map[*shape]int, unrolls bool) []byte {
	if n, ok := known[s]; ok {
		return strconv.AppendInt(append(text, '^'), int64(n), 10)
	}
	if unrolls && len(text) > maxUnrolled {
		return text
	}
	known[s] = len(known)
	text = append(text, s.head...)
	for i, inner := range s.inner {
		text = inner.spell(append(text, s.labels[i]...), known, unrolls)
	}
	if unrolls {
		delete(known, s)
	}
	return append(text, ')')
}

// hasUnseenForm reports whether p is written in a way that its shape does not show. That
// includes verified marshalling, whose entries must not mix with unverified ones.
func (p *plan) hasUnseenForm() bool {
	private := func(f part) bool { return !p.t.Field(f.index).IsExported() && !p.t.Field(f.index).Anonymous }
	switch p.form {
	case byKind:
		return p.own != nil || p.t.Kind() == reflect.Struct && slices.ContainsFunc(p.parts, private)
	case asTime:
		return p.t != timeType
	}
	return p.form != asAny
}

// digest appends how p and its parts are written, each once.
func (p *plan) digest(text []byte, known map[*plan]int) []byte {
	if n, ok := known[p]; ok {
		return fmt.Appendf(text, "^%d", n)
	}
	known[p] = len(known)
	text = fmt.Appendf(text, " %s %s(", p.form, p.t.Kind())
	if p.t.Kind() != reflect.Struct || p.form != byKind || p.own != nil {
		text = append(text, p.t.Name()...)
	}
	if p.t.Kind() == reflect.Array {
		text = fmt.Appendf(text, " %d", p.t.Len())
	}
	if p.own != nil {
		text = fmt.Appendf(text, " %s", p.own.marshaler)
	}
	if p.form == converted {
		// The type may be in a private field, where its shape is otherwise unseen.
		text = shapeOf(p.t, map[reflect.Type]*shape{}).spell(append(text, p.note...), map[*shape]int{}, false)
	}
	for i := 0; i < len(p.parts) && !p.vouched(); i++ {
		text = p.parts[i].digest(append(text, p.parts[i].step...), known)
	}
	return append(text, ')')
}

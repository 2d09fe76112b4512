package value

import (
	"fmt"
	"io"
	"reflect"

	"github.com/cespare/xxhash/v2"
)

// fingerprint hashes whatever decides how a payload is read. The name of a plain
// struct is left out, so renaming or moving one keeps its entries.
func fingerprint(t reflect.Type, o Options) uint64 {
	sum := xxhash.New()
	_, _ = fmt.Fprintf(sum, "%T %d ", o.Codec, o.Version) // a digest never fails
	describe(sum, t, map[reflect.Type]int{})
	if o.KeyShape != "" {
		_, _ = fmt.Fprintf(sum, " key %q", o.KeyShape)
	}
	return sum.Sum64()
}

// describe writes t's shape. enclosing numbers the types that t is a part of,
// so that a recursive type ends.
func describe(w io.Writer, t reflect.Type, enclosing map[reflect.Type]int) {
	write := func(format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }
	if depth, ok := enclosing[t]; ok {
		write("^%d", depth)
		return
	}
	enclosing[t] = len(enclosing)
	defer delete(enclosing, t)

	if t.Kind() != reflect.Struct || marshallingOf(t) != nil {
		write("%s:", t.Name())
	}
	write("%s(", t.Kind())
	switch t.Kind() {
	case reflect.Struct:
		for f := range t.Fields() {
			// Private fields are another package's business, and change with its releases.
			if f.IsExported() || f.Anonymous {
				write("%s %q ", f.Name, f.Tag)
				describe(w, f.Type, enclosing)
			}
		}
	case reflect.Array:
		write("%d ", t.Len())
		describe(w, t.Elem(), enclosing)
	case reflect.Map:
		describe(w, t.Key(), enclosing)
		describe(w, t.Elem(), enclosing)
	case reflect.Slice, reflect.Pointer:
		describe(w, t.Elem(), enclosing)
	}
	write(")")
}

// Package key spells a cache's keys for Redis, and copies them out of their callers'
// memory. docs/keys.md defines the spelling.
package key

import (
	"fmt"
	"reflect"
	"strings"
	"unsafe"

	"github.com/tiercache/tiercache/internal/value"
)

// Type is what is known of a key type. It is safe for concurrent use.
type Type[K comparable] struct {
	spell   func(K) string
	shape   string
	strings []uintptr // the offset of each string in a K
}

// Examine checks K. custom is Config.Key, which may be nil. An error reads on from
// the words "Config.Key".
func Examine[K comparable](custom func(K) string) (*Type[K], error) {
	rt := reflect.TypeFor[K]()
	if !value.Flat(rt) {
		// A load can outlive its call, by when the caller may have changed what the key refers to.
		return nil, fmt.Errorf("cannot serve %s, which holds a pointer or an interface: use a plain struct", rt)
	}
	t := &Type[K]{spell: custom, strings: stringOffsets(rt, 0)}
	if custom != nil {
		return t, nil
	}
	f, err := formOf(rt)
	if err != nil {
		return nil, fmt.Errorf("is required for %s, since %w", rt, err)
	}
	t.spell = func(key K) string { return f.spell(unsafe.Pointer(&key)) }
	switch zero := reflect.Zero(rt); {
	case zero.Kind() == reflect.String:
		t.spell = func(key K) string { return *(*string)(unsafe.Pointer(&key)) } // with no allocation
	case !zero.CanInt() && !zero.CanUint():
		t.shape = f.shape
	}
	return t, nil
}

// Spell returns key's name, which may share memory with key. It may call the
// application's code.
func (t *Type[K]) Spell(key K) string { return t.spell(key) }

// Shape changes whenever a name could come to mean another key, as when two fields swap
// places. It is empty for strings, for integers and for a custom spelling.
func (t *Type[K]) Shape() string { return t.shape }

// Own returns a key that equals key, and shares no memory with it.
func (t *Type[K]) Own(key K) K {
	for _, offset := range t.strings {
		s := (*string)(unsafe.Add(unsafe.Pointer(&key), offset))
		*s = strings.Clone(*s)
	}
	return key
}

func stringOffsets(t reflect.Type, base uintptr) (offsets []uintptr) {
	if t.Kind() == reflect.String {
		return []uintptr{base}
	}
	for _, f := range fieldsOf(t) {
		offsets = append(offsets, stringOffsets(f.Type, base+f.Offset)...)
	}
	return offsets
}

// fieldsOf returns what == compares in a struct or an array.
func fieldsOf(t reflect.Type) (fields []reflect.StructField) {
	switch t.Kind() {
	case reflect.Array:
		for i := range t.Len() {
			fields = append(fields, reflect.StructField{Type: t.Elem(), Offset: uintptr(i) * t.Elem().Size()})
		}
	case reflect.Struct:
		for f := range t.Fields() {
			if f.Name != "_" {
				fields = append(fields, f)
			}
		}
	}
	return fields
}

package key

import (
	"encoding"
	"encoding/hex"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

// inexact starts the spelling of a value that its own text does not identify.
const inexact = "%!"

var escaper = strings.NewReplacer("%", "%25", ":", "%3A")

// A form spells the values of one type, and gives unequal values unequal spellings.
type form struct {
	spell  func(unsafe.Pointer) string
	shape  string
	joined bool // a spelling is a fixed number of escaped fields, and is not escaped again
}

type textual interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func formOf(t reflect.Type) (form, error) {
	scalar := func(spell func(reflect.Value) string) (form, error) {
		return form{shape: t.Kind().String(), spell: func(p unsafe.Pointer) string { return spell(reflect.NewAt(t, p).Elem()) }}, nil
	}
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return scalar(reflect.Value.String)
	case t.Kind() == reflect.Bool:
		return scalar(func(v reflect.Value) string { return strconv.FormatBool(v.Bool()) })
	case zero.CanInt():
		return scalar(func(v reflect.Value) string { return strconv.FormatInt(v.Int(), 10) })
	case zero.CanUint():
		return scalar(func(v reflect.Value) string { return strconv.FormatUint(v.Uint(), 10) })
	case t.Kind() != reflect.Struct && t.Kind() != reflect.Array:
		return form{}, fmt.Errorf("%s has no exact spelling", t)
	case t.ConvertibleTo(reflect.TypeFor[time.Time]()):
		return form{shape: "time", spell: spellTime}, nil
	case t.ConvertibleTo(reflect.TypeFor[netip.Addr]()):
		return form{shape: "ip", spell: func(p unsafe.Pointer) string { return (*netip.Addr)(p).String() }}, nil
	}
	f, err := contentsForm(t)
	if err != nil || !ownsText(t) {
		return f, err
	}
	return textForm(t, f), nil
}

// ownsText is false where the methods may be an embedded field's, which know nothing of
// the other fields.
func ownsText(t reflect.Type) bool {
	isTextual := func(t reflect.Type) bool { return reflect.PointerTo(t).Implements(reflect.TypeFor[textual]()) }
	return isTextual(t) && !slices.ContainsFunc(fieldsOf(t), func(f reflect.StructField) bool { return f.Anonymous && isTextual(f.Type) })
}

// textForm trusts a text only if it reads back as the value, since no other value can
// then have it too.
func textForm(t reflect.Type, contents form) form {
	return form{shape: "text " + contents.shape, spell: func(p unsafe.Pointer) string {
		v, scratch := reflect.NewAt(t, p).Elem(), reflect.New(t)
		scratch.Elem().Set(v) // MarshalText may change its receiver
		marshaller := scratch.Interface().(textual)
		if raw, err := marshaller.MarshalText(); err == nil {
			text := string(raw)
			scratch.Elem().SetZero()
			err = marshaller.UnmarshalText(raw)
			if err == nil && scratch.Elem().Interface() == v.Interface() && !strings.HasPrefix(text, inexact) {
				return text
			}
		}
		return inexact + contents.spell(p)
	}}
}

// contentsForm spells a struct or an array without the help of its methods.
func contentsForm(t reflect.Type) (form, error) {
	if t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8 {
		spell := func(p unsafe.Pointer) string { return hex.EncodeToString(unsafe.Slice((*byte)(p), t.Len())) }
		return form{shape: "hex" + strconv.Itoa(t.Len()), spell: spell}, nil
	}
	fields := fieldsOf(t)
	forms, shapes := make([]form, len(fields)), make([]string, len(fields))
	for i, field := range fields {
		f, err := formOf(field.Type)
		if err != nil {
			return form{}, err
		}
		forms[i], shapes[i] = f, field.Name+" "+f.shape
	}
	return form{joined: true, shape: "{" + strings.Join(shapes, ";") + "}", spell: func(p unsafe.Pointer) string {
		parts := make([]string, 0, 8) // on the stack
		for i, f := range forms {
			part := f.spell(unsafe.Add(p, fields[i].Offset))
			if !f.joined {
				part = escaper.Replace(part)
			}
			parts = append(parts, part)
		}
		return strings.Join(parts, ":")
	}}, nil
}

// spellTime leaves out the monotonic reading, and the name of the local zone: neither
// means anything to another process.
func spellTime(p unsafe.Pointer) string {
	t := *(*time.Time)(p)
	layout := time.RFC3339Nano
	if _, offset := t.Zone(); offset%60 != 0 {
		layout += ":00"
	}
	if zone := t.Location().String(); zone != "UTC" && zone != "" && t.Location() != time.Local {
		return t.Format(layout) + "[" + zone + "]"
	}
	return t.Format(layout)
}

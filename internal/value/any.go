package value

import (
	"encoding/json"
	"maps"
	"reflect"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// anyTypes lists what an `any` may hold: these types, slices of them, and maps from strings
// to them. A type's tag in a payload is its place here, so the list may only grow at its end.
func anyTypes() (types []reflect.Type) {
	for _, example := range []any{
		false, "", 0, 0.0, []any{}, map[string]any{},
		int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0), float32(0),
		time.Time{}, time.Duration(0), json.Number(""), json.RawMessage{}, [16]byte{},
		[]byte{}, []string{}, []int{}, []float64{}, map[string]string{},
	} {
		t := reflect.TypeOf(example)
		types = append(types, t, reflect.SliceOf(t), reflect.MapOf(reflect.TypeFor[string](), t))
	}
	return types
}

// The tags of the types that msgpack itself tells apart, and that are written without one.
const boolTag, stringTag, intTag, floatTag, listTag, objectTag = 0, 3, 6, 9, 12, 15

// dynamic is filled once, before an `any` is first encoded or decoded.
var dynamic struct {
	once    sync.Once
	tags    map[reflect.Type]int
	plans   []*plan   // by tag
	copiers []*copier // by tag
}

func planDynamicTypes() {
	dynamic.tags, dynamic.plans = map[reflect.Type]int{}, newPlans(nil, anyTypes()...)
	for tag, p := range dynamic.plans {
		dynamic.copiers = append(dynamic.copiers, newCopier(p))
		if _, repeated := dynamic.tags[p.t]; !repeated {
			dynamic.tags[p.t] = tag
		}
	}
}

// planAny writes JSON's shapes and ints as themselves, and other types as {tag: value}.
func planAny(p *plan) {
	p.form = asAny
	planNilable(p, func(e *encoder, v reflect.Value) error {
		dynamic.once.Do(planDynamicTypes)
		v = v.Elem()
		tag, ok := dynamic.tags[v.Type()]
		if !ok {
			return lossy("holds a %s, which an `any` cannot carry", v.Type())
		}
		if tag > objectTag || tag%3 != 0 || nilable(v.Type()) && v.IsNil() {
			_, _ = e.EncodeMapLen(1), e.EncodeInt(int64(tag))
		}
		if v.Kind() == reflect.Struct {
			v = addressable(v)
		}
		return dynamic.plans[tag].encode(e, v)
	}, func(d *decoder, v reflect.Value) error {
		dynamic.once.Do(planDynamicTypes)
		tag := d.tag()
		if tag >= len(dynamic.plans) {
			return errMalformed
		}
		held := dynamic.plans[tag]
		x := reflect.New(held.t).Elem()
		err := held.decode(d, x)
		v.Set(x)
		d.heapBytes += Allocated(int(held.t.Size()))
		return err
	})
}

// tag consumes the next value's tag, or infers it.
func (d *decoder) tag() int {
	switch code, rest := d.peek(), d.rest(); {
	case code == msgpcode.FixedMapLow|1 && len(rest) > 1 && rest[1] <= msgpcode.PosFixedNumHigh:
		_, _ = d.DecodeMapLen()
		tag, _ := d.DecodeInt()
		return tag
	case code == msgpcode.True || code == msgpcode.False:
		return boolTag
	case msgpcode.IsString(code):
		return stringTag
	case code == msgpcode.Double:
		return floatTag
	case msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32:
		return listTag
	case msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32:
		return objectTag
	}
	return intTag
}

// cloneAny returns a deep copy of what planAny has decoded, and whether that is not x itself.
func cloneAny(x any) (any, bool) {
	switch x := x.(type) {
	case nil, bool, string, int, float64:
	case map[string]any:
		clone := maps.Clone(x)
		for key, shared := range clone {
			if own, changed := cloneAny(shared); changed {
				clone[key] = own
			}
		}
		return clone, true
	case []any:
		if len(x) > 0 {
			clone := make([]any, len(x))
			for i, shared := range x {
				clone[i], _ = cloneAny(shared)
			}
			return clone, true
		}
	default:
		if c := dynamic.copiers[dynamic.tags[reflect.TypeOf(x)]]; len(c.refs) > 0 {
			clone := addressable(reflect.ValueOf(x))
			c.detach(clone.Addr().UnsafePointer())
			return clone.Interface(), true
		}
	}
	return x, false
}

package value

import "reflect"

// planScalar refuses a type for which msgpack has no single value.
func planScalar(p *plan) {
	t := p.t
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Bool:
		p.encode = func(e *encoder, v reflect.Value) error { return e.EncodeBool(v.Bool()) }
		p.decode = func(d *decoder, v reflect.Value) error {
			b, err := d.DecodeBool()
			v.SetBool(b)
			return err
		}
	case zero.CanInt():
		p.encode = func(e *encoder, v reflect.Value) error { return e.EncodeInt(v.Int()) }
		p.decode = func(d *decoder, v reflect.Value) error {
			n, err := d.DecodeInt64()
			v.SetInt(n)
			if v.Int() != n {
				return errMalformed
			}
			return err
		}
	case zero.CanUint():
		p.encode = func(e *encoder, v reflect.Value) error { return e.EncodeUint(v.Uint()) }
		p.decode = func(d *decoder, v reflect.Value) error {
			n, err := d.DecodeUint64()
			v.SetUint(n)
			if v.Uint() != n {
				return errMalformed
			}
			return err
		}
	case zero.CanFloat():
		p.encode = func(e *encoder, v reflect.Value) error {
			if v.Kind() == reflect.Float32 {
				return e.EncodeFloat32(float32(v.Float()))
			}
			return e.EncodeFloat64(v.Float())
		}
		p.decode = func(d *decoder, v reflect.Value) error {
			f, err := d.DecodeFloat64()
			v.SetFloat(f)
			return err
		}
	case t.Kind() == reflect.String:
		p.encode = func(e *encoder, v reflect.Value) error { return e.text(v.String()) }
		p.decode = func(d *decoder, v reflect.Value) error {
			s, err := d.ownText()
			v.SetString(s)
			return err
		}
	default:
		p.refuse("is a " + t.Kind().String())
	}
}

func planBytes(p *plan) {
	planNilable(p, func(e *encoder, v reflect.Value) error {
		return e.binary(v.Bytes())
	}, func(d *decoder, v reflect.Value) error {
		s, err := d.text()
		v.SetBytes([]byte(s)[:len(s):len(s)])
		d.heapBytes += Allocated(len(s))
		return err
	})
}

// IsBytes reports whether t is a slice of bytes.
func IsBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem() == reflect.TypeFor[byte]()
}

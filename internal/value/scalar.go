package value

import (
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// planScalar fills in p, if msgpack has a single value for a t.
func planScalar(p *plan, t reflect.Type) bool {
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
			if v.SetInt(n); v.Int() != n {
				return errMalformed
			}
			return err
		}
	case zero.CanUint():
		p.encode = func(e *encoder, v reflect.Value) error { return e.EncodeUint(v.Uint()) }
		p.decode = func(d *decoder, v reflect.Value) error {
			n, err := d.DecodeUint64()
			if v.SetUint(n); v.Uint() != n {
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
		p.encode = func(e *encoder, v reflect.Value) error { return e.EncodeString(v.String()) }
		p.decode = func(d *decoder, v reflect.Value) error {
			s, err := d.ownText()
			v.SetString(s)
			return err
		}
	case IsBytes(t):
		planNilable(p, func(e *encoder, v reflect.Value) error {
			return e.EncodeBytes(v.Bytes())
		}, func(d *decoder, v reflect.Value) error {
			s, err := d.text()
			v.SetBytes([]byte(s)[:len(s):len(s)])
			d.heapBytes += Allocated(len(s))
			return err
		})
	default:
		return false
	}
	return true
}

// IsBytes reports whether t is a slice of bytes.
func IsBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem() == reflect.TypeFor[byte]()
}

// encodeTime writes a time in UTC as a msgpack timestamp, and any other as
// [timestamp, offset in seconds, zone abbreviation].
func encodeTime(e *encoder, v reflect.Value) error {
	t := *v.Addr().Interface().(*time.Time)
	if t.Location() == time.UTC {
		return e.EncodeTime(t)
	}
	name, offset := t.Zone()
	return e.Encode([]any{t, offset, name})
}

func decodeTime(d *decoder, v reflect.Value) error {
	const arrayOfThree = "\x93"
	zoned := strings.HasPrefix(d.rest(), arrayOfThree) && d.expectArray(3) == nil
	t, err := d.timestamp()
	if err != nil {
		return err
	}
	location := time.UTC
	if zoned {
		offset, err := d.DecodeInt32()
		if err != nil {
			return err
		}
		name, err := d.text()
		if err != nil {
			return err
		}
		location = zone{strings.Clone(name), offset}.location()
	}
	*v.Addr().Interface().(*time.Time) = t.In(location)
	return nil
}

// timestamp checks for one of the three standard headers, since the library
// would allocate for any length that another header declares.
func (d *decoder) timestamp() (time.Time, error) {
	for _, header := range [...]string{"\xd6\xff", "\xd7\xff", "\xc7\x0c\xff"} {
		if strings.HasPrefix(d.rest(), header) {
			return d.DecodeTime()
		}
	}
	return time.Time{}, errMalformed
}

type zone struct {
	name   string
	offset int32
}

// Decoded times share their locations, which saves memory and makes equal times
// ==. The limits are far above what the world's zones need.
const maxSharedZones, maxSharedZoneName = 2048, 64

var (
	sharedZones     sync.Map // zone to *time.Location
	sharedZoneCount atomic.Int64
)

func (z zone) location() *time.Location {
	location, ok := sharedZones.Load(z)
	if !ok {
		location = time.FixedZone(z.name, int(z.offset))
		if len(z.name) <= maxSharedZoneName && sharedZoneCount.Add(1) <= maxSharedZones {
			location, _ = sharedZones.LoadOrStore(z, location)
		}
	}
	return location.(*time.Location)
}

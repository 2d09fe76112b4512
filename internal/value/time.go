package value

import (
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

var (
	timeType = reflect.TypeFor[time.Time]()

	errNoLocation  = fmt.Errorf("%w: a time was stored without its location", ErrForeign)
	errUnknownZone = fmt.Errorf("%w: a time's location is unknown here, or has other rules", ErrForeign)
)

// isTime reports whether t is time.Time, or a type defined as one.
func isTime(t reflect.Type) bool { return t.Kind() == reflect.Struct && t.ConvertibleTo(timeType) }

func timeIn(v reflect.Value) *time.Time { return (*time.Time)(v.Addr().UnsafePointer()) }

// sameTime ignores monotonic readings, which mean nothing to another process.
func sameTime(a, b time.Time) bool {
	return a.Equal(b) && (a.Location() == time.UTC) == (b.Location() == time.UTC) && zoneOf(a) == zoneOf(b)
}

// A zone is a time's location, with enough of its rules for a reader to tell whether the
// location that it knows by that name is the same.
type zone struct {
	clock
	name  string // in the zone database; empty for a fixed offset
	local bool
}

// A clock is what a location shows at one instant.
type clock struct {
	abbreviation        string
	offset, laterOffset int // now and in half a year, which tells Phoenix from Denver
}

func clockOf(t time.Time) (c clock) {
	c.abbreviation, c.offset = t.Zone()
	_, c.laterOffset = t.Add(183 * 24 * time.Hour).Zone()
	return c
}

func zoneOf(t time.Time) zone {
	z := zone{clockOf(t), t.Location().String(), t.Location() == time.Local}
	if start, end := t.ZoneBounds(); start.IsZero() && end.IsZero() && (z.local || z.name == z.abbreviation) {
		z.name = ""
	} else if z.name == "" {
		z.name = "?" // rules without a name, which no database has
	}
	return z
}

// place returns the instant t in z, if this process has such a location.
func (z zone) place(t time.Time) (time.Time, bool) {
	if z.local && clockOf(t.Local()) == z.clock {
		return t.Local(), true
	}
	key := locationKey{name: z.name}
	if z.name == "" {
		key.abbreviation, key.offset = z.abbreviation, z.offset
	}
	location := key.location()
	if location == nil {
		return t, false
	}
	return t.In(location), clockOf(t.In(location)) == z.clock
}

// encodeTime writes a time in UTC as a msgpack timestamp, and any other as
// [timestamp, offset, abbreviation, later offset, name, local].
func encodeTime(e *encoder, v reflect.Value) error {
	t := *timeIn(v)
	if t.Location() == time.UTC {
		return e.EncodeTime(t)
	}
	z := zoneOf(t)
	if e.inKey && (!z.local || t != t.Round(0)) { //nolint:staticcheck // a map compares with ==
		return lossy("(%s) would no longer be found in its map: use its UTC()", v.Type())
	}
	if _, ok := z.place(t); !ok {
		return lossy("(%s) has a location that the zone database lacks", v.Type())
	}
	_, _, _ = e.EncodeArrayLen(6), e.EncodeTime(t), e.EncodeInt(int64(z.offset))
	_, _, _ = e.EncodeString(z.abbreviation), e.EncodeInt(int64(z.laterOffset)), e.EncodeString(z.name)
	return e.EncodeBool(z.local)
}

func decodeTime(d *decoder, v reflect.Value) error {
	switch d.peek() {
	case msgpcode.FixedArrayLow | 3: // timestamp, offset and abbreviation alone
		return errNoLocation
	case msgpcode.FixedArrayLow | 6:
		return decodeZonedTime(d, timeIn(v))
	}
	t, err := d.timestamp()
	*timeIn(v) = t.UTC()
	return err
}

func decodeZonedTime(d *decoder, into *time.Time) error {
	var z zone
	var errs [7]error
	var ok bool
	errs[0] = d.expectArray(6)
	*into, errs[1] = d.timestamp()
	z.offset, errs[2] = d.DecodeInt()
	z.abbreviation, errs[3] = d.text()
	z.laterOffset, errs[4] = d.DecodeInt()
	z.name, errs[5] = d.text()
	z.local, errs[6] = d.DecodeBool()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	*into, ok = z.place(*into)
	if !ok {
		return errUnknownZone
	}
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

// A locationKey has either a name, or an abbreviation and an offset.
type locationKey struct {
	name, abbreviation string
	offset             int
}

// Decoded times share their locations, which saves memory and reading the zone database, and
// makes equal times ==. The limits are far above what the world's zones need.
const maxSharedLocations, maxSharedName = 2048, 64

var (
	sharedLocations     sync.Map // locationKey to *time.Location
	sharedLocationCount atomic.Int64
)

// location returns nil if there is none.
func (k locationKey) location() *time.Location {
	if shared, ok := sharedLocations.Load(k); ok {
		return shared.(*time.Location)
	}
	k.name, k.abbreviation = strings.Clone(k.name), strings.Clone(k.abbreviation) // parts of a payload
	location := time.FixedZone(k.abbreviation, k.offset)
	if k.name != "" {
		location, _ = time.LoadLocation(k.name)
	}
	if location != nil && len(k.abbreviation) <= maxSharedName && sharedLocationCount.Add(1) <= maxSharedLocations {
		shared, _ := sharedLocations.LoadOrStore(k, location)
		return shared.(*time.Location)
	}
	return location
}

package value

import (
	"bytes"
	"reflect"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// An encoder's writes go to memory, and cannot fail.
type encoder struct {
	*msgpack.Encoder
	buffer   bytes.Buffer // what Encoder writes
	maxBytes int
	depth    int

	followed   int    // how many references lead to the value in hand
	checkpoint target // of the last of them whose ordinal is a power of two

	inKey      bool    // a map's key is being written
	entries    []span  // of the maps that are being written, outermost first
	scratch    []byte  // for sortEntries
	distrusted []*plan // the enclosing types whose own marshalling has just failed
}

// reserve must precede the writing of n bytes, if they can be many.
func (e *encoder) reserve(n int) error {
	if n > e.maxBytes-e.buffer.Len() {
		return ErrTooLarge
	}
	return nil
}

// array and text write the short forms themselves, which saves a third of a row's time.
func (e *encoder) array(n int) {
	if n <= int(msgpcode.FixedArrayMask) {
		e.buffer.WriteByte(msgpcode.FixedArrayLow | byte(n))
	} else {
		_ = e.EncodeArrayLen(n)
	}
}

func (e *encoder) text(s string) error {
	if len(s) <= int(msgpcode.FixedStrMask) {
		e.buffer.WriteByte(msgpcode.FixedStrLow | byte(len(s)))
		e.buffer.WriteString(s)
		return nil
	}
	if err := e.reserve(len(s)); err != nil {
		return err
	}
	return e.EncodeString(s)
}

func (e *encoder) binary(data []byte) error {
	if err := e.reserve(len(data)); err != nil {
		return err
	}
	_ = e.EncodeBytesLen(len(data))
	_, err := e.buffer.Write(data)
	return err
}

// nested encodes a value that was reached through a reference.
func (e *encoder) nested(p *plan, v reflect.Value) error {
	if e.depth >= maxDepth {
		return errTooDeep
	}
	if err := e.reserve(0); err != nil {
		return err
	}
	e.depth++
	err := p.encode(e, v)
	e.depth--
	return err
}

// A target identifies what a pointer, slice or map refers to.
type target struct {
	plan    *plan
	address unsafe.Pointer
	len     int
}

// follow encodes the reference v, unless it is inside itself. This is Brent's
// algorithm: it finds a cycle within three laps, and keeps no set.
func (e *encoder) follow(p *plan, v reflect.Value, encode func(*encoder, reflect.Value) error) (err error) {
	address, length := v.UnsafePointer(), 0
	if v.Kind() == reflect.Slice {
		length = v.Len()
	}
	if c := &e.checkpoint; c.address == address && c.plan == p && c.len == length {
		return errCyclic
	}
	e.followed++
	if e.followed&(e.followed-1) == 0 {
		outer := e.checkpoint
		e.checkpoint = target{p, address, length}
		err = encode(e, v)
		e.checkpoint = outer
	} else {
		err = encode(e, v)
	}
	e.followed--
	return err
}

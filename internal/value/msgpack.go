package value

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// maxDepth bounds nesting, so that neither a cyclic value nor a crafted payload
// can overflow the stack.
const maxDepth = 10_000

var (
	errTooDeep   = fmt.Errorf("value is cyclic or nested more than %d deep", maxDepth)
	errMalformed = errors.New("payload does not match the type")
)

// Msgpack takes the msgpack library's scalars and does its own walk over
// types. The library's walk drops a time's offset, truncates integers, and
// allocates whatever a length field declares.
type Msgpack struct{}

func (Msgpack) planned() {}

// Check implements codec.Checker.
func (Msgpack) Check(t reflect.Type) error {
	_, err := planFor(t)
	return err
}

// Marshal implements Codec.
func (Msgpack) Marshal(ptr any) ([]byte, error) {
	v := reflect.ValueOf(ptr).Elem()
	p, err := planFor(v.Type())
	if err != nil {
		return nil, err
	}
	payload, err := p.marshal(v)
	return []byte(payload), err
}

// Unmarshal implements Codec.
func (Msgpack) Unmarshal(data []byte, ptr any) error {
	v := reflect.ValueOf(ptr).Elem()
	p, err := planFor(v.Type())
	if err == nil {
		_, err = p.unmarshal(string(data), v)
	}
	return err
}

var encoders = sync.Pool{New: func() any {
	e := &encoder{}
	e.Encoder = msgpack.NewEncoder(&e.buffer)
	return e
}}

var decoders = sync.Pool{New: func() any {
	d := &decoder{}
	d.Decoder = msgpack.NewDecoder(&d.reader)
	return d
}}

func (p *plan) marshal(v reflect.Value) (payload string, err error) {
	e := encoders.Get().(*encoder)
	e.buffer.Reset()
	e.depth = 0
	err = p.encode(e, v)
	payload = e.buffer.String()
	if e.buffer.Cap() <= 64<<10 { // or one huge value would stay in the pool for good
		encoders.Put(e)
	}
	return payload, err
}

// unmarshal also returns an estimate of the heap bytes that v then refers to.
func (p *plan) unmarshal(payload string, v reflect.Value) (heapBytes int64, err error) {
	d := decoders.Get().(*decoder)
	d.reader.Reset(payload)
	d.payload, d.unspent = payload, len(payload)
	if err = p.decode(d, v); err == nil && d.reader.Len() > 0 {
		err = errMalformed
	}
	heapBytes = d.heapBytes
	*d = decoder{Decoder: d.Decoder}
	decoders.Put(d)
	return heapBytes, err
}

type encoder struct {
	*msgpack.Encoder
	buffer bytes.Buffer // what Encoder writes
	depth  int
}

// nested encodes a value that was reached through a reference.
func (e *encoder) nested(p *plan, v reflect.Value) error {
	if e.depth++; e.depth > maxDepth {
		return errTooDeep
	}
	err := p.encode(e, v)
	e.depth--
	return err
}

type decoder struct {
	*msgpack.Decoder
	reader  strings.Reader // what Decoder reads, unbuffered
	payload string
	depth   int
	// unspent is the payload's length, less the fewest bytes that the elements
	// allocated so far can take. It keeps allocation in proportion to the input.
	unspent   int
	heapBytes int64 // allocated for the value so far

	chunk      string // a copy of the payload from chunkStart on, which strings share
	chunkStart int
}

// nested decodes a value that is reached through a reference.
func (d *decoder) nested(p *plan, v reflect.Value) error {
	if d.depth++; d.depth > maxDepth {
		return errTooDeep
	}
	err := p.decode(d, v)
	d.depth--
	return err
}

// spend must precede the allocation of n elements of the given width.
func (d *decoder) spend(n, width int) error {
	if n < 0 || width > 0 && n > d.unspent/width {
		return errMalformed
	}
	d.unspent -= n * width
	return nil
}

// skipNil consumes a nil, if one comes next.
func (d *decoder) skipNil() bool {
	rest := d.rest()
	return rest != "" && rest[0] == msgpcode.Nil && d.DecodeNil() == nil
}

// text reads a string or binary as a part of the payload. Copy it to keep it.
func (d *decoder) text() (string, error) {
	n, err := d.DecodeBytesLen()
	rest := d.rest()
	if err != nil || n < 0 || n > len(rest) {
		return "", errMalformed
	}
	_, err = d.reader.Seek(int64(n), io.SeekCurrent)
	return rest[:n], err
}

// ownText is text that can be kept. Neighbouring strings share one small allocation, and
// a string that is most of a long payload shares that. Whoever keeps one holds little else.
func (d *decoder) ownText() (string, error) {
	const chunkBytes, longText = 256, 4 << 10
	text, err := d.text()
	if text == "" {
		return "", err
	}
	if len(text) > longText && len(text) > len(d.payload)-len(d.payload)/8 {
		d.heapBytes += Allocated(len(d.payload) + chunkBytes) // the payload is a part of an envelope
		return text, err
	}
	end := len(d.payload) - d.reader.Len()
	start := end - len(text)
	if end > d.chunkStart+len(d.chunk) {
		size := max(len(text), min(chunkBytes, len(d.payload)-start))
		d.chunk, d.chunkStart = strings.Clone(d.payload[start:start+size]), start
		d.heapBytes += Allocated(size)
	}
	return d.chunk[start-d.chunkStart : end-d.chunkStart], err
}

func (d *decoder) expectArray(want int) error {
	if n, err := d.DecodeArrayLen(); err != nil || n != want {
		return errMalformed
	}
	return nil
}

func (d *decoder) rest() string { return d.payload[len(d.payload)-d.reader.Len():] }

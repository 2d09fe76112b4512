package value

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"strings"
	"sync"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// maxDepth bounds nesting, so that neither a long chain nor a crafted payload
// can overflow the stack.
const maxDepth = 10_000

var (
	errTooDeep   = fmt.Errorf("%w: it is nested more than %d deep", ErrTooLarge, maxDepth)
	errCyclic    = errors.New("the value is cyclic")
	errMalformed = errors.New("payload does not match the type")
)

// Msgpack takes the msgpack library's scalars and does its own walk over
// types. The library's walk drops a time's offset, truncates integers, and
// allocates whatever a length field declares.
type Msgpack struct {
	Rules []Rule
	plans sync.Map // reflect.Type to *plan; only finished plans
}

func (m *Msgpack) planFor(t reflect.Type) (*plan, error) {
	if p, ok := m.plans.Load(t); ok {
		return p.(*plan), nil
	}
	for _, rule := range m.Rules {
		if err := rule.validate(); err != nil {
			return nil, err
		}
	}
	p := newPlans(m.Rules, t)[0]
	if err := p.refusal(t.String(), map[*plan]bool{}); err != nil {
		return nil, err
	}
	m.plans.Store(t, p)
	return p, nil
}

// Check implements codec.Checker.
func (m *Msgpack) Check(t reflect.Type) error {
	_, err := m.planFor(t)
	return err
}

// Marshal implements Codec.
func (m *Msgpack) Marshal(ptr any) ([]byte, error) {
	v := reflect.ValueOf(ptr).Elem()
	p, err := m.planFor(v.Type())
	if err != nil {
		return nil, err
	}
	payload, err := p.marshal(v, 0)
	return []byte(payload), err
}

// Unmarshal implements Codec.
func (m *Msgpack) Unmarshal(data []byte, ptr any) error {
	v := reflect.ValueOf(ptr).Elem()
	p, err := m.planFor(v.Type())
	if err == nil {
		_, err = p.unmarshal(string(data), v, false)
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

func (p *plan) marshal(v reflect.Value, maxBytes int) (payload string, err error) {
	e := encoders.Get().(*encoder)
	e.buffer.Reset()
	e.maxBytes, e.entries = cmp.Or(maxBytes, math.MaxInt), e.entries[:0]
	err = p.encode(e, v)
	if err == nil {
		err = e.reserve(0)
	}
	if err == nil {
		payload = e.buffer.String()
	}
	if e.buffer.Cap() <= 64<<10 { // or one huge value would stay in the pool for good
		encoders.Put(e)
	}
	if err != nil {
		err = within(p.t.String(), err)
	}
	return payload, err
}

// unmarshal also returns an estimate of the heap bytes that v then refers to. With
// freezes, v is fit only to be copied.
func (p *plan) unmarshal(payload string, v reflect.Value, freezes bool) (heapBytes int64, err error) {
	d := decoders.Get().(*decoder)
	d.reader.Reset(payload)
	d.payload, d.unspent, d.freezes = payload, len(payload), freezes
	err = p.decode(d, v)
	if err == nil && d.reader.Len() > 0 {
		err = errMalformed
	}
	heapBytes = d.heapBytes
	*d = decoder{Decoder: d.Decoder}
	decoders.Put(d)
	return heapBytes, err
}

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

type decoder struct {
	*msgpack.Decoder
	reader  strings.Reader // what Decoder reads, unbuffered
	payload string
	depth   int
	freezes bool // parts that cannot be copied are left frozen
	// unspent is the payload's length, less the fewest bytes that the elements
	// allocated so far can take. It keeps allocation in proportion to the input.
	unspent   int
	heapBytes int64 // allocated for the value so far

	chunk      string // a copy of the payload from chunkStart on, which strings share
	chunkStart int
}

// nested decodes a value that is reached through a reference.
func (d *decoder) nested(p *plan, v reflect.Value) error {
	if d.depth >= maxDepth {
		return errMalformed
	}
	d.depth++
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

// peek returns the next byte, or at the end one that msgpack never uses.
func (d *decoder) peek() byte {
	if rest := d.rest(); rest != "" {
		return rest[0]
	}
	return 0xc1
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

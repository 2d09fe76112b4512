package value

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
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

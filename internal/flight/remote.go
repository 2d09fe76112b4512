package flight

import (
	"context"
	"encoding"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/xfetch"
)

// Remote is all that flights need of Redis. Without Redis there is none, and every flight
// starts as if its read had failed. l2.Store and bus.Bus document the methods.
type Remote interface {
	Batch(n int) Batch
	Down(key string) bool

	Publish(context.Context, bus.Message) error
	CanSeize(keys int) bool
	Seize(_ context.Context, _ bus.Message, leases []encoding.BinaryMarshaler, drop func()) (xfetch.Position, error)
	Released(bus.Message)
	Reach(context.Context, xfetch.Position) error
	CatchUp(_ context.Context, position string) error
}

// Batch is one exchange, as l2.Batch documents it.
type Batch interface {
	Read(_ *l2.Entry, expect int)
	ReadAndClaim(_ *l2.Entry, expect int)
	Check(*l2.Entry)
	Claim(_ *l2.Entry, await bool)
	Seize(*l2.Entry)
	Delegate(*l2.Entry) encoding.BinaryMarshaler
	Renew(*l2.Entry)
	Tag(_ *l2.Entry, life time.Duration)
	Fill(_ *l2.Entry, envelope string, life time.Duration)
	Release(_ *l2.Entry, keepValue bool)

	Start()
	WaitContext(context.Context) error
}

// Redis is the Remote of a Client.
type Redis struct {
	*bus.Bus
	L2 *l2.Store
}

// Batch implements Remote.
func (r Redis) Batch(n int) Batch { return batch{r.L2.Batch(n)} }

// Down implements Remote.
func (r Redis) Down(key string) bool { return r.L2.Down(key) }

type batch struct{ *l2.Batch }

func (b batch) Start() { b.Send() }

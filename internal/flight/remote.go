package flight

import (
	"context"
	"encoding"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/xfetch"
)

// Remote is all that flights need of Redis. Without Redis there is none, and every flight
// starts as if its read had failed. keyspace.Store and bus.Bus document the methods.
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

// Batch is one exchange, as keyspace.Batch documents it.
type Batch interface {
	Read(_ *keyspace.Attempt, expect int)
	ReadAndClaim(_ *keyspace.Attempt, expect int)
	Check(*keyspace.Attempt)
	Claim(_ *keyspace.Attempt, await bool)
	Seize(*keyspace.Attempt)
	Delegate(*keyspace.Attempt) encoding.BinaryMarshaler
	Renew(*keyspace.Attempt)
	Tag(_ *keyspace.Attempt, life time.Duration)
	Fill(_ *keyspace.Attempt, envelope string, life time.Duration)
	Release(_ *keyspace.Attempt, keepValue bool)

	Send()
	Wait(context.Context) error
}

// Redis is the Remote of a Client.
type Redis struct {
	*bus.Bus
	L2 *keyspace.Store
}

// Batch implements Remote.
func (r Redis) Batch(n int) Batch { return r.L2.Batch(n) }

// Down implements Remote.
func (r Redis) Down(key string) bool { return r.L2.Pipe().Down(key) }

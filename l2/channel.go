package l2

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/pipe"
)

// Head returns the head of the invalidation chain, "counter:random". It starts a
// chain if there is none.
func (s *Store) Head(ctx context.Context) (string, error) {
	r := s.pipe.DoOne(ctx, pipe.ControlLane, pipe.Op{Kind: pipe.Eval, Key: s.head, Script: headScript, Args: []any{pipe.FreshRandom{}}})
	return r.Text, r.Err
}

// Announce advances the head once for each body, and publishes the previous
// head, the new head and the body, separated by spaces.
func (s *Store) Announce(ctx context.Context, bodies []string) error {
	ops := make([]pipe.Op, len(bodies))
	for i, body := range bodies {
		ops[i] = pipe.Op{Kind: pipe.Eval, Key: s.head, Script: announceScript, Args: []any{pipe.FreshRandom{}, s.channel, body}}
	}
	err := s.pipe.Do(ctx, pipe.WriteLane, ops)
	for i := 0; err == nil && i < len(ops); i++ {
		err = ops[i].Err
	}
	return err
}

// Notify publishes a payload outside the chain, where a loss goes unnoticed.
func (s *Store) Notify(payload string) {
	s.pipe.DoOne(context.Background(), pipe.WriteLane, pipe.Op{Kind: pipe.Command, Key: s.head, Args: []any{"publish", s.channel, payload}})
}

// Listen subscribes to the channel on a connection of its own. It calls
// subscribed when Redis has confirmed that, and then deliver for each message. It
// returns when the connection fails, is not ready within patience, or ctx ends;
// a call to deliver may then still be under way.
func (s *Store) Listen(ctx context.Context, patience time.Duration, subscribed func(), deliver func(payload string)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	unconfirmed := time.AfterFunc(patience, func() { cancel(ErrTimeout) })
	defer unconfirmed.Stop()

	receive := func() {
		pubsub := s.pipe.NodeFor(s.head).Client().Subscribe(ctx, s.channel)
		defer context.AfterFunc(ctx, func() { _ = pubsub.Close() })() // only Close interrupts Receive
		defer func() { _ = pubsub.Close() }()
		for ctx.Err() == nil {
			// Channel() would hide errors and drop messages.
			switch event, err := pubsub.Receive(ctx); event := event.(type) {
			case *redis.Subscription:
				unconfirmed.Stop()
				subscribed()
			case *redis.Message:
				deliver(event.Payload)
			default:
				if err != nil {
					s.pipe.NoteRefusal(err)
					cancel(Redact(err))
				}
			}
		}
	}
	if !s.pipe.Go(receive) {
		return ErrClosed
	}
	<-ctx.Done()
	return context.Cause(ctx)
}

// GETEX makes a replica refuse the script. A script whose first write is a DEL
// may go on to SET on a full server.
const headLua = `
local head = call('GETEX', key) or ''
local count = #head <= 32 and string.match(head, '^(%d+):%x+$')
local function advance(count)
	head = string.format('%d', count) .. ':' .. ARGV[1]
	call('DEL', key)
	call('SET', key, head)
end
if count and #count > 15 then count = nil end
`

// headScript takes a random text, and returns the head.
var headScript = pipe.NewScript(headLua + `
if not count then advance(0) end
return head
`)

// announceScript takes a random text, the channel and the message's body.
var announceScript = pipe.NewScript(headLua + `
local previous = count and head or '-'
advance((count and tonumber(count) or 0) + 1)
call('PUBLISH', ARGV[2], previous .. ' ' .. head .. ' ' .. ARGV[3])
return head
`)

package l2

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// Head returns the head of the invalidation chain, "counter:random". It starts a
// chain if there is none.
func (s *Store) Head(ctx context.Context) (string, error) {
	r := s.doOne(ctx, laneControl, op{kind: opScript, key: s.head, script: headScript, args: []any{freshRandom{}}})
	return r.text, r.err
}

// Announce advances the head once for each body, and publishes the previous
// head, the new head and the body, separated by spaces.
func (s *Store) Announce(ctx context.Context, bodies []string) error {
	ops := make([]op, len(bodies))
	for i, body := range bodies {
		ops[i] = op{kind: opScript, key: s.head, script: announceScript, args: []any{freshRandom{}, s.channel, body}}
	}
	err := s.do(ctx, laneWrite, ops)
	for i := 0; err == nil && i < len(ops); i++ {
		err = ops[i].err
	}
	return err
}

// Notify publishes a payload outside the chain, where a loss goes unnoticed.
func (s *Store) Notify(payload string) {
	s.doOne(context.Background(), laneWrite, op{kind: opCommand, key: s.head, args: []any{"publish", s.channel, payload}})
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
		pubsub := s.route(s.head).client.Subscribe(ctx, s.channel)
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
					s.noteDenial(err)
					cancel(Redact(err))
				}
			}
		}
	}
	if !s.spawn(receive) {
		return ErrClosed
	}
	<-ctx.Done()
	return context.Cause(ctx)
}

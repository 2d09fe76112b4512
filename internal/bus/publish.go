package bus

import (
	"cmp"
	"context"
	"encoding"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/xfetch"
)

// mostWrites bounds the keys that one caller has the announcing script write.
const mostWrites = 256

// Publish drops what m names here, deletes it from Redis, and announces it. After an
// error, it has still been dropped here, and the rest is being retried.
func (b *Bus) Publish(ctx context.Context, m Message) error {
	tasks := tasksOf(m.targets())
	if !m.All && b.CanSeize(len(tasks)) {
		for i := range tasks {
			tasks[i].plan = writeInScript
		}
	}
	_, err := b.publish(ctx, tasks, func() { b.Handler.Invalidate(m) })
	return err
}

// CanSeize reports whether the announcing script can write so many keys.
func (b *Bus) CanSeize(n int) bool { return n <= mostWrites && b.server.deletesInScripts() }

// Seize is Publish for keys that the caller will fill. It calls drop in place of the Handler,
// and returns a position at which a fill is Current. If CanSeize allows it, the caller may pass
// a lease for each key, which is put in the value's place (a full Redis only deletes). Otherwise
// it has seized them itself. After an error the keys are queued as if they had been published.
func (b *Bus) Seize(ctx context.Context, m Message, leases []encoding.BinaryMarshaler, drop func()) (xfetch.Position, error) {
	tasks := tasksOf(m.targets())
	for i := range tasks {
		tasks[i].plan = announceOnly
		if leases != nil {
			tasks[i].plan, tasks[i].lease = writeInScript, leases[i]
		}
	}
	p, err := b.publish(ctx, tasks, drop)
	if err == nil {
		_ = b.Reach(ctx, p) // if it fails, p is merely Ahead
	}
	return p, err
}

func (b *Bus) publish(ctx context.Context, tasks []task, drop func()) (position, error) {
	if len(tasks) == 0 {
		return b.Changes.Mark().Applied, nil
	}
	// The drop comes before the announcement, which moves Applied. Until the delivery
	// ends, Judge keeps the old value in L2 from coming back into L1.
	names := namesOf(targetsOf(tasks))
	b.Changes.begin(names, drop)
	defer b.Changes.owe(names, -1)
	last, err := deliver(ctx, b.server, tasks, b.submit)
	if err != nil {
		b.enqueue(tasks)
	}
	return last.next, err
}

// Publish deletes and announces for a process that has no Bus. It does not retry.
func Publish(ctx context.Context, store *keyspace.Store, m Message) error {
	s := newServer(store)
	last, err := deliver(ctx, s, tasksOf(m.targets()), func(ctx context.Context, l draft) (ack, error) {
		l.id = rand.Uint64()
		return sendOne(ctx, s, l)
	})
	return cmp.Or(err, last.unpublished)
}

// deliver deletes tasks and then announces them, and notes in each how far it got. An
// announcement must not overtake its delete, so the two share a round trip only as one script.
func deliver(ctx context.Context, s server, tasks []task, send func(context.Context, draft) (ack, error)) (last ack, err error) {
	var removeErr error
	if len(tasks) > 0 && tasks[0].plan == deleteFirst {
		removeErr = s.remove(ctx, tasks)
	}
	ready, targets := make([]*task, 0, len(tasks)), make([]target, 0, len(tasks))
	for i, e := range tasks {
		if e.deleted || e.plan != deleteFirst {
			ready, targets = append(ready, &tasks[i]), append(targets, e.target)
		}
	}
	for len(targets) > 0 {
		if err := pause(ctx, last.pace()); err != nil {
			return last, err
		}
		n := oneBody(targets)
		l := draft{targets: targets[:n]}
		for _, e := range ready[:n] {
			if e.plan == writeInScript {
				l.writes = append(l.writes, write{e.target, e.lease})
			}
		}
		last, err = send(ctx, l)
		if err != nil {
			return last, cmp.Or(removeErr, err)
		}
		for _, e := range ready[:n] {
			e.deleted, e.announced = true, true
		}
		ready, targets = ready[n:], targets[n:]
	}
	return last, removeErr
}

// pace is how long to wait before the next message of a bulk, so that the copies for the
// subscribers do not pile up in Redis.
func (r ack) pace() time.Duration {
	const bytesPerMicrosecond = 200
	return time.Duration(len(r.payload)*r.subscribers/bytesPerMicrosecond) * time.Microsecond
}

func sendOne(ctx context.Context, s server, l draft) (ack, error) {
	acks, err := s.announce(ctx, []draft{l})
	if err != nil {
		return ack{}, err
	}
	return acks[0], nil
}

// send announces a draft as this Client's, and applies it without waiting to hear it.
func (b *Bus) send(ctx context.Context, l draft) (ack, error) {
	l.origin = b.chain.origin
	r, err := sendOne(ctx, b.server, l)
	if err == nil && r.numbered() {
		b.chain.take(r.announcement)
	}
	return r, err
}

// Released tells the processes that wait for the leases of m's keys. It does not wait.
func (b *Bus) Released(m Message) {
	for targets := m.borrowedTargets(); len(targets) > 0; {
		n := oneBody(targets)
		b.server.notify(unnumbered(encode("", targets[:n])))
		targets = targets[n:]
	}
}

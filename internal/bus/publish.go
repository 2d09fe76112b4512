package bus

import (
	"cmp"
	"context"
	"encoding"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/xfetch"
)

// mostWrites bounds the keys that one caller has the announcing script write.
const mostWrites = 256

// Publish drops what m names here, deletes it from Redis, and announces it. After an
// error, it has still been dropped here, and the rest is being retried.
func (b *Bus) Publish(ctx context.Context, m Message) error {
	errands := errandsOf(m.targets())
	if !m.All && b.CanSeize(len(errands)) {
		for i := range errands {
			errands[i].plan = writeInScript
		}
	}
	_, err := b.publish(ctx, errands, func() { b.Handler.Invalidate(m) })
	return err
}

// CanSeize reports whether the announcing script can write so many keys.
func (b *Bus) CanSeize(n int) bool { return n <= mostWrites && b.server.deletesInScripts() }

// Seize is Publish for keys that the caller will fill. It calls drop in place of the Handler,
// and returns a position at which a fill is Current. If CanSeize allows it, the caller may pass
// a lease for each key, which is put in the value's place (a full Redis only deletes). Otherwise
// it has seized them itself. After an error the keys are queued as if they had been published.
func (b *Bus) Seize(ctx context.Context, m Message, leases []encoding.BinaryMarshaler, drop func()) (xfetch.Position, error) {
	errands := errandsOf(m.targets())
	for i := range errands {
		errands[i].plan = announceOnly
		if leases != nil {
			errands[i].plan, errands[i].lease = writeInScript, leases[i]
		}
	}
	p, err := b.publish(ctx, errands, drop)
	if err == nil {
		_ = b.Reach(ctx, p) // if it fails, p is merely Ahead
	}
	return p, err
}

func (b *Bus) publish(ctx context.Context, errands []errand, drop func()) (position, error) {
	if len(errands) == 0 {
		return b.Changes.Mark().Applied, nil
	}
	// The drop comes before the announcement, which moves Applied. Until the delivery
	// ends, Judge keeps the old value in L2 from coming back into L1.
	names := namesOf(targetsOf(errands))
	b.Changes.begin(names, drop)
	defer b.Changes.owe(names, -1)
	last, err := deliver(ctx, b.server, errands, b.share)
	if err != nil {
		b.enqueue(errands)
	}
	return last.next, err
}

// Publish deletes and announces for a process that has no Bus. It does not retry.
func Publish(ctx context.Context, store *keyspace.Store, m Message) error {
	s := newServer(store)
	last, err := deliver(ctx, s, errandsOf(m.targets()), func(ctx context.Context, l letter) (receipt, error) {
		l.id = rand.Uint64()
		return sendOne(ctx, s, l)
	})
	return cmp.Or(err, last.unpublished)
}

// deliver deletes errands and then announces them, and notes in each how far it got. An
// announcement must not overtake its delete, so the two share a round trip only as one script.
func deliver(ctx context.Context, s server, errands []errand, send func(context.Context, letter) (receipt, error)) (last receipt, err error) {
	var removeErr error
	if len(errands) > 0 && errands[0].plan == deleteFirst {
		removeErr = s.remove(ctx, errands)
	}
	ready, targets := make([]*errand, 0, len(errands)), make([]target, 0, len(errands))
	for i, e := range errands {
		if e.deleted || e.plan != deleteFirst {
			ready, targets = append(ready, &errands[i]), append(targets, e.target)
		}
	}
	for len(targets) > 0 {
		if err := pause(ctx, last.pace()); err != nil {
			return last, err
		}
		n := oneBody(targets)
		l := letter{targets: targets[:n]}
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
func (r receipt) pace() time.Duration {
	const bytesPerMicrosecond = 200
	return time.Duration(len(r.payload)*r.subscribers/bytesPerMicrosecond) * time.Microsecond
}

func sendOne(ctx context.Context, s server, l letter) (receipt, error) {
	receipts, err := s.announce(ctx, []letter{l})
	if err != nil {
		return receipt{}, err
	}
	return receipts[0], nil
}

// send announces a letter as this Client's, and applies it without waiting to hear it.
func (b *Bus) send(ctx context.Context, l letter) (receipt, error) {
	l.origin = b.chain.origin
	r, err := sendOne(ctx, b.server, l)
	if err == nil && r.numbered() {
		b.chain.take(r.announcement)
	}
	return r, err
}

// A share is one caller's part of a letter.
type share struct {
	letter
	bytes int

	done    chan struct{} // closed once the rest is set
	receipt receipt
	err     error
}

// share sends a letter, as one with those of concurrent callers if it is small.
func (b *Bus) share(ctx context.Context, l letter) (receipt, error) {
	s := &share{letter: l, done: make(chan struct{})}
	for i := range l.targets {
		s.bytes += wireBytes(l.targets, i)
	}
	if s.bytes > splitBodyBytes/4 {
		l.id = rand.Uint64()
		return b.send(ctx, l)
	}
	select {
	case b.shares <- s:
	case <-b.stopped:
		return receipt{}, pipe.ErrClosed
	case <-ctx.Done():
		return receipt{}, ctx.Err()
	}
	if err := receive(ctx, s.done); err != nil {
		return receipt{}, err
	}
	return s.receipt, s.err
}

// sendForever has one letter on its way at a time, of all that gathered during the last.
func (b *Bus) sendForever(ctx context.Context) {
	for {
		select {
		case first := <-b.shares:
			shares, l := b.gather([]*share{first}), letter{id: rand.Uint64()}
			for _, s := range shares {
				l.targets, l.writes = append(l.targets, s.targets...), append(l.writes, s.writes...)
			}
			r, err := b.send(ctx, l)
			if pipe.Unhealthy(err) {
				shares = b.gather(shares) // or those who wait would sit through a second timeout
			}
			for _, s := range shares {
				s.receipt, s.err = r, err
				close(s.done)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (b *Bus) gather(shares []*share) []*share {
	for bytes := 0; bytes < splitBodyBytes/2; {
		select {
		case s := <-b.shares:
			shares, bytes = append(shares, s), bytes+s.bytes
		default:
			return shares
		}
	}
	return shares
}

// Released tells the processes that wait for the leases of m's keys. It does not wait.
func (b *Bus) Released(m Message) {
	for targets := m.borrowedTargets(); len(targets) > 0; {
		n := oneBody(targets)
		b.server.notify(unnumbered(encode("", targets[:n])))
		targets = targets[n:]
	}
}

package invalidation

import (
	"cmp"
	"context"

	"github.com/tiercache/tiercache/l2"
)

func (b *Bus) enqueue(targets []target, p progress) {
	if len(targets) == 0 {
		return
	}
	if overflowed := b.outbox.add(targets, p); overflowed {
		b.Logger.Warn("tiercache: too many queued invalidations, clearing in their place")
	}
	signal(b.queued)
}

func (b *Bus) retryForever(ctx context.Context) {
	for {
		select {
		case <-b.queued:
			_ = b.drain(ctx) // it fails only when ctx ends, and then Close takes over
		case <-ctx.Done():
			return
		}
	}
}

// drain retries until the outbox is empty or ctx ends.
func (b *Bus) drain(ctx context.Context) (err error) {
	for b.outbox.len() > 0 {
		progressed, retryErr := b.retry(ctx)
		if ctx.Err() == nil { // or else keep the real cause
			err = retryErr
		}
		if !progressed && !pause(ctx, retryInterval) {
			return cmp.Or(err, ctx.Err())
		}
	}
	return nil
}

// retry makes one attempt at a part of the outbox.
func (b *Bus) retry(ctx context.Context) (progressed bool, err error) {
	const mostAtOnce = 10_000
	attempt := b.outbox.sample(mostAtOnce)
	var toDelete, toAnnounce []target
	for t, q := range attempt {
		if !q.deleted {
			toDelete = append(toDelete, t)
		}
	}
	deleted, _, err := remove(ctx, b.Store, toDelete)
	b.journal.record(b.Trust.Now(), deleted)
	// After a failover, L1 may have picked up a value that came back.
	for _, m := range messages(deleted) {
		b.Handler.Invalidate(m)
	}
	b.outbox.advance(attempt, deleted, func(p *progress) { p.deleted, p.announced = true, false })

	// What cannot be deleted yet is announced too, once. If its shard is down,
	// other processes then go to the source instead of their L1.
	for t, q := range attempt {
		if !q.announced {
			toAnnounce = append(toAnnounce, t)
		}
	}
	if announceErr := b.Store.Announce(ctx, encode(b.origin, toAnnounce)); announceErr != nil {
		return len(deleted) > 0, announceErr
	}
	b.outbox.advance(attempt, toAnnounce, func(p *progress) { p.announced = true })
	return len(toAnnounce) > 0, err
}

// watchPrimaries publishes recent invalidations again when a primary has changed, if only
// for a moment. Redis replicates asynchronously, so the present one may not have seen them.
func (b *Bus) watchPrimaries(ctx context.Context, firstLook chan<- error) {
	var primaries l2.Primaries
	primaries.Update(ctx, b.Store)
	close(firstLook)
	for pause(ctx, failoverInterval) {
		select {
		case <-b.reconnected: // keep up to date, or an old change would cause a replay later
		default:
			if b.journal.empty(b.Trust.Now()) {
				continue
			}
		}
		if primaries.Update(ctx, b.Store) {
			if recent := b.journal.take(b.Trust.Now()); len(recent) > 0 {
				b.Logger.Warn("tiercache: Redis may have lost writes in a failover or restart, publishing again", "invalidations", len(recent))
				b.enqueue(recent, progress{announced: true})
			}
		}
	}
}

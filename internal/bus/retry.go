package bus

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/backoff"
)

// enqueue queues the tasks that are not delivered.
func (b *Bus) enqueue(tasks []task) {
	tasks = slices.DeleteFunc(tasks, func(e task) bool { return e.deleted && e.announced })
	if len(tasks) == 0 {
		return
	}
	overflowed := b.outbox.add(tasks)
	if overflowed {
		b.Logger.Warn("tiercache: too many queued invalidations, clearing in their place")
	}
	signal(b.queued)
}

func (b *Bus) retryForever(ctx context.Context) {
	for receive(ctx, b.queued) == nil {
		_ = b.drain(ctx) // it fails only when ctx ends, and then Close takes over
	}
}

// drain retries until the outbox is empty or ctx ends. One goroutine calls it at a time.
func (b *Bus) drain(ctx context.Context) (cause error) {
	delay := backoff.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for b.outbox.len() > 0 {
		before := b.outbox.len()
		err := cmp.Or(b.retryDeletes(ctx), b.retryAnnouncements(ctx))
		if ctx.Err() == nil { // or else keep the real cause
			cause = err
		}
		if err == nil || b.outbox.len() < before {
			delay.Reset()
			continue
		}
		if err := delay.Wait(ctx); err != nil {
			return cmp.Or(cause, err)
		}
	}
	return nil
}

func (b *Bus) retryDeletes(ctx context.Context) error {
	attempt := b.outbox.sample(func(e task) bool { return !e.deleted })
	err := b.server.remove(ctx, attempt)
	b.outbox.update(attempt, func(e *task, attempted task) {
		e.deleted, e.sweep = attempted.deleted, attempted.sweep
		e.announced = e.announced && !e.deleted // an announcement must follow the delete
	})
	return err
}

// A resend is a draft of the outbox. It keeps its ID until Redis has answered for it, so
// that a Redis that is only slow does not send it to every subscriber once per attempt.
type resend struct {
	id    uint64
	tasks []task
}

// retryAnnouncements announces what cannot be deleted yet too, once. If its shard is
// down, other processes then go to the source instead of their L1.
func (b *Bus) retryAnnouncements(ctx context.Context) error {
	for pace := time.Duration(0); ; {
		if b.resend.tasks == nil {
			waiting := b.outbox.sample(func(e task) bool { return !e.announced })
			if len(waiting) == 0 {
				return nil
			}
			slices.SortFunc(waiting, func(a, b task) int { return strings.Compare(a.cache, b.cache) })
			b.resend = resend{rand.Uint64(), waiting[:oneBody(targetsOf(waiting))]}
		}
		if err := pause(ctx, pace); err != nil {
			return err
		}
		r, err := b.send(ctx, draft{id: b.resend.id, targets: targetsOf(b.resend.tasks)})
		if err != nil {
			return err
		}
		b.outbox.update(b.resend.tasks, func(e *task, attempted task) { e.announced = e.deleted == attempted.deleted })
		b.resend, pace = resend{}, r.pace()
	}
}

package invalidation

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/tiercache/tiercache/l2"
)

const (
	retryInterval    = 100 * time.Millisecond
	failoverInterval = 500 * time.Millisecond
	closeTimeout     = 2 * time.Second
)

// Handler is a process's L1. Its methods are called concurrently, and must not
// block.
type Handler interface {
	// Invalidate drops what m names, and fences its loads. With All and no Cache,
	// that is everything.
	Invalidate(m Message)
	// Released tells those who wait for the leases of m's keys to look again.
	Released(m Message)
}

// Config is what a Bus needs. Every field is required.
type Config struct {
	Store   *l2.Store
	Trust   *Trust
	Handler Handler
	Timeout time.Duration // the Store's
	Logger  *slog.Logger
}

// Bus is one Client's end of the chain: it publishes, retries what failed,
// subscribes, and keeps the proof in its Trust up to date.
type Bus struct {
	Config
	origin     string
	subscriber *subscriber
	outbox     outbox
	journal    journal

	queued      chan struct{} // the outbox has something new
	reconnected chan struct{} // a primary may have changed
	stop        context.CancelFunc
	workers     sync.WaitGroup
}

// Start returns a running Bus, once it has its first proof or Timeout has passed.
func Start(cfg Config) (*Bus, error) {
	ctx, stop := context.WithCancel(context.Background())
	b := &Bus{Config: cfg, origin: rand.Text()[:12], stop: stop, queued: make(chan struct{}, 1), reconnected: make(chan struct{}, 1)}
	b.subscriber = newSubscriber(cfg, b.origin, func() { signal(b.reconnected) })
	cfg.Trust.proof.Store(0) // nothing was read before then

	firstBeat, firstLook := make(chan error, 1), make(chan error, 1)
	b.workers.Go(func() { b.subscriber.listen(ctx) })
	b.workers.Go(func() { b.subscriber.beatForever(ctx, firstBeat) })
	b.workers.Go(func() { b.retryForever(ctx) })
	b.workers.Go(func() { b.watchPrimaries(ctx, firstLook) })

	impatient := time.After(cfg.Timeout)
	for _, first := range []chan error{firstBeat, firstLook} {
		select {
		case err := <-first:
			if cfg.Store.ReplicaOnly(err) {
				return nil, errors.Join(errors.New("the Sentinel client connects to a replica: "+
					"unset ReplicaOnly (ReadOnly in UniversalOptions)"), b.Close())
			}
		case <-impatient:
			return b, nil
		}
	}
	return b, nil
}

// Publish deletes m's keys from Redis, drops them here, and announces them. After
// an error, they have still been dropped here, and the rest is being retried.
func (b *Bus) Publish(ctx context.Context, m Message) error {
	targets := m.targets()
	b.journal.record(b.Trust.Now(), targets)
	deleted, failed, err := remove(ctx, b.Store, targets)
	// A read that starts after the drop must already know to keep away from L2.
	b.enqueue(failed, progress{})
	b.Handler.Invalidate(m)
	return cmp.Or(err, b.announce(ctx, deleted))
}

// Announce is Publish for keys that the caller has itself replaced in both tiers.
func (b *Bus) Announce(ctx context.Context, m Message) error {
	targets := m.targets()
	b.journal.record(b.Trust.Now(), targets)
	return b.announce(ctx, targets)
}

func (b *Bus) announce(ctx context.Context, deleted []target) error {
	err := b.Store.Announce(ctx, encode(b.origin, deleted))
	if err != nil {
		b.enqueue(deleted, progress{deleted: true})
	}
	return err
}

// Released tells the processes that wait for the leases of m's keys.
func (b *Bus) Released(m Message) {
	for _, body := range encode("", m.targets()) {
		b.Store.Notify(unnumbered(body))
	}
}

// Undeleted reports whether Redis may still hold a value for the key that this
// Client has invalidated.
func (b *Bus) Undeleted(cache, key string, tags []string) bool {
	return b.outbox.undeleted(cache, key, tags)
}

// Stats describes a Bus.
type Stats struct {
	Received uint64 // keys, tags and clears announced by others
	Gaps     uint64
	Queued   int
}

// Stats returns the current figures.
func (b *Bus) Stats() Stats {
	return Stats{Received: b.subscriber.received.Load(), Gaps: b.subscriber.gaps.Load(), Queued: b.outbox.len()}
}

// Close stops the Bus, after trying for a bounded time to deliver what is queued.
func (b *Bus) Close() error {
	b.stop()
	b.workers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if err := b.drain(ctx); err != nil {
		return fmt.Errorf("invalidations left undelivered: %d: %w", b.outbox.len(), err)
	}
	return nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

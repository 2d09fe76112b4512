// Package bus keeps a Client's L1 coherent with every other's.
//
// An invalidation deletes keys in Redis and then announces them. Announcements form a
// numbered chain, of which Redis keeps the last minute in a log. A subscription brings
// them quickly, the log brings what it missed, and a heartbeat that reads the head of the
// chain proves how current L1 is. docs/log.md explains the whole.
package bus

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/keyspace"
)

const closeTimeout = 2 * time.Second

// Handler is a process's L1. Its methods must not block, nor publish.
type Handler interface {
	// Invalidate drops what m names, and fences its loads. With All and no Cache,
	// that is everything. The change is in Changes by then.
	Invalidate(m Message)
	// Released tells those who wait for the leases of m's keys to look again.
	Released(m Message)
}

// Config is what a Bus needs. Every field is required.
type Config struct {
	Store   *keyspace.Store
	Trust   *Trust
	Changes *Changes
	Handler Handler
	Timeout time.Duration // the Store's
	Logger  *slog.Logger
}

// Bus is one Client's end of the chain: it publishes, retries what failed, subscribes,
// tends the log, and keeps its Changes and the proof in its Trust up to date.
type Bus struct {
	Config
	server      server
	chain       chain
	outbox      outbox
	resend      resend // belongs to drain
	submissions chan *submission

	subscription atomic.Pointer[subscription] // nil while there is none
	round        atomic.Pointer[round]        // the next; it has not begun
	page         atomic.Pointer[page]         // of the last heartbeat that succeeded
	failing      atomic.Bool                  // a reading of the head has failed since the last proof
	covered      atomic.Int64
	noLog        sync.Once

	// Each of these wakes one goroutine.
	queued     chan struct{} // the outbox has something new
	wanted     chan struct{} // a round is needed
	subscribed chan struct{} // a subscription has begun
	recovered  chan struct{} // Redis answers again
	lost       chan struct{} // the log lacks something
	beaten     chan struct{} // a heartbeat has succeeded

	stop    context.CancelFunc
	stopped <-chan struct{}
	workers sync.WaitGroup
}

// Start returns a running Bus, once it has read the log or Timeout has passed.
func Start(cfg Config) (*Bus, error) {
	b, err := start(cfg, newServer(cfg.Store))
	if cfg.Store.Pipe().ReplicaOnly(err) {
		return nil, errors.Join(errors.New("the Sentinel client connects to a replica: "+
			"unset ReplicaOnly (ReadOnly in UniversalOptions)"), b.Close())
	}
	return b, nil
}

// start returns a running Bus even with an error, which is that of its first round.
func start(cfg Config, s server) (*Bus, error) {
	ctx, stop := context.WithCancel(context.Background())
	b := &Bus{Config: cfg, server: s, submissions: make(chan *submission), stop: stop, stopped: ctx.Done()}
	b.chain = chain{
		changes: cfg.Changes, handler: cfg.Handler, logger: cfg.Logger, origin: rand.Text()[:12],
		early: map[position]earlyRecord{}, lost: map[uint64]*record{},
	}
	b.outbox.changes, cfg.Changes.maxCost = cfg.Changes, maxMemoryCost
	for _, c := range []*chan struct{}{&b.queued, &b.wanted, &b.subscribed, &b.recovered, &b.lost, &b.beaten} {
		*c = make(chan struct{}, 1)
	}
	cfg.Trust.proof.Store(0) // nothing was read before then

	first := newRound() // the subscription starts it
	b.round.Store(first)
	for _, work := range []func(context.Context){
		b.listen, b.beatForever, b.catchUpForever, b.sendForever, b.retryForever, b.appendForever, b.passForever,
	} {
		b.workers.Go(func() { work(ctx) })
	}
	s.deletesInScripts() // which starts to find out
	unsubscribed := time.AfterFunc(cfg.Timeout/2, func() { signal(b.wanted) })
	defer unsubscribed.Stop()
	select {
	case <-first.done:
		return b, first.err
	case <-time.After(cfg.Timeout):
		return b, nil
	}
}

// Stats describes a Bus.
type Stats struct {
	Received uint64 // keys, tags and clears announced by others
	Gaps     uint64 // holes, each of which emptied L1
	Queued   int
	// Covered is the share of the last minute, from 0 to 1, for which the log has every message.
	Covered float64
}

// Stats returns the current figures.
func (b *Bus) Stats() Stats {
	return Stats{
		Received: b.chain.received.Load(), Gaps: b.chain.holes.Load(), Queued: b.outbox.len(),
		Covered: float64(b.covered.Load()) / float64(span),
	}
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

// receive returns ctx's error if that ends first.
func receive[T any](ctx context.Context, c <-chan T) error {
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func pause(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	return receive(ctx, time.After(d))
}

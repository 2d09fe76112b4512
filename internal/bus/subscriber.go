package bus

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/backoff"
	"github.com/tiercache/tiercache/internal/pipe"
)

const heartbeatsPerStaleness = 4

var errMissing = errors.New("announcements are not arriving")

// A subscription is one connection to the channel. It only makes L1 current sooner: with
// none at all, each heartbeat reads what it has missed from the log.
type subscription struct {
	hangUp context.CancelCauseFunc
	heard  atomic.Uint64 // announcements

	// These belong to the heartbeat.
	heardBefore uint64
	silentMoves int // heartbeats in a row that found a new head, though nothing was heard
}

// listen keeps up a subscription until ctx ends.
func (b *Bus) listen(ctx context.Context) {
	const settled = 10 * time.Second // a subscription that lasted so long was a success
	delay := backoff.Backoff{Min: 100 * time.Millisecond, Max: 10 * time.Second}
	var lost atomic.Bool
	for {
		session, hangUp := context.WithCancelCause(ctx)
		s, began := &subscription{hangUp: hangUp}, b.Trust.Now()
		subscribed := func() {
			b.subscription.Store(s)
			wasLost := lost.Swap(false)
			if wasLost {
				b.Logger.Info("tiercache: subscribed again")
			}
			signal(b.subscribed)
		}
		err := b.server.listen(session, max(4*b.Timeout, time.Second), subscribed, func(payload string) { b.hear(s, payload) })
		hangUp(nil)
		b.subscription.Store(nil)
		if ctx.Err() != nil {
			return
		}
		wasLost := lost.Swap(true)
		if !wasLost {
			b.Logger.Warn("tiercache: subscription lost", "error", err)
		}
		if !b.chain.joined.Load() {
			signal(b.wanted) // Start waits for a round, which no subscription will begin now
		}
		if s.heard.Load() > 0 || b.Trust.Now()-began > settled {
			delay.Reset()
		}
		select {
		case <-time.After(delay.Next()):
		case <-b.recovered:
			delay.Reset()
		case <-ctx.Done():
			return
		}
	}
}

func (b *Bus) hear(s *subscription, payload string) {
	a, ok := parse(payload)
	switch {
	case !ok: // if it stood for a step of the chain, that step will be missed
	case a.numbered():
		s.heard.Add(1)
		inTurn := b.chain.take(a)
		if !inTurn {
			signal(b.wanted)
		}
	default:
		for _, m := range messages(a.targets) {
			b.Handler.Released(m)
		}
	}
}

func (b *Bus) interval() time.Duration { return b.Trust.maxStaleness / heartbeatsPerStaleness }

// patience is how long an announcement may take to come by the subscription.
func (b *Bus) patience() time.Duration { return min(b.interval()/2, 500*time.Millisecond) }

// beatForever sends heartbeats until ctx ends.
func (b *Bus) beatForever(ctx context.Context) {
	var last position
	for wait := b.interval(); ; {
		if err := receive(ctx, time.After(wait)); err != nil {
			return
		}
		began := b.Trust.Now()
		p, err := b.beat(ctx, last)
		if err == nil {
			last = p.head
			b.tend(p)
		}
		wait = b.interval() - (b.Trust.Now() - began)
		if errors.Is(err, pipe.ErrDown) { // asking costs nothing while the breaker is open
			wait /= 5
		}
	}
}

// beat reads the head, and waits for the announcements up to it for as long as they keep
// coming. It reads the rest from the log.
func (b *Bus) beat(ctx context.Context, last position) (page, error) {
	s := b.subscription.Load() // the one that this heartbeat tests
	_, step := b.Changes.extent()
	sent := b.Trust.Now()
	p, err := b.read(ctx, 0, 0)
	if err != nil {
		return p, err
	}
	arrived := b.chain.joined.Load() && b.await(ctx, p.head, step, s != nil)
	if s != nil {
		heard := s.heard.Load()
		if heard != s.heardBefore {
			s.heardBefore, s.silentMoves = heard, 0
		} else if p.head != last && last != (position{}) {
			s.silentMoves++
		}
		// CatchUp and this Client's own replies can keep it current with a dead subscription.
		if s.silentMoves > 1 || s.silentMoves == 1 && !arrived {
			s.hangUp(errMissing)
		}
	}
	if arrived && !b.chain.hasEarly(sent) {
		b.prove(sent)
		return p, nil
	}
	r := b.nextRound()
	if err := receive(ctx, r.done); err != nil {
		return p, err
	}
	return r.last, r.err
}

// await reports whether the trail has come to a head, and is at or past the given step there.
func (b *Bus) await(ctx context.Context, head position, step uint64, subscribed bool) bool {
	for {
		progressed := b.chain.progressed()
		if reached := b.Changes.stepOf(head); reached > 0 {
			return reached >= step
		}
		if !subscribed || head.Count <= b.chain.applied().Count {
			return false
		}
		select {
		case <-progressed:
		case <-time.After(b.patience()):
			return false
		case <-ctx.Done():
			return false
		}
	}
}

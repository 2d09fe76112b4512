package invalidation

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	heartbeatsPerStaleness = 4
	resubscribePause       = 100 * time.Millisecond
	// freshPatience is how long a new subscription may take to deliver what was
	// announced since it began.
	freshPatience = 25 * time.Millisecond
)

var errMissing = errors.New("announcements are not arriving")

// A subscriber applies announcements to L1, and proves with heartbeats that it
// has them all. The two are independent: with no subscription at all, each
// heartbeat that finds a new head empties L1.
type subscriber struct {
	Config
	origin      string
	reconnected func()

	subscribed chan struct{} // a subscription has begun
	advanced   chan struct{} // an announcement was applied
	hangUp     atomic.Pointer[context.CancelCauseFunc]

	received, gaps atomic.Uint64

	// mu is held while L1 is changed, so that the chain is never ahead of it.
	mu    sync.Mutex
	chain chain
}

func newSubscriber(cfg Config, origin string, reconnected func()) *subscriber {
	return &subscriber{
		Config: cfg, origin: origin, reconnected: reconnected,
		subscribed: make(chan struct{}, 1), advanced: make(chan struct{}, 1),
	}
}

// listen keeps up a subscription until ctx ends.
func (s *subscriber) listen(ctx context.Context) {
	var lost atomic.Bool
	subscribed := func() {
		if lost.Swap(false) {
			s.Logger.Info("tiercache: subscribed again")
			s.reconnected()
		}
		signal(s.subscribed)
	}
	for {
		session, hangUp := context.WithCancelCause(ctx)
		s.hangUp.Store(&hangUp)
		err := s.Store.Listen(session, max(4*s.Timeout, time.Second), subscribed, s.apply)
		hangUp(nil)
		if ctx.Err() == nil && !lost.Swap(true) {
			s.Logger.Warn("tiercache: subscription lost", "error", err)
		}
		if !pause(ctx, resubscribePause) {
			return
		}
	}
}

func (s *subscriber) apply(payload string) {
	a, ok := parse(payload)
	if !ok {
		return // if it stood for a step of the chain, that step will be missed
	}
	if !a.numbered() {
		for _, m := range messages(a.targets) {
			s.Handler.Released(m)
		}
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.origin != s.origin {
		for _, m := range messages(a.targets) {
			s.Handler.Invalidate(m)
		}
		s.received.Add(uint64(len(a.targets)))
	}
	if before := s.chain.applied; s.chain.follow(a.previous, a.next) {
		s.gapLocked(before)
	}
	signal(s.advanced)
}

// gapLocked empties L1, which was current up to the head given.
func (s *subscriber) gapLocked(before head) {
	s.Handler.Invalidate(Message{All: true})
	// Gaps come in storms when a grant is missing; Stats has the count.
	if before != (head{}) {
		if n := s.gaps.Add(1); n&(n-1) == 0 {
			s.Logger.Warn("tiercache: invalidations were missed, emptied L1", "gaps", n)
		}
	}
}

// beatForever sends heartbeats until ctx ends, and the first one's result to first.
func (s *subscriber) beatForever(ctx context.Context, first chan<- error) {
	interval := s.Trust.maxStaleness / heartbeatsPerStaleness
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		var err error
		select {
		case <-s.subscribed:
			err = s.beat(ctx, min(freshPatience, interval/2))
		case <-ticker.C:
			hangUp := s.hangUp.Load() // of the subscription that this heartbeat tests
			if err = s.beat(ctx, interval/2); errors.Is(err, errMissing) && hangUp != nil {
				(*hangUp)(err)
			}
		case <-ctx.Done():
			return
		}
		if first != nil {
			first <- err
			first = nil
		}
	}
}

// beat reads the head, and waits for the announcements up to it for as long as
// they keep coming. It returns errMissing after a gap. Any other error is no gap,
// only no proof.
func (s *subscriber) beat(ctx context.Context, patience time.Duration) error {
	s.mu.Lock()
	s.chain.beginHeartbeat()
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.chain.endHeartbeat()
	}()

	sent := s.Trust.Now()
	text, err := s.Store.Head(ctx)
	if err != nil {
		return err
	}
	h, ok := parseHead(text)
	if !ok {
		return fmt.Errorf("unreadable head %.40q", text)
	}
	for patient := true; ; {
		settled, err := s.settle(h, patient)
		if settled {
			s.Trust.proof.Store(int64(sent))
			return err
		}
		select {
		case <-s.advanced:
		case <-time.After(patience):
			patient = false
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// settle reports whether L1 now reflects everything up to h, if need be by being
// emptied.
func (s *subscriber) settle(h head, patient bool) (settled bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch standing := s.chain.compare(h); {
	case standing == caughtUp:
		return true, nil
	case standing == behind && patient:
		return false, nil
	}
	s.gapLocked(s.chain.applied)
	s.chain.takeUp(h)
	return true, errMissing
}

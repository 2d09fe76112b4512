package bus

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/xfetch"
)

const pageBytes = 128 << 10

// ErrPosition means that a position was never announced, or was lost in a failover.
var ErrPosition = errors.New("unknown position")

// undelivered is the position of a Client with queued invalidations, which none covers.
const undelivered = "queued"

// Position returns the newest position that this Client knows, as text that fits a cookie.
func (b *Bus) Position() string {
	p := b.Changes.Mark().Latest
	switch {
	case b.outbox.len() > 0:
		return undelivered
	case p == position{}:
		return ""
	default:
		return strconv.FormatUint(p.Count, 36) + "." + strconv.FormatUint(p.ID, 36)
	}
}

// CatchUp returns once L1 reflects every announcement up to a position from Position. With
// "", that is every one that was made before the call. It waits at most Timeout for progress.
func (b *Bus) CatchUp(ctx context.Context, text string) error {
	switch text {
	case "":
		return b.catchUp(ctx, position{})
	case undelivered:
		return fmt.Errorf("%w: the Client that gave it had invalidations that Redis had not got", ErrPosition)
	}
	countText, idText, _ := strings.Cut(text, ".")
	count, countErr := strconv.ParseUint(countText, 36, 64)
	id, idErr := strconv.ParseUint(idText, 36, 64)
	if countErr != nil || idErr != nil {
		return fmt.Errorf("%w %.40q: it is not from Position", ErrPosition, text)
	}
	p := position{Count: count, ID: id}
	if err := b.Reach(ctx, p); err != nil {
		return err
	}
	// One from before the trail cannot be checked, but all that came after it is applied.
	if base, _ := b.Changes.extent(); !b.chain.knows(p) && p.Count >= base {
		return fmt.Errorf("%w %q: Redis has not announced it, or has lost it", ErrPosition, text)
	}
	return nil
}

// Reach returns once a position is on the trail, or is known not to be ahead of it.
func (b *Bus) Reach(ctx context.Context, p xfetch.Position) error {
	if p == (position{}) || b.chain.knows(p) || b.Changes.knownOffTrail(p) {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, b.Timeout, pipe.ErrTimeout)
	defer cancel()
	if err := b.catchUp(ctx, p); err != nil {
		return err
	}
	if !b.chain.knows(p) {
		b.Changes.noteOffTrail(p)
	}
	return nil
}

// catchUp waits for a round, or until p is on the trail if that is sooner. It gives up
// after a Timeout in which nothing was applied.
func (b *Bus) catchUp(ctx context.Context, p position) error {
	r, applied := b.nextRound(), b.chain.applied()
	timeout := time.NewTicker(b.Timeout)
	defer timeout.Stop()
	for {
		var progressed <-chan struct{}
		if p != (position{}) {
			progressed = b.chain.progressed()
		}
		if b.chain.knows(p) {
			return nil
		}
		select {
		case <-r.done:
			return r.err
		case <-progressed:
		case <-timeout.C:
			if b.chain.applied() == applied {
				return pipe.ErrTimeout
			}
			applied = b.chain.applied()
		case <-b.stopped:
			return pipe.ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// A round is one catching up with the head, which all who asked before it began share.
type round struct {
	done chan struct{} // closed once the rest is set
	last page
	err  error
}

func newRound() *round { return &round{done: make(chan struct{})} }

// nextRound returns a round that has yet to read the head.
func (b *Bus) nextRound() *round {
	r := b.round.Load()
	signal(b.wanted) // after the load, so that this round cannot be left waiting
	return r
}

func (b *Bus) catchUpForever(ctx context.Context) {
	for {
		select {
		case <-b.wanted:
		case <-b.subscribed: // read what was announced before the subscription began
		case <-ctx.Done():
			return
		}
		r := b.round.Swap(newRound())
		r.last, r.err = b.readLog(ctx)
		close(r.done)
	}
}

// readLog reads the log until the trail has come to the head. It alone finds rollbacks
// and holes.
func (b *Bus) readLog(ctx context.Context) (page, error) {
	r := reading{from: b.chain.applied().Count + 1, stuckSince: b.Trust.Now()}
	for back := uint64(16); ; {
		_, r.step = b.Changes.extent()
		r.sent = b.Trust.Now()
		p, err := b.read(ctx, r.from, pageBytes)
		if err != nil {
			return p, err
		}
		result := b.absorb(p, &r)
		base, _ := b.Changes.extent()
		floor := max(p.first, base+1) // no earlier entry can follow the trail
		switch {
		case result == caughtUp:
			b.chain.joined.Store(true)
			b.prove(r.sent)
			if b.chain.hasLost() {
				signal(b.lost)
			}
			return p, nil
		case result == behind:
			r.from = p.next
		case result == missing:
			r.skipping = b.Trust.Now()-r.stuckSince >= b.patienceFor(p, r.stuckAt.Count+1)
			r.from = min(r.from, r.stuckAt.Count+1)
		case p.noLog == nil && r.from > floor: // look further back for where it diverged
			r.from = min(r.from, p.head.Count+1)
			r.from, back = max(r.from-min(back, r.from), floor), 8*back
		default:
			r.from, r.skipping, r.diverged = 0, true, true
			r.orphan = b.failing.Load() && p.first <= 1
		}
	}
}

// absorb applies a page, and lets the subscription bring what it lacks for as long as
// messages keep coming. Reading again instead would chase a head that keeps moving.
func (b *Bus) absorb(p page, r *reading) pageResult {
	for {
		progressed := b.chain.progressed()
		result := b.chain.absorb(p, r)
		if result != missing {
			return result
		}
		if applied := b.chain.applied(); applied != r.stuckAt {
			r.stuckAt, r.stuckSince = applied, b.Trust.Now()
		}
		select {
		case <-progressed:
		case <-time.After(b.patience() / 8):
			return missing
		}
	}
}

// patienceFor is how long to wait for a message that the log lacks. The subscription may
// bring it, or another Client may append it at its next heartbeat.
func (b *Bus) patienceFor(p page, count uint64) time.Duration {
	if p.noLog == nil && (count > p.whole || !b.chain.joined.Load()) {
		return 3 * b.patience()
	}
	return b.patience()
}

// read reads a page, and notes what it says of the log.
func (b *Bus) read(ctx context.Context, from uint64, bytes int) (page, error) {
	p, err := b.server.read(ctx, from, bytes)
	if err != nil {
		b.failing.Store(true)
		return p, err
	}
	b.covered.Store(int64(p.covered))
	if p.noLog != nil && !errors.Is(p.noLog, errSlotMoves) {
		b.noLog.Do(func() {
			b.Logger.Error("tiercache: Redis refuses the log of invalidations, so a missed one empties L1 and a failover can undo one",
				"grant", "+hget +hset +hdel", "error", p.noLog)
		})
	}
	return p, nil
}

func (b *Bus) prove(at time.Duration) {
	b.Trust.prove(at)
	wasFailing := b.failing.Swap(false)
	if wasFailing && b.subscription.Load() == nil {
		signal(b.recovered)
	}
}

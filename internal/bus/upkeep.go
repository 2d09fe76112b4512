package bus

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// tend follows a heartbeat that has caught up with the page's head.
func (b *Bus) tend(p page) {
	now := b.Trust.Now()
	b.Changes.notePassed(func(r *record) bool {
		if p.noLog != nil { // nothing says how far the pass has come
			return now-r.at > 2*span
		}
		return r.payload != "" && !r.lost && r.position.Count <= p.passed
	})
	b.Changes.forget(max(2*time.Second, 4*b.Timeout))
	b.page.Store(&p)
	signal(b.beaten)
	if p.noLog == nil && p.whole < p.head.Count || b.chain.hasLost() {
		signal(b.lost)
	}
}

// appendForever gives the log what this Client has heard and it lacks.
func (b *Bus) appendForever(ctx context.Context) {
	for receive(ctx, b.lost) == nil {
		// An error ends an attempt, and the next heartbeat starts another.
		if p := b.page.Load(); p != nil && p.noLog == nil && p.whole < p.head.Count {
			_ = b.fill(ctx, *p)
		}
		_ = b.restore(ctx)
	}
}

// fill appends the messages of publishers that do not know the log.
func (b *Bus) fill(ctx context.Context, p page) error {
	const mostBytes = 1 << 20
	bytes := 0
	records := b.Changes.pick(
		func(r *record) bool { return !r.lost && r.payload != "" && r.position.Count == p.whole+1 },
		func(r *record) bool {
			bytes += len(r.payload)
			return bytes < mostBytes && r.position.Count <= p.head.Count
		})
	records = slices.DeleteFunc(records, func(r record) bool { return r.lost || r.payload == "" })
	for some := range slices.Chunk(records, mostPerScript) {
		if err := b.server.fill(ctx, some, b.Trust.Now()); err != nil {
			return err
		}
	}
	return nil
}

// restore announces again what a rollback has taken from the chain. Every Client that heard
// it would do so, so each waits a little, and stands back when it finds another at work.
func (b *Bus) restore(ctx context.Context) error {
	if !b.chain.hasLost() {
		return nil
	}
	if err := pause(ctx, rand.N(b.patience()/2+1)); err != nil {
		return err
	}
	p, err := b.read(ctx, 0, 0)
	if err != nil {
		return err
	}
	if p.noLog != nil { // only the log keeps every Client from announcing them
		if !errors.Is(p.noLog, errSlotMoves) {
			b.chain.toRestore(0)
		}
		return p.noLog
	}
	lost := b.chain.toRestore(2 * span)
	slices.SortFunc(lost, func(a, b *record) int { return cmp.Compare(a.step, b.step) })
	// The first draft goes alone, to find out cheaply whether another Client is ahead.
	for most := 1; len(lost) > 0; most = mostPerScript / 10 {
		var drafts []draft
		for bytes := 0; len(drafts) < min(most, len(lost)) && bytes < splitBodyBytes; {
			r := lost[len(drafts)]
			drafts, bytes = append(drafts, r.draft(b.Trust.Now())), bytes+len(r.payload)
		}
		acks, err := b.server.announce(ctx, drafts)
		if err != nil {
			return err
		}
		pace, repeated := time.Duration(0), false
		for i, r := range acks {
			if !r.repeated {
				b.chain.take(r.announcement)
			}
			b.chain.restored(lost[i])
			pace, repeated = pace+r.pace(), repeated || r.repeated
		}
		if repeated {
			pace = rand.N(b.patience()/2 + 1)
		}
		if err := pause(ctx, pace); err != nil {
			return err
		}
		lost = b.chain.stillLost(lost)
	}
	return nil
}

// draft has no origin, so that its first publisher applies it like everyone else.
func (r *record) draft(now time.Duration) draft {
	a, _ := parse(r.payload)
	_, id, _ := strings.Cut(strings.SplitN(r.payload, " ", 3)[1], ":")
	return draft{id: restoredID(r.position.ID), formerID: id, age: now - r.at, targets: a.targets}
}

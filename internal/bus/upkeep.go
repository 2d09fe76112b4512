package bus

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/backoff"
)

// passLease is how long a Client stays the one that does the second pass, unless it renews.
const passLease = 5 * time.Second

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
	// The first letter goes alone, to find out cheaply whether another Client is ahead.
	for most := 1; len(lost) > 0; most = mostPerScript / 10 {
		var letters []letter
		for bytes := 0; len(letters) < min(most, len(lost)) && bytes < splitBodyBytes; {
			r := lost[len(letters)]
			letters, bytes = append(letters, r.letter(b.Trust.Now())), bytes+len(r.payload)
		}
		receipts, err := b.server.announce(ctx, letters)
		if err != nil {
			return err
		}
		pace, repeated := time.Duration(0), false
		for i, r := range receipts {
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

// letter has no origin, so that its first publisher applies it like everyone else.
func (r *record) letter(now time.Duration) letter {
	a, _ := parse(r.payload)
	_, id, _ := strings.Cut(strings.SplitN(r.payload, " ", 3)[1], ":")
	return letter{id: restoredID(r.position.ID), formerID: id, age: now - r.at, targets: a.targets}
}

// passForever does the second pass while this Client has its lease. A Client asks for
// the lease only when the pass is late, so the others cost Redis nothing.
func (b *Bus) passForever(ctx context.Context) {
	leading := false
	for receive(ctx, b.beaten) == nil {
		p := b.page.Load()
		age, full := span, passEarlyCost
		if !leading {
			age, full = span+passLease/2, passEarlyCost+(maxLogCost-passEarlyCost)/8
		}
		if p.cost <= full && len(b.due(age, 0)) == 0 {
			continue
		}
		for excess := p.cost - passEarlyCost*7/8; ; {
			records := b.due(span, excess)
			if len(records) == 0 {
				break
			}
			leading = b.pass(ctx, records)
			if !leading {
				break
			}
			for _, r := range records {
				excess -= r.cost
			}
		}
	}
}

// due returns the next batch of records that are of an age, or among the oldest of a cost.
func (b *Bus) due(age time.Duration, excess int) []record {
	const mostCost = 256 << 10
	now, taken := b.Trust.Now(), 0
	return b.Changes.pick(func(*record) bool { return true }, func(r *record) bool {
		before := taken
		taken += r.cost
		return before < mostCost && (before < excess || now-r.at >= age)
	})
}

// pass deletes what is older than the records that name it, and then drops them from the
// log. It reports false if this Client does not have the lease.
func (b *Bus) pass(ctx context.Context, records []record) (leading bool) {
	steps, last := map[target]uint64{}, record{}
	for _, r := range records {
		a, _ := parse(r.payload)
		for _, t := range a.targets {
			steps[t] = max(steps[t], r.step)
		}
		if !r.lost && r.payload != "" {
			last = r
		}
	}
	errands := make([]errand, 0, len(steps))
	for t, step := range steps {
		errands = append(errands, errand{target: t, serial: step})
	}

	var renewed atomic.Int64 // a sweep tests ages on several nodes at once
	older := func(ctx context.Context, positions []position, steps []uint64) ([]bool, error) {
		if now := b.Trust.Now(); now-time.Duration(renewed.Load()) > passLease/4 {
			renewed.Store(int64(now))
			_, _ = b.server.lead(ctx, b.chain.origin) // two leaders only waste work
		}
		return b.older(ctx, positions, steps)
	}
	delay := backoff.Backoff{Min: 100 * time.Millisecond, Max: passLease / 2}
	for {
		leading, err := b.server.lead(ctx, b.chain.origin)
		if err == nil && !leading {
			return false
		}
		renewed.Store(int64(b.Trust.Now()))
		if err == nil {
			err = b.server.outdate(ctx, errands, older)
		}
		if err == nil && last.payload != "" {
			err = b.server.trim(ctx, last)
		}
		if err == nil {
			break
		}
		if err := delay.Wait(ctx); err != nil {
			return false
		}
	}
	done := records[len(records)-1].step
	b.Changes.notePassed(func(r *record) bool { return r.step <= done })
	return true
}

// older is the second pass's ageTest. The positions were read before the call, so after
// catching up, one that is off the trail is not ahead of it.
func (b *Bus) older(ctx context.Context, positions []position, steps []uint64) ([]bool, error) {
	if slices.ContainsFunc(positions, func(p position) bool { return p != position{} && !b.chain.knows(p) }) {
		if err := b.catchUp(ctx, position{}); err != nil {
			return nil, err
		}
	}
	older := make([]bool, len(positions))
	for i, p := range positions {
		older[i] = b.Changes.stepOf(p) < steps[i]
	}
	return older, nil
}

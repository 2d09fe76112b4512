package bus

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/backoff"
)

// passLease is how long a Client stays the one that does the second pass, unless it renews.
const passLease = 5 * time.Second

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
	tasks := make([]task, 0, len(steps))
	for t, step := range steps {
		tasks = append(tasks, task{target: t, serial: step})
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
			err = b.server.outdate(ctx, tasks, older)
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

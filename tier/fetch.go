package tier

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
)

// fromStandIn is the source of an expired L1 entry that stands in for a load.
const fromStandIn = FromLoader + 1

// A ticket is one caller's wait for one key.
type ticket[K comparable, V any] struct {
	address[K]
	silent bool   // L2 has not answered for this key, and is not asked again
	waited waited // over all its flights, so that invalidations cannot keep it waiting

	flight *flight[K, V] // the one being waited for
	leads  bool          // this caller started it
	late   bool          // the flight may have read its value before this caller arrived

	// The result is an entry or an error.
	entry   *entry[K, V]
	source  Source
	verdict verdict // of an entry from L1 or L2, which may call for a refresh
	err     error
}

// newTicket takes what a look in L1 has found. An entry that is good, but calls for
// a refresh, answers the ticket at once.
func newTicket[K comparable, V any](key K, e *entry[K, V], v verdict) ticket[K, V] {
	t := ticket[K, V]{address: address[K]{key: key}, late: true}
	if v.serves() {
		t.entry, t.source, t.verdict = e, FromL1, v
	}
	return t
}

func (t *ticket[K, V]) answered() bool { return t.entry != nil || t.err != nil }

// fetch answers tickets whose keys were not plain L1 hits. A nil loader only peeks.
func (c *Cache[K, V]) fetch(ctx context.Context, tickets []ticket[K, V], ld *loader[K, V]) {
	arrived := c.trust.Now()
	outer := enclosingLoad(ctx)
	for i := range tickets {
		t := &tickets[i]
		if a, err := c.address(t.key); err != nil {
			t.err = err
		} else {
			t.address = a
		}
	}
	for waiting := true; waiting; {
		if led := c.board(ctx, tickets, ld, outer); len(led) > 0 {
			c.lead(ctx, led, ld)
		}
		waiting = false
		for i := range tickets {
			if t := &tickets[i]; !t.answered() {
				c.await(ctx, t, ld, arrived)
				waiting = waiting || !t.answered()
			}
		}
	}
	if ld != nil {
		c.refresh(ctx, tickets, ld)
	}
}

// board gives each open ticket an answer from L1, or a flight. It returns the
// flights that it had to start, which the caller must lead.
func (c *Cache[K, V]) board(ctx context.Context, tickets []ticket[K, V], ld *loader[K, V], outer *loadScope) (led []*flight[K, V]) {
	gone := callerGone(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	at, closed := c.moment(), c.client.closed()
	for i := range tickets {
		t := &tickets[i]
		if t.answered() {
			continue
		}
		e := c.table.Find(t.key, t.name)
		switch v := c.judge(e, at, 0); {
		case closed:
			t.err = ErrClosed
		case c.servable(v, t):
			t.entry, t.source, t.verdict = e, FromL1, v
			c.counters.l1Hits.add(1)
		case gone != nil:
			t.err = gone
		case ld != nil && outer.isLoading(c.slots, t.name):
			t.err = c.errorf("the load of %q needs its own result", t.name)
		default:
			if t.flight, t.leads = c.joinOrStartLocked(t, ld, outer, at.now); t.leads {
				t.flight.hasFallback = v == doubtful
				if led == nil {
					led = make([]*flight[K, V], 0, len(tickets)-i)
				}
				led = append(led, t.flight)
			}
		}
	}
	return led
}

// servable holds the outage rule: what cannot be proven is served while L2 does
// not answer, so that a Redis failure does not become one of the source.
func (c *Cache[K, V]) servable(v verdict, t *ticket[K, V]) bool {
	if v == doubtful {
		t.silent = t.silent || c.client.redis.Down(t.redisKey)
		return t.silent
	}
	return v.serves()
}

// await waits for t's flight. It leaves t unanswered if it must board again.
func (c *Cache[K, V]) await(ctx context.Context, t *ticket[K, V], ld *loader[K, V], arrived time.Duration) {
	f := t.flight
	var impatient <-chan time.Time
	if c.cfg.SoftTimeout > 0 && ld != nil && (!ld.bound || !t.leads) && !f.landed() {
		impatient = time.After(f.started + c.cfg.SoftTimeout - c.trust.Now())
	}
	for !f.landed() {
		select {
		case <-f.done:
		case <-impatient:
			if c.standIn(t) {
				return
			}
		case <-ctx.Done():
			if !f.landed() {
				t.err = ctx.Err()
				return
			}
		}
	}

	if t.silent = t.silent || f.silent; f.waited.holders > t.waited.holders {
		t.waited = f.waited
	}
	switch late := t.late && !t.leads; {
	case f.retry || late && !c.holdsAt(f, arrived):
		t.late = false // any flight that it finds from now on started after it arrived
	case f.err != nil:
		if ld == nil || !c.standIn(t) {
			t.err = f.err
		}
	default:
		t.entry, t.source, t.verdict = f.entry, f.source, fresh
		if f.source == FromL2 && f.entry.Value.quietUntil <= f.asOf && c.judge(f.entry, c.moment(), 0) == due {
			t.verdict = due
		}
	}
	c.recycle(f)
}

// holdsAt reports whether a flight's result may go to a caller that arrived at the
// given time. The result was read before then, so an invalidation could have come
// in between: it must not have been fenced, nor be older than promise 2 allows.
func (c *Cache[K, V]) holdsAt(f *flight[K, V], arrived time.Duration) bool {
	if f.asOf > arrived {
		return true
	}
	level := c.trust.Level(f.knownRight, arrived)
	return !f.fenced && (level == bus.Trusted || level == bus.InOutage && f.silent)
}

// standIn answers t with an expired value, if L1 has one that is otherwise good.
func (c *Cache[K, V]) standIn(t *ticket[K, V]) bool {
	if c.cfg.StaleIfError == 0 {
		return false
	}
	at := c.moment()
	e := c.table.Find(t.key, t.name)
	if !c.servable(c.judge(e, at, c.cfg.StaleIfError), t) || e.Value.notFound {
		return false
	}
	t.entry, t.source, t.verdict = e, FromL1, fresh
	if at.now >= e.Value.expires {
		t.source = fromStandIn
		c.counters.standIns.Add(1)
	}
	return true
}

// callerGone is ctx.Err, but does not wait for the timer of a deadline that has
// passed: a loader's connection may have noticed first.
func callerGone(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

package tier

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	// maxOutageLoads is how many keys of a cache are refreshed at once while L2 is
	// silent, when every warm key wants it and no lease holds back other processes.
	maxOutageLoads = 4

	firstBackoff, lastBackoff = 200 * time.Millisecond, 20 * time.Second
)

// refresh starts flights for the answered tickets whose entries call for it. They
// run in the background, unless the loader is bound to its caller.
func (c *Cache[K, V]) refresh(ctx context.Context, tickets []ticket[K, V], ld *loader[K, V]) {
	var flights []*flight[K, V]
	for i := range tickets {
		t := &tickets[i]
		if t.flight = nil; t.entry != nil && t.verdict != fresh {
			if t.flight = c.startRefresh(t); t.flight != nil {
				flights = append(flights, t.flight)
			}
		}
	}
	switch {
	case len(flights) == 0:
	case ld.bound:
		t := &tickets[0] // a bound loader is for one key
		f := t.flight
		c.lead(ctx, flights, ld)
		select {
		case <-f.done:
			if f.entry != nil { // or else the value in hand is still good
				t.entry, t.source = f.entry, f.source
			}
		case <-ctx.Done():
		}
	default:
		// Nothing waits for it, so it is no part of a load that made this read.
		ctx := context.WithValue(context.WithoutCancel(ctx), scopeKey{}, (*loadScope)(nil))
		c.inBackground(flights, func() { c.lead(ctx, flights, ld) })
	}
}

// startRefresh returns nil if it is not this reader's turn.
func (c *Cache[K, V]) startRefresh(t *ticket[K, V]) *flight[K, V] {
	it, now := &t.entry.Value, c.trust.Now()
	if now < time.Duration(it.nextRefresh.Load()) {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flights[t.name] != nil || c.table.Find(t.key, t.name) != t.entry || t.silent && !c.outageLoads.TryAcquire(1) {
		return nil
	}
	it.nextRefresh.Store(int64(never))
	f := c.newFlight(&t.address, t.silent, now)
	f.refreshes, f.reloads, f.outageLoad = t.entry, t.verdict == due, t.silent
	f.shareLocked()
	c.flights[t.name] = f
	return f
}

// shedInOutage lands a refresh that has found L2 silent, unless there is room for it.
func (c *Cache[K, V]) shedInOutage(f *flight[K, V]) (shed bool) {
	if f.refreshes == nil || !f.silent || f.outageLoad {
		return false
	}
	if f.outageLoad = c.outageLoads.TryAcquire(1); f.outageLoad {
		return false
	}
	c.counters.refreshesShed.Add(1)
	c.land(f, outcome[K, V]{retry: true})
	return true
}

// endRefresh says when the entry may be refreshed next, should it still be in L1.
func (c *Cache[K, V]) endRefresh(f *flight[K, V], o *outcome[K, V]) {
	if f.outageLoad {
		c.outageLoads.Release(1)
	}
	it, now := &f.refreshes.Value, c.trust.Now()
	pause := min((it.expires-now)/8, pollInterval)
	switch {
	case o.err != nil:
		c.counters.refreshErrors.Add(1)
		backoff := min(firstBackoff<<min(it.failures.Add(1)-1, 10), lastBackoff)
		pause = backoff/2 + rand.N(backoff/2)
	case o.source == FromLoader:
		c.counters.refreshes.Add(1)
	}
	it.nextRefresh.Store(int64(now + pause))
}

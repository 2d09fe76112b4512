package tier

import (
	"time"

	"github.com/tiercache/tiercache/l2"
)

// A flight is this process's one attempt to get a key: through L2, the lease and
// the loader. It is singleflight for both tiers, and the in-process half of the
// lease. Unlike singleflight.Group, a batch can start many flights at once.
//
// One goroutine at a time works on a flight, and lands it exactly once.
type flight[K comparable, V any] struct {
	address[K]
	started time.Duration
	tagMark *tagMark
	peek    bool // it will not load, so it is not worth joining

	// For the goroutine that works on it.
	remote      l2.Entry
	silent      bool          // L2 did not answer; callers read this after the landing
	hasFallback bool          // L1 has an entry for the outage rule
	refreshes   *entry[K, V]  // set if no caller is waiting for it
	reloads     bool          // it is not content with the same write from L2
	outageLoad  bool          // it holds one of the cache's outageLoads
	claimed     time.Duration // when it last asked for the lease
	waited      waited        // callers read this after the landing
	rejected    int           // claims that found the key changed, but no value that would do

	// Guarded by the cache's mu.
	wake    chan struct{} // of the goroutine that has it waiting, if any
	poked   bool          // something has changed since that goroutine looked
	lenders []*loadScope  // loads that wait for it, and lend it their slots

	// Written before done is closed.
	outcome[K, V]
	knownRight time.Duration // the later of asOf and the proof at the landing
	// done is made, under the cache's mu, when the flight is shared with a second
	// goroutine. Without it, the caller that started the flight lands and recycles it.
	done chan struct{}
}

// An outcome is an entry, an error or a retry.
type outcome[K comparable, V any] struct {
	entry *entry[K, V]
	err   error
	retry bool // the flight was given up, and its callers start again

	source   Source
	asOf     time.Duration
	unstored bool // the entry is for the flight's callers only, and replaces nothing
	fenced   bool // an invalidation has overtaken the flight
}

// landed is for a caller that has joined f, or has finished leading it.
func (f *flight[K, V]) landed() bool {
	if f.done == nil {
		return true
	}
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

func (c *Cache[K, V]) newFlight(a *address[K], silent bool, now time.Duration) *flight[K, V] {
	f, _ := c.spareFlights.Get().(*flight[K, V])
	if f == nil {
		f = new(flight[K, V])
	}
	f.address, f.started, f.silent = *a, now, silent
	f.tagMark = c.client.tags.Mark(a.tags)
	f.remote.Key, f.remote.Tags = a.redisKey, a.tags
	return f
}

// recycle spares an L2 hit the largest part of its garbage.
func (c *Cache[K, V]) recycle(f *flight[K, V]) {
	if f.done == nil {
		*f = flight[K, V]{}
		c.spareFlights.Put(f)
	}
}

func (f *flight[K, V]) shareLocked() {
	if f.done == nil {
		f.done = make(chan struct{})
	}
}

func (c *Cache[K, V]) joinOrStartLocked(t *ticket[K, V], ld *loader[K, V], outer *loadScope, now time.Duration) (f *flight[K, V], started bool) {
	current := c.flights[t.name]
	if ld != nil && current != nil && !current.peek && current.tagMark.Valid() {
		c.counters.coalesced.Add(1)
		c.lendLocked(current, outer)
		current.shareLocked()
		return current, false
	}
	f = c.newFlight(&t.address, t.silent, now)
	f.waited = t.waited
	c.lendLocked(f, outer)
	// A Peek must not wait for a load, nor get in its way: it flies fenced.
	if f.peek = ld == nil; !f.peek || current == nil {
		current.pokeLocked()
		c.flights[t.name] = f
	}
	return f, true
}

func (c *Cache[K, V]) isCurrent(f *flight[K, V]) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.flights[f.name] == f
}

// land ends a flight, and puts its entry in L1 unless it was fenced.
func (c *Cache[K, V]) land(f *flight[K, V], o outcome[K, V]) {
	c.mu.Lock()
	c.landLocked(f, o)
	c.mu.Unlock()
}

// landLocked reports whether f was still its key's current flight.
func (c *Cache[K, V]) landLocked(f *flight[K, V], o outcome[K, V]) (current bool) {
	// Every announcement before this proof has already had its chance to fence f.
	f.knownRight = max(o.asOf, c.trust.Proof())
	current = c.flights[f.name] == f
	o.fenced = o.fenced || !current || !f.tagMark.Valid()
	if o.entry != nil {
		c.seal(o.entry, o.asOf, f.tagMark)
	}
	if current {
		c.forgetLocked(f.name)
		if o.fenced || o.unstored {
			c.table.Drop(f.name)
		} else if o.entry != nil {
			c.table.Put(f.name, o.entry)
		}
	}
	if f.refreshes != nil {
		c.endRefresh(f, &o)
	}
	f.outcome = o
	if f.done != nil {
		close(f.done)
	}
	return current
}

// keep puts an expired entry in L1 before f lands, so that it can stand in.
func (c *Cache[K, V]) keep(f *flight[K, V], e *entry[K, V], asOf time.Duration) {
	c.seal(e, asOf, f.tagMark)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flights[f.name] == f {
		c.table.Put(f.name, e)
	}
}

// fail lands flights with an error that holds for every caller, however late.
func (c *Cache[K, V]) fail(flights []*flight[K, V], err error) {
	for _, f := range flights {
		c.land(f, outcome[K, V]{err: err, asOf: never})
	}
}

package tier

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// Stats counts what one Cache has done since it was made. Each key of a read ends
// up in L1Hits, L2Hits, LoadedKeys or Coalesced, unless it fails or is only peeked at.
type Stats struct {
	L1Hits    uint64 // keys answered from memory, not-found answers included
	L2Hits    uint64 // keys answered from Redis
	Coalesced uint64 // keys that joined another caller's read or load
	StandIns  uint64 // expired values served for a failed or slow load

	Loads      uint64        // calls to a loader, refreshes included
	LoadedKeys uint64        // keys asked for in those calls
	LoadErrors uint64        // loads that failed, panicked or timed out
	LoadTime   time.Duration // spent in the calls that have returned
	LeaseWaits uint64        // keys that waited for another process's load

	Refreshes     uint64 // keys reloaded while they could still be served
	RefreshErrors uint64 // keys whose refresh failed
	RefreshesShed uint64 // keys not refreshed for lack of room

	L2Errors    uint64 // keys that went on without Redis because their read of it failed
	Mismatched  uint64 // L2 entries of another type, codec or Version
	Undecodable uint64 // L2 entries that were damaged, too large or in an unknown format
	Oversized   uint64 // values not stored because of MaxValueBytes
}

// ClientStats describes what a Client's caches share.
type ClientStats struct {
	Prefix string
	Caches map[string]Stats // by name

	L1Bytes     int64  // an estimate of the heap that entries take
	L1Evictions uint64 // entries that left for lack of room

	// The rest is zero without Redis.
	Invalidations uint64        // keys, tags and clears received from other processes
	Gaps          uint64        // times that missed invalidations emptied L1
	SinceProof    time.Duration // since L1 was last proven current; under MaxStaleness when all is well
	Queued        int           // invalidations that wait to be delivered
	OpenBreakers  int           // Redis nodes that are not being used
}

type counters struct {
	l1Hits                                       stripedCounter
	l2Hits, coalesced, standIns                  atomic.Uint64
	loads, loadedKeys, loadErrors, leaseWaits    atomic.Uint64
	loadTime                                     atomic.Int64
	refreshes, refreshErrors, refreshesShed      atomic.Uint64
	l2Errors, mismatched, undecodable, oversized atomic.Uint64
}

// Stats returns the cache's counters.
func (c *Cache[K, V]) Stats() Stats {
	n := &c.counters
	return Stats{
		L1Hits: n.l1Hits.sum(), L2Hits: n.l2Hits.Load(), Coalesced: n.coalesced.Load(), StandIns: n.standIns.Load(),
		Loads: n.loads.Load(), LoadedKeys: n.loadedKeys.Load(), LoadErrors: n.loadErrors.Load(),
		LoadTime: time.Duration(n.loadTime.Load()), LeaseWaits: n.leaseWaits.Load(),
		Refreshes: n.refreshes.Load(), RefreshErrors: n.refreshErrors.Load(), RefreshesShed: n.refreshesShed.Load(),
		L2Errors: n.l2Errors.Load(), Mismatched: n.mismatched.Load(),
		Undecodable: n.undecodable.Load(), Oversized: n.oversized.Load(),
	}
}

// Stats returns the state of the Client, and the counters of each of its caches.
func (c *Client) Stats() ClientStats {
	s := ClientStats{Prefix: c.cfg.Prefix, Caches: map[string]Stats{}, L1Bytes: c.memory.Bytes(), L1Evictions: c.memory.Evictions()}
	for name, cache := range c.members() {
		s.Caches[name] = cache.Stats()
	}
	if c.redis != nil {
		bus, proof := c.bus.Stats(), c.trust.Proof()
		s.Invalidations, s.Gaps, s.Queued = bus.Received, bus.Gaps, bus.Queued
		s.SinceProof, s.OpenBreakers = c.trust.Now()-proof, c.redis.OpenBreakers()
	}
	return s
}

// A stripedCounter spreads its writers over cache lines, so that hits on several
// cores do not fight over one.
type stripedCounter [64]struct {
	_ [56]byte
	n atomic.Uint64
}

func (c *stripedCounter) add(n uint64) {
	// The address of a local stands for the goroutine, which Go does not identify.
	var local byte
	stack := uint64(uintptr(unsafe.Pointer(&local))) >> 11
	c[stack*0x9E3779B97F4A7C15>>58].n.Add(n)
}

func (c *stripedCounter) sum() (total uint64) {
	for i := range c {
		total += c[i].n.Load()
	}
	return total
}

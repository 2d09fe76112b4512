package tier

import (
	"time"

	"github.com/tiercache/tiercache/internal/flight"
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

	Queued    int    // keys that wait for a slot now
	Shed      uint64 // keys refused with ErrOverloaded
	Abandoned uint64 // keys not loaded because their callers had left

	Refreshes     uint64 // keys reloaded while they could still be served
	RefreshErrors uint64 // keys whose refresh failed
	RefreshesShed uint64 // keys not refreshed for lack of room

	Published uint64 // keys and clears that this Client has published
	Sets      uint64 // keys that it has set
	// Unpublished counts refreshes that found a new value though nothing had invalidated
	// the old one. If every write is meant to publish, one has not.
	Unpublished uint64

	L2Errors    uint64 // keys that went on without Redis because their read of it failed
	Mismatched  uint64 // L2 entries of another type, codec or Version
	Undecodable uint64 // L2 entries that were damaged, too large or in an unknown format
	Oversized   uint64 // values not stored because of MaxValueBytes
	Lossy       uint64 // values not stored because the codec would have changed them
	Untrackable uint64 // values not stored because they had over 30,000 parts and tags
}

// ClientStats describes what a Client's caches share.
type ClientStats struct {
	Prefix string
	Caches map[string]Stats // by name

	L1Bytes       int64  // an estimate of the heap that entries take
	L1Evictions   uint64 // entries that left for lack of room
	PublishedTags uint64 // tags that this Client has published

	// The rest is zero without Redis.
	Invalidations uint64        // keys, tags and clears received from other processes
	Gaps          uint64        // times that missed invalidations emptied L1
	SinceProof    time.Duration // since L1 was last proven current; under MaxStaleness when all is well
	LogCovered    float64       // the share of the last minute, from 0 to 1, that the log of invalidations holds
	Queued        int           // invalidations that wait to be delivered
	WritesQueued  uint64        // writes that returned ErrQueued
	OpenBreakers  int           // Redis nodes that are not being used
	Refusals      uint64        // commands that Redis refused
}

// Stats returns the cache's counters.
func (c *Cache[K, V]) Stats() Stats { return statsOf(&c.flights.Counters) }

func statsOf(n *flight.Counters) Stats {
	return Stats{
		L1Hits: n.L1Hits.Load(), L2Hits: n.L2Hits.Load(), Coalesced: n.Coalesced.Load(), StandIns: n.StandIns.Load(),
		Loads: n.Loads.Load(), LoadedKeys: n.LoadedKeys.Load(), LoadErrors: n.LoadErrors.Load(),
		LoadTime: time.Duration(n.LoadTime.Load()), LeaseWaits: n.LeaseWaits.Load(),
		Queued: int(n.Queued.Load()), Shed: n.Shed.Load(), Abandoned: n.Abandoned.Load(),
		Refreshes: n.Refreshes.Load(), RefreshErrors: n.RefreshErrors.Load(), RefreshesShed: n.RefreshesShed.Load(),
		Published: n.Published.Load(), Sets: n.Sets.Load(), Unpublished: n.Unpublished.Load(),
		L2Errors: n.L2Errors.Load(), Mismatched: n.Mismatched.Load(), Undecodable: n.Undecodable.Load(),
		Oversized: n.Oversized.Load(), Lossy: n.Lossy.Load(), Untrackable: n.Untrackable.Load(),
	}
}

// Stats returns the state of the Client, and the counters of each of its caches.
func (c *Client) Stats() ClientStats {
	g := c.flights
	s := ClientStats{
		Prefix: c.cfg.Prefix, Caches: map[string]Stats{},
		L1Bytes: g.Memory.Bytes(), L1Evictions: g.Memory.Evictions(), PublishedTags: c.publishedTags.Load(),
	}
	for _, name := range g.Caches() {
		s.Caches[name] = statsOf(g.CountersOf(name))
	}
	if c.redis != nil {
		bus, proof := c.bus.Stats(), g.Trust.Proof()
		s.Invalidations, s.Gaps, s.Queued, s.WritesQueued = bus.Received, bus.Gaps, bus.Queued, c.writesQueued.Load()
		s.LogCovered = bus.Covered
		s.SinceProof, s.OpenBreakers, s.Refusals = g.Trust.Now()-proof, c.redis.Pipe().OpenBreakers(), c.redis.Pipe().Refusals()
	}
	return s
}

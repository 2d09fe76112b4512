// Package metrics is the one list of what the exporters export. No label holds a key.
package metrics

import "github.com/tiercache/tiercache/tier"

// A Metric is one figure of an S.
type Metric[S any] struct {
	Name    string
	Unit    string // "seconds", "bytes", "ratio", or empty for a count
	Counter bool   // or else a gauge
	Help    string
	Read    func(S) float64
}

func counter(name, help string, read func(tier.Stats) uint64) Metric[tier.Stats] {
	return Metric[tier.Stats]{name, "", true, help, func(s tier.Stats) float64 { return float64(read(s)) }}
}

// OfCache are labelled with the prefix and the cache.
var OfCache = []Metric[tier.Stats]{
	counter("l1_hits", "Keys answered from memory.", func(s tier.Stats) uint64 { return s.L1Hits }),
	counter("l2_hits", "Keys answered from Redis.", func(s tier.Stats) uint64 { return s.L2Hits }),
	counter("coalesced", "Keys that joined another caller's read or load.", func(s tier.Stats) uint64 { return s.Coalesced }),
	counter("stand_ins", "Expired values served for a failed or slow load.", func(s tier.Stats) uint64 { return s.StandIns }),
	counter("loads", "Calls to a loader.", func(s tier.Stats) uint64 { return s.Loads }),
	counter("loaded_keys", "Keys asked of a loader.", func(s tier.Stats) uint64 { return s.LoadedKeys }),
	counter("load_errors", "Loads that failed, panicked or timed out.", func(s tier.Stats) uint64 { return s.LoadErrors }),
	{"load_time", "seconds", true, "Time spent in loaders.", func(s tier.Stats) float64 { return s.LoadTime.Seconds() }},
	counter("lease_waits", "Keys that waited for another process's load.", func(s tier.Stats) uint64 { return s.LeaseWaits }),
	{"queued_keys", "", false, "Keys that wait for their turn at a loader.", func(s tier.Stats) float64 { return float64(s.Queued) }},
	counter("shed", "Keys refused because the queue of loads was full.", func(s tier.Stats) uint64 { return s.Shed }),
	counter("abandoned", "Keys not loaded because nobody waited for them any more.", func(s tier.Stats) uint64 { return s.Abandoned }),
	counter("refreshes", "Keys reloaded while they could still be served.", func(s tier.Stats) uint64 { return s.Refreshes }),
	counter("refresh_errors", "Keys whose refresh failed.", func(s tier.Stats) uint64 { return s.RefreshErrors }),
	counter("refreshes_shed", "Keys not refreshed for lack of room.", func(s tier.Stats) uint64 { return s.RefreshesShed }),
	counter("l2_errors", "Keys whose read of Redis failed.", func(s tier.Stats) uint64 { return s.L2Errors }),
	counter("mismatched", "Entries of another type, codec or version.", func(s tier.Stats) uint64 { return s.Mismatched }),
	counter("undecodable", "Entries that were damaged or unreadable.", func(s tier.Stats) uint64 { return s.Undecodable }),
	counter("oversized", "Values too large to store.", func(s tier.Stats) uint64 { return s.Oversized }),
	counter("lossy", "Values not stored because the codec would have changed them.", func(s tier.Stats) uint64 { return s.Lossy }),
	counter("untrackable", "Values not stored because they have too many parts and tags.", func(s tier.Stats) uint64 { return s.Untrackable }),
	counter("published", "Keys and clears that this process published.", func(s tier.Stats) uint64 { return s.Published }),
	counter("sets", "Keys that this process set.", func(s tier.Stats) uint64 { return s.Sets }),
	counter("unpublished", "Refreshes that found a change which nobody had published.", func(s tier.Stats) uint64 { return s.Unpublished }),
}

// OfClient are labelled with the prefix.
var OfClient = []Metric[tier.ClientStats]{
	{"l1_size", "bytes", false, "Heap that L1 entries take.", func(s tier.ClientStats) float64 { return float64(s.L1Bytes) }},
	{"l1_evictions", "", true, "Entries that left L1 for lack of room.", func(s tier.ClientStats) float64 { return float64(s.L1Evictions) }},
	{"invalidations", "", true, "Invalidations received from other processes.", func(s tier.ClientStats) float64 { return float64(s.Invalidations) }},
	{"gaps", "", true, "Times that missed invalidations emptied L1.", func(s tier.ClientStats) float64 { return float64(s.Gaps) }},
	{"since_proof", "seconds", false, "Time since L1 was last proven current.", func(s tier.ClientStats) float64 { return s.SinceProof.Seconds() }},
	{"queued_invalidations", "", false, "Invalidations that wait to be delivered.", func(s tier.ClientStats) float64 { return float64(s.Queued) }},
	{"open_breakers", "", false, "Redis nodes that are not being used.", func(s tier.ClientStats) float64 { return float64(s.OpenBreakers) }},
	{"refusals", "", true, "Commands that Redis refused.", func(s tier.ClientStats) float64 { return float64(s.Refusals) }},
	{"log_covered", "ratio", false, "Share of the last minute that the log of invalidations holds.", func(s tier.ClientStats) float64 { return s.LogCovered }},
	{"published_tags", "", true, "Tags that this process invalidated.", func(s tier.ClientStats) float64 { return float64(s.PublishedTags) }},
	{"writes_queued", "", true, "Writes that returned ErrQueued.", func(s tier.ClientStats) float64 { return float64(s.WritesQueued) }},
}

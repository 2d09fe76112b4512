// Package tier is a read-through cache in two tiers: the process's memory (L1) in
// front of Redis (L2).
//
// A process makes one [Client], and one [Cache] for each kind of value. It reads
// with [Cache.Get], and calls [Cache.Publish] after it has changed the source. All
// types are safe for concurrent use.
//
// The package promises:
//
//  1. One load. However many goroutines and processes miss a key, the loader runs
//     once while Redis is reachable, and a key in steady use is reloaded before it
//     expires, with no reader waiting.
//  2. No stale read. Once Publish returns nil, that Client never serves the old
//     value, and others stop when the message arrives, or within MaxStaleness if it
//     is lost, or within OutageStaleness if they cannot reach Redis.
//  3. Redis is optional at run time. Its failure costs a read at most RedisTimeout,
//     and never an error.
//  4. No invalidation is dropped silently: see [ErrQueued].
//  5. A value is equal on every path, and no caller can change another's.
//  6. Each caller owns only its own wait. Its cancellation fails no one else.
//
// docs/guarantees.md says what these assume.
package tier

// The files, in the order in which a Get meets them:
//
//	read.go     the public reads, and the L1 hit
//	entry.go    what an entry means: fresh, due, doubtful or absent
//	fetch.go    a caller's side of a miss: join or lead a flight, and wait
//	flight.go   one flight per key, and its landing in L1
//	fence.go    what an invalidation or a released lease does to flights
//	remote.go   a flight's read of L2
//	lease.go    who loads: claiming the lease, or waiting for its holder
//	slots.go    MaxLoads, and loaders that call Get
//	load.go     running the loader
//	store.go    storing what it returns, and ending the lease
//	refresh.go  flights that nobody waits for

// Package tier is a read-through cache in two tiers: the process's memory (L1) in
// front of Redis (L2).
//
// A process makes one [Client], and one [Cache] for each kind of value. It reads
// with [Cache.Get], and calls [Cache.Publish] after it has changed the source, or
// within [Client.InTx]. A value whose loader reads other keys is invalidated with them.
// All types are safe for concurrent use.
//
// The package promises:
//
//  1. One load. However many goroutines and processes miss a key, the loader runs
//     once while Redis is reachable, and a key in steady use is reloaded before it
//     expires, with no reader waiting. Under overload, the source works for callers
//     who still wait.
//  2. No stale read. Once Publish returns nil, that Client never serves the old
//     value, and others stop when the message arrives, or within MaxStaleness if it
//     is lost, or within OutageStaleness if they cannot reach Redis.
//  3. Redis is optional at run time. Its failure costs a read at most RedisTimeout,
//     and never an error.
//  4. No invalidation is dropped silently: see [ErrQueued].
//  5. A read returns what the loader returned, and no caller can change another's value.
//  6. Each caller owns only its own wait. Its cancellation fails no one else, and
//     nothing of its request reaches another's value.
//
// docs/guarantees.md says what these assume.
package tier

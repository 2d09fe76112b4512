// Package flight is what happens when L1 cannot answer a read.
//
// A flight is this process's one attempt to get a key: through L2, the lease, the queue of
// loads and the loader. It is singleflight for both tiers, except that one call can start
// many flights. A Set is a flight too. Each cache has a Table, in which callers join a
// key's current flight. An invalidation fences a flight by taking it out of the table.
//
// A flight that waits is data. Goroutines are needed only to talk to Redis and to run
// loaders, and there is a bounded number of each.
//
// The files, in the order in which a Get meets them:
//
//	state.go    the states, and the one function that moves between them
//	request.go  what a caller asks for, and gets
//	read.go     one call, from its start to its answers
//	join.go     the caller joins or starts flights
//	await.go    it waits for them, and takes their results
//	table.go    what a step does: park, send or land
//	runner.go   exchanges with Redis, in batches
//	examine.go  whether what Redis holds will do
//	wait.go     waiting for another process's lease
//	queue.go    waiting for a slot, and which load goes next
//	limit.go    how much the source has room for
//	gather.go   which keys share a call to LoadMany
//	job.go      one use of a slot, and the renewal of its leases
//	loader.go   calling the application's loader, with a clean context
//	split.go    finding the key that fails a gathered load
//	result.go   making a loaded value ready for both tiers
//	land.go     the end of a flight, and the only writer of L1
//	group.go    invalidations, which reach all of a Client's tables
//
// Beside that path are refresh.go and outage.go for flights that nobody waits for, backoff.go
// for keys that keep failing, set.go, and private.go for reads that bypass the cache.
package flight

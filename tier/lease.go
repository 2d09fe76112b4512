package tier

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/l2"
)

const (
	// pollInterval is the fallback for a holder that dies, or whose word is lost.
	pollInterval = 100 * time.Millisecond
	// keysPerPoll is how many keys a job may poll per interval.
	keysPerPoll = 1000
	// maxRounds is how many holders a flight waits for. If they store nothing, it
	// loads without a lease, or a failing source would put the fleet in single file.
	maxRounds = 2
)

// waited counts the holders of a lease that have been met.
type waited struct {
	holders int
	last    string
}

// A job takes flights that started together from a miss in L2 to their landing.
type job[K comparable, V any] struct {
	*Cache[K, V]
	loader *loader[K, V]
	caller context.Context
	// ctx has the caller's values. It ends at LoadTimeout, at Close, and with the
	// caller if the loader is bound to it.
	ctx   context.Context
	loads sync.WaitGroup
}

func (c *Cache[K, V]) runJob(caller context.Context, flights []*flight[K, V], ld *loader[K, V]) {
	ctx := caller
	if !ld.bound {
		ctx = context.WithoutCancel(caller)
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.LoadTimeout)
	defer cancel()
	defer context.AfterFunc(c.client.ctx, cancel)()

	j := &job[K, V]{Cache: c, loader: ld, caller: caller, ctx: ctx}
	j.obtain(slices.DeleteFunc(flights, c.shedInOutage))
	j.loads.Wait()
}

// obtain loads the keys whose leases it wins, and meanwhile waits for the others.
// No load waits for that, so overlapping batches cannot deadlock.
func (j *job[K, V]) obtain(flights []*flight[K, V]) {
	wake := j.listen(flights) // before the claim, so that no release is missed
	toLoad, waiting := j.claim(flights)
	if len(waiting) == 0 && len(toLoad) == 1 {
		j.load(toLoad) // the commonest case needs no goroutine
		return
	}
	if j.startLoads(toLoad); len(waiting) == 0 {
		return
	}
	j.counters.leaseWaits.Add(uint64(len(waiting)))
	_, endStage := j.trace(j.ctx, StageLeaseWait)
	poll := time.NewTicker(j.client.pollInterval * time.Duration(1+len(waiting)/keysPerPoll))
	defer poll.Stop()
	for len(waiting) > 0 {
		select {
		case <-wake:
			poked, quiet := j.takePoked(waiting)
			// The holder has most likely stored a value, and a read costs far less than a claim.
			asOf := j.trust.Now()
			j.sendReads(poked).Wait()
			toLoad, waiting = j.claim(j.landHits(poked, asOf))
			waiting = append(waiting, quiet...)
		case <-poll.C:
			toLoad, waiting = j.claim(waiting)
		case <-j.ctx.Done():
			endStage(j.ctx.Err())
			j.abandon(waiting)
			return
		}
		j.startLoads(toLoad)
	}
	endStage(nil)
}

func (c *Cache[K, V]) takePoked(flights []*flight[K, V]) (poked, quiet []*flight[K, V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range flights {
		if f.poked {
			poked = append(poked, f)
		} else {
			quiet = append(quiet, f)
		}
		f.poked = false
	}
	return poked, quiet
}

func (j *job[K, V]) startLoads(flights []*flight[K, V]) {
	size := 1
	if j.loader.many != nil {
		size = j.cfg.MaxBatch
	}
	for group := range slices.Chunk(flights, size) {
		j.loads.Go(func() { j.load(group) })
	}
}

// claim asks for leases. It lands the flights whose values have turned up, and
// sorts the rest into those to load, with or without a lease, and those to wait.
func (j *job[K, V]) claim(flights []*flight[K, V]) (toLoad, waiting []*flight[K, V]) {
	if j.ctx.Err() != nil {
		j.abandon(flights)
		return nil, nil
	}
	if j.client.redis == nil {
		return flights, nil
	}
	for len(flights) > 0 {
		asOf := j.trust.Now()
		j.send(flights, func(b *l2.Batch, f *flight[K, V]) {
			if f.claimed = asOf; j.usesL2(f) {
				b.Claim(&f.remote, f.refreshes == nil)
			}
		}).Wait()
		var again []*flight[K, V]
		for _, f := range flights {
			switch r := &f.remote; {
			case f.silent || r.Err != nil || r.Lease == l2.Won:
				toLoad = append(toLoad, f)
			case r.Lease == l2.Held:
				if r.Holder != f.waited.last {
					f.waited = waited{f.waited.holders + 1, r.Holder}
				}
				switch {
				case f.waited.holders > maxRounds:
					toLoad = append(toLoad, f)
				case f.refreshes == nil && j.isCurrent(f):
					waiting = append(waiting, f)
				default: // nobody needs a refresh to wait, and nothing would wake a fenced flight
					j.land(f, outcome[K, V]{retry: true})
				}
			case j.landStored(f, asOf, j.readClocks()):
			case f.rejected > maxRounds: // another version of the program keeps writing it
				toLoad = append(toLoad, f)
			default:
				f.rejected++
				again = append(again, f)
			}
		}
		flights = again
	}
	return toLoad, waiting
}

func holdingLeases[K comparable, V any](flights []*flight[K, V]) (held []*flight[K, V]) {
	for _, f := range flights {
		if f.remote.Lease == l2.Won {
			held = append(held, f)
		}
	}
	return held
}

// abandon ends flights because the job's context has ended.
func (j *job[K, V]) abandon(flights []*flight[K, V]) {
	j.finish(flights, failures[K, V](len(flights), j.ctx.Err()), never)
}

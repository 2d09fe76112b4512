package flight

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/keyspace"
)

// maxRunners bounds a table's goroutines that talk to Redis. When all are busy, flights
// gather for the next one that is free.
const maxRunners = 16

// run exchanges with Redis until each of the flights has landed or parked. It may change
// the slice. A caller runs its own flights, which makes an L2 hit cheap, and if it leaves
// they go on without it. The error is for a trace: ctx's, or that of a first flight.
func (t *Table[K, V]) run(ctx context.Context, flights []*flight[K, V]) (redisErr error) {
	for len(flights) > 0 {
		sent, batch := t.Trust.Now(), t.send(flights)
		if err := batch.Wait(ctx); err != nil {
			t.handOver(slices.Clone(flights), batch, sent)
			return err
		}
		redisErr = cmp.Or(redisErr, flights[0].remote.Err)
		flights = t.settle(ctx, flights, sent)
	}
	return redisErr
}

func (t *Table[K, V]) handOver(flights []*flight[K, V], batch Batch, sent time.Duration) {
	t.mu.Lock()
	for _, f := range flights {
		f.shareLocked()
	}
	t.mu.Unlock()
	go func() {
		ctx := context.Background() // which never ends, so neither call fails
		_ = batch.Wait(ctx)
		_ = t.run(ctx, t.settle(ctx, flights, sent))
	}()
}

// runReady is a runner for the flights that have none.
func (t *Table[K, V]) runReady(ready, stranded []*flight[K, V]) {
	for {
		_ = t.run(context.Background(), ready)
		t.releaseStranded(stranded)

		t.mu.Lock()
		ready, stranded = t.takeReadyLocked()
		if len(ready)+len(stranded) == 0 {
			t.runners--
			t.unlock()
			return
		}
		t.mu.Unlock()
	}
}

func (t *Table[K, V]) takeReadyLocked() (ready, stranded []*flight[K, V]) {
	ready, stranded, t.ready, t.stranded = t.ready, t.stranded, nil, nil
	return ready, stranded
}

// send starts one exchange, with the step that each flight's state calls for.
func (t *Table[K, V]) send(flights []*flight[K, V]) Batch {
	batch, expect := t.group.Remote.Batch(len(flights)), int(t.usualBytes.Load())
	for _, f := range flights {
		switch r := &f.remote; f.sending {
		case reading:
			batch.Read(r, expect)
		case checking:
			batch.Check(r)
		case claiming:
			if f.found.firstLook {
				batch.ReadAndClaim(r, expect)
			} else {
				batch.Claim(r, f.replaces == nil)
			}
		case tagging:
			r.Uses = slices.Clone(f.prepared.tags)
			batch.Tag(r, t.lifeInRedis(f.prepared))
		case filling:
			stored := f.prepared.Encode(f.Tags, r.TagStamps, f.prepared.parts, r.Uses)
			t.noteSize(stored)
			batch.Fill(r, stored, t.lifeInRedis(f.prepared))
		case releasing:
			batch.Release(r, !f.unstored)
		}
	}
	batch.Send()
	return batch
}

// settle steps each flight with what Redis has replied. It returns those that have more to send.
func (t *Table[K, V]) settle(ctx context.Context, flights []*flight[K, V], sent time.Duration) (again []*flight[K, V]) {
	x := examiner[K, V]{Table: t, ctx: ctx, sent: sent, now: t.Trust.Now(), wall: t.WallClock()}
	for _, f := range flights {
		f.reply = x.examine(f)
	}
	t.wakeOthers(flights)

	t.mu.Lock()
	defer t.unlock()
	again = flights[:0]
	for _, f := range flights {
		t.recordLocked(f, sent, x.now)
		sends := t.stepLocked(f, f.reply)
		if sends {
			again = append(again, f)
		}
	}
	return again
}

// recordLocked takes in what a reply says beyond its event.
func (t *Table[K, V]) recordLocked(f *flight[K, V], sent, now time.Duration) {
	if f.found.firstLook {
		t.forecast.learn(f.changed, f.reply)
		f.found.firstLook = false
	}
	if spare := f.found.spare; spare != nil && f.current {
		t.Seal(&spare.Value, f.found.asOf)
		t.putLocked(f, spare)
	}
	f.found.spare = nil

	switch {
	case f.reply == won:
		f.leasedAt = sent
	case f.reply == heldByOther:
		t.meetHolderLocked(f, now)
	case f.reply != accepted:
	case f.sending == tagging:
		// A tag that the key does not tell has its token only now:
		//
		//	1. The loader reads the old row.
		//	2. The row changes. Its tag's token is deleted, and that is announced.
		//	3. This flight makes a new token, which would vouch for the old row.
		//
		// So it has caught up with the announcements since step 3. One that comes later still
		// outdates the entry by its position, until the second pass deletes the token.
		if t.overtaken(f) {
			f.reply, f.unstored = dropped, true
		}
	case f.remote.Lease == keyspace.Lost:
		f.fenced = f.fenced || now-f.leasedAt < keyspace.LeaseTime // or else it may only have lapsed
	case f.sending == filling && len(f.uses) == 0:
		f.asOf = sent // the fill shows that no invalidation had come by then
	}
}

// wakeOthers tells the processes that wait for leases which have just ended.
func (t *Table[K, V]) wakeOthers(flights []*flight[K, V]) {
	var names []string
	for _, f := range flights {
		if f.remote.Awaited {
			names = append(names, f.Name)
		}
	}
	if len(names) > 0 {
		t.group.Remote.Released(bus.Message{Cache: t.Cache, Keys: names})
	}
}

// releaseStranded tries once more to end leases, after their flights' callers have gone on.
func (t *Table[K, V]) releaseStranded(flights []*flight[K, V]) {
	if len(flights) == 0 {
		return
	}
	batch := t.group.Remote.Batch(len(flights))
	for _, f := range flights {
		batch.Release(&f.remote, true)
	}
	batch.Send()
	_ = batch.Wait(context.Background()) // if this fails too, they lapse
	t.wakeOthers(flights)
}

// A forecast says whether a key that L1 lacks is likely to be missing from L2 too. Then it
// is claimed as it is read, which saves a round trip, but costs Redis more if it is there.
type forecast struct {
	misses      uint8 // in a row, of keys that have not changed lately; at most 2
	changedHits uint8 // in a row, of keys that have; at most 8
}

func (p *forecast) expectsMiss(changed bool) bool {
	if changed {
		return p.changedHits < 8 // they are there if they were Set, or another process was first
	}
	return p.misses == 2
}

func (p *forecast) learn(changed bool, reply event) {
	switch found := reply == hit || reply == unverified; {
	case changed && found:
		p.changedHits = min(p.changedHits+1, 8)
	case changed:
		p.changedHits = 0
	case found:
		p.misses = 0
	default:
		p.misses = min(p.misses+1, 2)
	}
}

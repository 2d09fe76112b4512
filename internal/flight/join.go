package flight

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
)

// join gives each open request an answer from L1, or a flight. It appends to toRead the
// flights that it has started, and that the caller must take to Redis.
func (r *read[K, V]) join(requests []Request[K, V], toRead []*flight[K, V]) []*flight[K, V] {
	open := 0
	for i := range requests {
		if requests[i].open() {
			open++
		}
	}
	if open == 0 {
		return nil
	}
	gone := r.ctx.Err()
	r.mu.Lock()
	defer r.unlock()
	at, o := r.Moment(), r.originLocked(open)
	switch {
	case r.closed():
		gone = ErrClosed
	case gone == nil && at.Now >= r.leaves: // the context's timer may be late
		gone = context.DeadlineExceeded
	}
	var cyclic []int
	for i := range requests {
		q := &requests[i]
		if !q.open() {
			continue
		}
		e := r.L1.Find(q.Key, q.Name)
		v, current := r.Judge(e, at, 0), r.joinableLocked(q)
		aged := v.Serves() && r.Aged(&e.Value, at.Now, r.viewTTL) && !q.again
		if r.servable(e, v, q) && !aged {
			q.Entry, q.Source, q.verdict = e, FromL1, v
			r.Counters.L1Hits.Add(1)
			continue
		}
		switch failure := r.backingOffLocked(q.Name, at.Now); {
		case gone != nil:
			r.giveUpLocked(q, current, gone)
		case current != nil:
			joined := r.followLocked(q, current)
			if !joined {
				cyclic = append(cyclic, i)
			}
		case r.Peek && r.offline(q):
			q.Err = r.NotFound
		case failure != nil && !r.Peek && r.Load == nil:
			r.failRequest(q, failure)
		default:
			f := r.startLocked(q, e, v, o, at.Now)
			if f != nil {
				toRead = append(toRead, f)
			}
		}
	}
	r.breakCyclesLocked(requests, cyclic, o, at.Now)
	return toRead
}

func (r *read[K, V]) originLocked(keys int) origin[K, V] {
	r.calls++
	o := origin[K, V]{call: r.calls, keys: keys, batch: r.Batch, bulk: r.bulk, inline: r.inline, parent: r.outer, viewTTL: r.viewTTL}
	if r.Trace != nil || r.InheritValues {
		o.ctx = r.ctx
	}
	return o
}

// servable holds the outage rule: what cannot be proven is served while L2 does not answer,
// or has come back empty, so that a failure of Redis does not become one of the source.
func (t *Table[K, V]) servable(e *entry.Entry[K, V], v entry.Verdict, q *Request[K, V]) bool {
	if v == entry.Doubtful {
		return q.silent || t.group.Remote.Down(q.RedisKey) || t.Trust.Orphaned(e.Value.AsOf)
	}
	return v.Serves()
}

func (t *Table[K, V]) offline(q *Request[K, V]) bool {
	return t.group.Remote == nil || q.silent || q.alone || t.disabled.Load()
}

// joinableLocked returns the flight that q can wait for, if any. A Peek waits for no load,
// and no load waits for a Peek.
func (r *read[K, V]) joinableLocked(q *Request[K, V]) *flight[K, V] {
	f := r.flights[q.Name]
	if f == nil || q.alone || f.purpose == peek || r.Peek && !f.storing() || r.tagsChanged(f) {
		return nil
	}
	return f
}

// followLocked has q wait for another caller's flight, unless that could deadlock.
func (r *read[K, V]) followLocked(q *Request[K, V], f *flight[K, V]) (joined bool) {
	joined = r.attachLocked(q, f)
	switch {
	case !joined:
		return false
	case f.storing():
		q.role = waitsOut
		return true
	case f.state == loading || f.state == releasing:
		q.role = follows
	default:
		q.role = precedes
	}
	r.Counters.Coalesced.Add(1)
	r.queue.promote(f, known)
	return true
}

func (r *read[K, V]) attachLocked(q *Request[K, V], f *flight[K, V]) (attached bool) {
	if r.outer != nil {
		safe := r.outer.Await(&f.result)
		if !safe {
			return false
		}
		r.queue.promote(f, nested)
		// A cycle through another process cannot be seen from here. It is likely if a batch
		// reads its own cache, and otherwise is broken in good time.
		f.waitsUntil = min(f.waitsUntil, r.arrived+r.LoadTimeout/4)
		if r.outer.InBatchOf(&r.traits) {
			f.waitsUntil = 0
		}
	}
	if f.waiters > 0 || f.call != r.calls {
		f.shareLocked()
	}
	q.flight = f
	f.waiters++
	f.wantedBy = max(f.wantedBy, min(r.leaves, r.arrived+r.LoadTimeout))
	return true
}

// startLocked starts a flight for q, whose entry in L1 will not do. It returns the flight if
// that has to go to Redis.
func (r *read[K, V]) startLocked(q *Request[K, V], e *entry.Entry[K, V], v entry.Verdict, o origin[K, V], now time.Duration) *flight[K, V] {
	p := demand
	if r.Peek {
		p = peek
	} else if v == entry.Doubtful && !r.offline(q) {
		p = recheck
	}
	f := r.newFlightLocked(&q.Address, p, o, now)
	f.holders, f.lastHolder, f.silent, f.changed = q.holders, q.lastHolder, q.silent, r.changedLately(&q.Address)
	if f.changed || e != nil && !e.Value.NotFound {
		f.rank = known
	}
	if r.bulk {
		f.rank = bulk
	}
	if p == recheck {
		f.doubts = e
	}
	q.role = leads
	r.attachLocked(q, f)

	// A Peek must not get in a load's way, nor a lone load in a shared one's. They fly fenced.
	if !q.alone && !r.Peek {
		r.displaceLocked(q.Name)
		r.registerLocked(f)
	} else if r.Peek && r.flights[q.Name] == nil {
		r.registerLocked(f)
	}
	if r.offline(q) {
		r.advanceLocked(f, unusable)
		return nil
	}
	f.found.firstLook = p == demand
	if f.found.firstLook && r.forecast.expectsMiss(f.changed) {
		r.stepLocked(f, miss)
	}
	return f
}

func (t *Table[K, V]) changedLately(a *entry.Address[K]) bool {
	_, changed := t.group.Changes.Last(t.Names(make([]bus.Name, 0, 4), a))
	return changed
}

// breakCyclesLocked has a loader's read load for itself the keys whose flights may be waiting
// for that loader. If such a load would only repeat one that encloses it, that is an error.
func (r *read[K, V]) breakCyclesLocked(requests []Request[K, V], cyclic []int, o origin[K, V], now time.Duration) {
	if len(cyclic) == 0 {
		return
	}
	names := map[string]bool{}
	for _, i := range cyclic {
		names[requests[i].Name] = true
	}
	recurs := r.outer.Recurs(&r.traits, names)
	for _, i := range cyclic {
		q := &requests[i]
		if recurs {
			q.Err = r.Errorf("the load of %q needs its own result", q.Name)
			continue
		}
		q.alone = true
		r.startLocked(q, nil, entry.Absent, o, now)
	}
}

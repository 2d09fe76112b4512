package flight

import (
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
)

// refresh starts flights for the answered requests whose entries call for it. They run in
// the background, unless the loader is GetOrLoad's.
func (r *read[K, V]) refresh(requests []Request[K, V]) {
	count := 0
	for i := range requests {
		if requests[i].wantsRefresh() {
			count++
		}
	}
	if r.Peek || count == 0 {
		return
	}
	r.mu.Lock()
	now, o := r.Trust.Now(), r.originLocked(count)
	o.parent, o.viewTTL, o.bulk = nil, 0, false // nothing waits for it
	var started []*flight[K, V]
	for i := range requests {
		switch q := &requests[i]; {
		case !q.wantsRefresh() || !r.refreshableLocked(&q.Address, q.Entry):
		case q.verdict != entry.Doubtful:
			started = append(started, r.startRefreshLocked(&q.Address, q.Entry, q.verdict, o, now))
		case r.Load == nil:
			r.outage.schedule(r.Table, &q.Address, q.Entry)
		case r.outage.active < fewLoads:
			started = append(started, r.startRefreshLocked(&q.Address, q.Entry, q.verdict, o, now))
		}
	}
	r.unlock()

	if r.Load != nil && len(started) > 0 { // GetOrLoad has one key
		again := slices.Clone(requests)
		q := &again[0]
		q.flight, q.role, q.Entry = started[0], refreshes, nil
		r.await(again)
		if q.Entry != nil || q.Own != nil { // or else the value in hand is still good
			requests[0] = *q
		}
	}
}

func (q *Request[K, V]) wantsRefresh() bool { return q.Entry != nil && q.verdict != entry.Fresh }

func (t *Table[K, V]) refreshableLocked(a *entry.Address[K], e *entry.Entry[K, V]) bool {
	return t.drained == nil && t.flights[a.Name] == nil && t.L1.Find(a.Key, a.Name) == e
}

// startRefreshLocked hands the new flight to a runner or to the queue.
func (t *Table[K, V]) startRefreshLocked(a *entry.Address[K], e *entry.Entry[K, V], v entry.Verdict, o origin[K, V], now time.Duration) *flight[K, V] {
	p := reload
	if v == entry.Recheck {
		p = recheck
	}
	f := t.newFlightLocked(a, p, o, now)
	f.replaces, f.cause, f.wantedBy = e, v, f.deadline
	f.changed = t.changedLately(a)
	if f.paced() {
		t.outage.active++
	}
	t.Postpone(&e.Value, entry.Never)
	t.registerLocked(f)
	f.shareLocked()
	if t.group.Remote == nil || t.group.Remote.Down(a.RedisKey) {
		f.silent = t.group.Remote != nil
		t.advanceLocked(f, unusable)
	} else {
		t.ready = append(t.ready, f)
	}
	return f
}

// endRefreshLocked says when the entry may be refreshed next, should it still be in L1.
func (t *Table[K, V]) endRefreshLocked(f *flight[K, V]) {
	if f.paced() {
		t.outage.active--
	}
	it, now := &f.replaces.Value, t.Trust.Now()
	pause := min((it.Expires-now)/8, PollInterval)
	switch run := t.failures[f.Name]; {
	case f.err != nil:
		t.Counters.RefreshErrors.Add(1)
		if run != nil {
			pause = refreshBackoff.After(run.count)
		}
	case f.source == FromLoader:
		t.Counters.Refreshes.Add(1)
		// Without a word from Redis, an invalidation may merely not have arrived.
		if f.prepared.differs && !f.fenced && (f.found.sameWrite || t.group.Remote == nil) {
			t.Counters.Unpublished.Add(1)
		}
	}
	t.Postpone(it, now+pause)
}

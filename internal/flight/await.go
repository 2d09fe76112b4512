package flight

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/scope"
)

// await waits for each request's flight. It reports whether any request must join again.
func (r *read[K, V]) await(requests []Request[K, V]) (open bool) {
	if r.outer != nil {
		defer r.blockOuter(requests)()
	}
	if r.Trace != nil {
		defer r.traceLeaseWait(requests)()
	}
	for i := range requests {
		if q := &requests[i]; q.flight != nil {
			r.awaitOne(q)
			q.flight = nil
			open = open || q.open()
		}
	}
	return open
}

// blockOuter tells the loader that makes this read that it is waiting, if it is.
func (r *read[K, V]) blockOuter(requests []Request[K, V]) (unblock func()) {
	var awaited []*scope.Result
	for i := range requests {
		if q := &requests[i]; q.flight != nil && q.role != refreshes {
			awaited = append(awaited, &q.flight.result)
		}
	}
	if len(awaited) == 0 {
		return func() {}
	}
	outer := r.outer
	outer.Block(1)
	return func() {
		outer.Block(-1)
		for _, result := range awaited {
			outer.Forget(result)
		}
	}
}

func (r *read[K, V]) traceLeaseWait(requests []Request[K, V]) (end func()) {
	waits := false
	r.mu.Lock()
	for i := range requests {
		q := &requests[i]
		waits = waits || q.flight != nil && q.role == leads && q.flight.metHolder
	}
	r.mu.Unlock()
	if !waits {
		return func() {}
	}
	ctx := r.ctx
	_, endStage := r.trace(ctx, StageLeaseWait)
	return func() { endStage(ctx.Err()) }
}

func (r *read[K, V]) awaitOne(q *Request[K, V]) {
	f := q.flight
	if f.done == nil { // it has landed on this goroutine, and no other has seen it
		r.take(q)
		if r.outer == nil && f.source == FromL2 {
			*f = flight[K, V]{}
			r.spare.Put(f)
		}
		return
	}
	// A loader waits for the fill, since the view that it builds is checked against L2.
	signal, early := f.done, r.outer == nil && q.role != follows && q.role != waitsOut
	if early {
		signal = f.early
	}
	var turn chan *job[K, V]
	var impatient <-chan time.Time
	switch {
	case r.inline != nil && f.inline == r.inline:
		turn = r.inline.turn
	case r.SoftTimeout > 0 && !r.Peek && !isClosed(signal):
		impatient = time.After(f.started + r.SoftTimeout - r.Trust.Now())
	}

	for !isClosed(signal) || len(turn) > 0 {
		select {
		case <-signal:
		case j := <-turn:
			r.runJob(j)
		case <-impatient:
			// It still counts as a waiter, so that the load goes on.
			stoodIn := r.standIn(q)
			if stoodIn {
				return
			}
		case <-r.ctx.Done():
			if !isClosed(signal) {
				r.leave(q)
				return
			}
		}
	}
	if early && f.answered {
		q.Entry, q.Source, q.verdict = f.entry, f.source, entry.Fresh
		return
	}
	r.take(q)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// leave ends the wait of a caller whose context has ended. A load that has begun goes on, and
// is stored. One that has not is dropped, if nobody else waits for it.
func (r *read[K, V]) leave(q *Request[K, V]) {
	f, mine := q.flight, r.inline != nil && q.flight.inline == r.inline
	r.mu.Lock()
	r.giveUpLocked(q, f, r.ctx.Err())
	if q.role != refreshes {
		f.waiters--
	}
	if errors.Is(r.ctx.Err(), context.Canceled) {
		now := r.Trust.Now()
		r.queue.noteHangUp(now-r.arrived, now)
	}
	if mine {
		r.inline.left = true
	}
	switch unwanted := mine || f.waiters == 0 && !f.paced(); {
	case unwanted && f.state == waiting:
		r.dropLocked(f, nil)
	case unwanted && f.state == queued:
		r.abandonLocked(f)
	}
	r.unlock()
	if mine && len(r.inline.turn) > 0 {
		r.runJob(<-r.inline.turn) // which only frees the slot, since the context has ended
	}
}

// giveUpLocked answers a request whose caller can wait no longer. If the flight, which may be
// nil, is only storing its value, that is as good as a hit in L1.
func (r *read[K, V]) giveUpLocked(q *Request[K, V], f *flight[K, V], err error) {
	if f == nil || !f.storing() || f.entry == nil || !f.current || r.overtaken(f) || r.closed() {
		q.Err = err
		return
	}
	at := r.Moment()
	if at.Now >= f.entry.Value.Expires || r.Trust.Level(r.Trust.KnownRight(f.asOf, at.Proof), at.Now) != bus.Trusted {
		q.Err = err
		return
	}
	q.Entry, q.Source, q.verdict, q.unstored = f.entry, FromL1, entry.Fresh, true
	r.Counters.L1Hits.Add(1)
}

// take answers q from its flight, which has landed. It leaves q open if it must join again.
func (r *read[K, V]) take(q *Request[K, V]) {
	f := q.flight
	holds := q.role == leads || q.role == refreshes || q.again || r.holdsFor(f)
	q.again, q.silent = true, q.silent || f.silent
	if f.holders > q.holders {
		q.holders, q.lastHolder = f.holders, f.lastHolder
	}
	q.unstored = f.unstored || f.fenced && !q.alone && f.purpose != peek
	switch {
	case !holds:
	case f.err != nil:
		r.failRequest(q, f.err)
	case f.own != nil:
		q.alone = f.own.taken.Swap(true)
		if !q.alone {
			q.Own, q.Source = f.own.value, FromLoader
		}
	case f.entry == nil:
		if f.purpose == peek && !f.silent {
			q.Err = r.NotFound
		}
	case q.role == waitsOut:
		q.Entry, q.Source, q.verdict = f.entry, FromL1, entry.Fresh
		r.Counters.L1Hits.Add(1)
	default:
		q.Entry, q.Source, q.verdict = f.entry, f.source, entry.Fresh
		if f.source == FromL2 && r.Judge(f.entry, entry.Moment{Proof: f.knownRight, Now: f.asOf}, 0) == entry.Due {
			q.verdict = entry.Due
		}
	}
	q.unstored = q.unstored && !q.open()
}

// holdsFor reports whether a flight's result may go to a caller that joined it:
//
//  1. The flight reads the old row.
//  2. The row changes, and Publish returns, but its message is slow.
//  3. The caller arrives, and joins the flight.
//
// So unless the result was read after the caller arrived, it must not have been fenced, nor
// be older than promise 2 allows.
func (r *read[K, V]) holdsFor(f *flight[K, V]) bool {
	if f.asOf > r.arrived {
		return true
	}
	level := r.Trust.Level(f.knownRight, r.arrived)
	return !f.fenced && (level == bus.Trusted || level == bus.InOutage && f.silent)
}

func (r *read[K, V]) failRequest(q *Request[K, V], err error) {
	stoodIn := r.standIn(q)
	if !stoodIn {
		q.Err = err
	}
}

// standIn answers q from L1 in the place of a load, if L1 has a value that is good but for its age.
func (r *read[K, V]) standIn(q *Request[K, V]) (stoodIn bool) {
	at := r.Moment()
	e := r.L1.Find(q.Key, q.Name)
	if !r.servable(e, r.Judge(e, at, r.StaleIfError), q) || e.Value.NotFound && at.Now >= e.Value.Expires {
		return false
	}
	q.Entry, q.Source, q.verdict, q.unstored = e, FromL1, entry.Fresh, false
	if at.Now >= e.Value.Expires {
		q.Source, q.unstored = FromStandIn, true
		r.Counters.StandIns.Add(1)
	}
	return true
}

// addParts tells the loader that makes this read what it has read.
func (r *read[K, V]) addParts(requests []Request[K, V]) {
	for i := range requests {
		q := &requests[i]
		part := scope.Part{Tags: q.Tags, Expires: entry.Never, AsOf: r.arrived}
		if q.Entry != nil {
			it := &q.Entry.Value
			part.Stamp, part.Uses, part.Expires, part.AsOf, part.Provisional = it.Stamp, it.Uses(), it.Expires, it.AsOf, it.Provisional
		}
		part.Use = r.Part(&q.Address, part.Stamp)
		r.outer.AddPart(&r.traits, part)
		absentFromCache := r.Peek && q.Err == r.NotFound && r.Enabled() //nolint:errorlint // it is never wrapped here
		if q.unstored || q.Entry == nil && !absentFromCache {
			r.outer.Spoil()
		}
	}
}

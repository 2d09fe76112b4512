package flight

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/scope"
)

// A read is one call to Read.
type read[K comparable, V any] struct {
	*Table[K, V]
	Call[V]
	ctx     context.Context
	arrived time.Duration
	leaves  time.Duration // not before its context's deadline
	bulk    bool
	inline  *inline[K, V]
	outer   *scope.Load   // the loader that makes the read, if any
	viewTTL time.Duration // of what that loader builds, if the keys are to be parts of it
}

// Read answers requests that were not plain L1 hits.
func (t *Table[K, V]) Read(ctx context.Context, call Call[V], requests []Request[K, V]) {
	const bulkKeys = 100
	s := scope.Of(ctx)
	deadline, hasDeadline := ctx.Deadline()
	left := entry.Never
	if hasDeadline {
		left = time.Until(deadline) // before the arrival is noted, or the read could leave early
	}
	r := read[K, V]{Table: t, Call: call, ctx: ctx, arrived: t.Trust.Now(), outer: s.Load}
	r.leaves = r.arrived + min(left, entry.Never-r.arrived)
	r.bulk = !hasDeadline && len(requests) >= bulkKeys
	if call.Load != nil {
		r.inline = &inline[K, V]{ctx: ctx, load: call.Load, turn: make(chan *job[K, V], 1)}
	}
	if r.outer != nil {
		r.outer.Cache.Derives.Store(true)
	}
	if r.outer != nil && !s.Untracked && !call.Peek {
		r.viewTTL = r.outer.Cache.TTL
	}
	for i := range requests {
		q := &requests[i]
		if a, err := t.Address(q.Key); err != nil {
			q.Entry, q.Err = nil, t.Errorf("%w", err)
		} else {
			q.Address = a
		}
	}

	if s.Private() && !call.Peek {
		r.loadPrivately(s, requests)
	} else {
		for from := 0; from < len(requests); from += t.window() {
			r.answer(requests[from:min(from+t.window(), len(requests))])
		}
	}
	if r.outer != nil && !s.Untracked {
		r.addParts(requests)
	}
}

// window is how many keys of a batch are in flight at once. It bounds the batch's memory,
// and the leases that it holds while it queues.
func (t *Table[K, V]) window() int {
	if t.LoadMany == nil {
		return 4096
	}
	return max(16*min(t.MaxBatch, 1<<20), 4096)
}

func (r *read[K, V]) answer(requests []Request[K, V]) {
	for open := true; open; {
		toRead := r.join(requests, make([]*flight[K, V], 0, len(requests)))
		if len(toRead) > 0 {
			_, endStage := r.trace(r.ctx, StageL2)
			endStage(r.run(r.ctx, toRead))
		}
		open = r.await(requests)
	}
	r.refresh(requests)
}

package flight

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/scope"
)

// A job is the use of one slot: a call to the loader, and those that it is split into.
// Its flights can land without it, at their deadline or at Close, so a loader may hang.
type job[K comparable, V any] struct {
	scope.Load
	flights         []*flight[K, V]
	origin[K, V]    // of the first
	began, deadline time.Duration
	reads, among    int       // the reads that it loads for, and those of all jobs when it began
	mark            *bus.Mark // taken before the loader read anything

	// Guarded by the table's mu.
	renewal  *time.Timer
	waits    int // the loader's reads that are waiting
	timedOut bool
}

func (t *Table[K, V]) startJobLocked(flights []*flight[K, V], now time.Duration) {
	j := &job[K, V]{flights: flights, origin: flights[0].origin, began: now, mark: t.group.Changes.Mark()}
	j.Cache, j.Parent, j.Keys = &t.traits, j.parent, make([]string, len(flights))
	j.Block = func(change int) { t.block(j, change) }
	for i, f := range flights {
		f.job, f.asOf = j, now
		f.result.By.Store(&j.Load)
		j.Keys[i], j.deadline = f.Name, max(j.deadline, f.deadline)
		if i == 0 || f.call != flights[i-1].call {
			j.reads++
		}
		if f.call != j.call {
			j.Parent = nil
		}
		if f.lease == leased && j.renewal == nil {
			j.renewal = time.AfterFunc(renewInterval, func() { t.renew(j) })
		}
	}
	t.queue.limit.loading += j.reads
	t.jobs[j], j.among = true, t.queue.limit.loading
	t.paceGatheringLocked(flights, now)
	if j.inline != nil {
		j.inline.turn <- j
	} else {
		go t.runJob(j)
	}
}

func (t *Table[K, V]) runJob(j *job[K, V]) {
	defer t.endJob(j)
	for _, f := range j.flights {
		j.Names = t.Names(j.Names, &f.Address)
	}
	j.Begin()

	parent := t.group.ctx
	if j.inline != nil {
		parent = j.inline.ctx
	}
	ctx, cancel := context.WithTimeout(parent, j.deadline-t.Trust.Now())
	defer cancel()
	if j.inline != nil {
		defer context.AfterFunc(t.group.ctx, cancel)()
		// Callers that have joined take over at once, even if the function ignores its context.
		defer context.AfterFunc(parent, func() { t.fail(ctx, j, j.flights, parent.Err()) })()
	}
	if err := t.attempt(ctx, j, j.flights); err != nil {
		t.split(ctx, j, err)
	}
}

// endJob frees the slot. Flights that are still loading then are those of a loader that has
// ended its goroutine.
func (t *Table[K, V]) endJob(j *job[K, V]) {
	j.End()
	t.mu.Lock()
	defer t.unlock()
	if slices.ContainsFunc(j.flights, (*flight[K, V]).parked) {
		t.Counters.LoadErrors.Add(1)
		t.dropJobLocked(j.flights, t.Errorf("%w", errGoexit))
	}
	if j.renewal != nil {
		j.renewal.Stop()
	}
	if j.waits > 0 {
		t.queue.blocked--
	}
	delete(t.jobs, j)
	t.queue.busy--
	t.queue.lastEnd = t.Trust.Now()
	t.adaptLocked(j, t.queue.lastEnd)
}

// attempt makes one call to the loader. Unless it fails, the flights go on with their values.
func (t *Table[K, V]) attempt(ctx context.Context, j *job[K, V], flights []*flight[K, V]) (err error) {
	if err := callerGone(ctx); err != nil {
		return err
	}
	keys := make([]K, len(flights))
	for i, f := range flights {
		keys[i] = f.Key
	}
	var results []*preparedValue[K, V]
	err = t.guard(ctx, &j.origin, scope.Scope{Load: &j.Load}, func(ctx context.Context) error {
		values, delta, err := t.callLoader(ctx, &j.origin, keys)
		if err == nil {
			t.loadTime.Store(int64(smooth(time.Duration(t.loadTime.Load()), delta)))
			results = t.prepareLoad(j, flights, values, delta)
		}
		return err
	})
	if err != nil {
		t.failing.Add(1)
		return err
	}
	t.failing.Store(0)

	t.mu.Lock()
	defer t.unlock()
	for i, f := range flights {
		if f.state == loading {
			t.advanceLocked(f, t.takeLocked(f, results[i]))
		}
		// Callers that came before the load began need not wait for the fill: whatever it finds,
		// the value was read while they waited.
		if f.storing() && !f.answered {
			f.answered = true
			close(f.early)
		}
	}
	return nil
}

// fail gives flights the error that ended their call to the loader.
func (t *Table[K, V]) fail(ctx context.Context, j *job[K, V], flights []*flight[K, V], err error) {
	left := j.inline != nil && callerGone(j.inline.ctx) != nil
	timedOut := errors.Is(callerGone(ctx), context.DeadlineExceeded)
	uses := j.UseNames()
	err = t.Errorf("%w", err)

	t.mu.Lock()
	defer t.unlock()
	for _, f := range flights {
		switch {
		case f.state != loading:
		case t.closed():
			t.dropLocked(f, ErrClosed)
		case left:
			t.dropLocked(f, nil) // a caller that has joined takes over
		case timedOut:
			t.timeOutLocked(f)
		default:
			f.failed, f.uses, f.usesMark = true, uses, j.mark
			t.dropLocked(f, err)
		}
	}
}

func (t *Table[K, V]) dropJobLocked(flights []*flight[K, V], err error) {
	for _, f := range flights {
		if f.state == loading {
			t.dropLocked(f, err)
		}
	}
}

func (t *Table[K, V]) renew(j *job[K, V]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	batch, now, renewing := t.group.Remote.Batch(len(j.flights)), t.Trust.Now(), false
	for _, f := range j.flights {
		if f.state == loading && f.lease == leased {
			batch.Renew(&f.remote)
			f.leasedAt, renewing = now, true
		}
	}
	if renewing {
		batch.Send()
		j.renewal.Reset(renewInterval)
	}
}

// block notes that one of a loader's own reads has begun or ceased to wait.
func (t *Table[K, V]) block(j *job[K, V], change int) {
	t.mu.Lock()
	defer t.unlock()
	if t.jobs[j] {
		t.queue.blocked += min(j.waits+change, 1) - min(j.waits, 1)
		j.waits += change
	}
}

// callerGone is ctx.Err, but does not wait for the timer of a deadline that has
// passed: a loader's connection may have noticed first.
func callerGone(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

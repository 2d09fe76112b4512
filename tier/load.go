package tier

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/tiercache/tiercache/l2"
)

// renewInterval lets two renewals in a row fail without the lease lapsing.
const renewInterval = l2.LeaseTime / 4

// A loader has one of its two functions.
type loader[K comparable, V any] struct {
	one   func(context.Context, K) (V, error)
	many  func(context.Context, []K) (map[K]V, error)
	bound bool // it may run only while its caller waits
}

// load makes one call to the loader for a group of flights, and lands them.
func (j *job[K, V]) load(group []*flight[K, V]) {
	slot, group := j.queue(group)
	if len(group) == 0 {
		return
	}
	began := j.trust.Now()
	done := make(chan []loaded[K, V], 1)
	// The loader has a goroutine to itself, so that it can hang or exit.
	go j.call(group, func(results []loaded[K, V]) {
		<-slot
		done <- results
	})

	var renew <-chan time.Time
	if j.client.redis != nil {
		renew = time.Tick(renewInterval)
	}
	for {
		select {
		case results := <-done:
			j.finish(group, results, began)
			return
		case <-j.ctx.Done():
			j.abandon(group)
			return
		case <-renew:
			j.send(holdingLeases(group), func(b *l2.Batch, f *flight[K, V]) { b.Renew(&f.remote) })
		}
	}
}

// queue gets a slot. It returns the flights that still need loading, and has
// dealt with the others. If there are none, it holds no slot.
func (j *job[K, V]) queue(group []*flight[K, V]) (slot chan struct{}, toLoad []*flight[K, V]) {
	if group[0].refreshes != nil {
		if tryTake(j.slots.taken) {
			return j.slots.taken, group
		}
		j.counters.refreshesShed.Add(uint64(len(group)))
		j.finish(group, failures[K, V](len(group), errShed), never)
		return nil, nil
	}
	if slot = j.takeSlot(group); slot == nil {
		j.abandon(group)
		return nil, nil
	}
	// A lease is renewed only while its loader runs, so that a process with room can
	// take over from one with a queue. One may have.
	if j.trust.Now()-group[0].claimed > renewInterval {
		var waiting []*flight[K, V]
		if group, waiting = j.claim(group); len(waiting) > 0 {
			j.loads.Go(func() { j.obtain(waiting) })
		}
		if len(group) == 0 {
			<-slot
		}
	}
	return slot, group
}

// call runs the application's code, and reports a result for each flight however
// that code ends.
func (j *job[K, V]) call(group []*flight[K, V], report func([]loaded[K, V])) {
	scope := j.newScope(group)
	var results []loaded[K, V]
	endStage := endNothing
	err := errors.New("the loader called runtime.Goexit")
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the loader panicked: %v\n%s", r, debug.Stack())
		}
		scope.ended.Store(true)
		endStage(err)
		if err != nil {
			results = failures[K, V](len(group), err)
		}
		report(results)
	}()
	if ended := j.ended(); ended != nil {
		err = ended
		return
	}

	ctx, endStage := j.trace(context.WithValue(j.ctx, scopeKey{}, scope), StageLoad)
	j.counters.loads.Add(1)
	j.counters.loadedKeys.Add(uint64(len(group)))
	began := j.trust.Now()
	find, loadErr := j.loader.run(ctx, group)
	delta := j.trust.Now() - began
	j.counters.loadTime.Add(int64(delta))
	if loadErr == nil {
		j.lastDelta.Store(int64(delta))
		results = make([]loaded[K, V], len(group))
		for i, f := range group {
			value, found := find(f.key)
			results[i] = j.pack(f.key, value, found, delta)
		}
	}
	err = loadErr
}

// run calls the loader, and returns a way to look up its answers.
func (ld *loader[K, V]) run(ctx context.Context, group []*flight[K, V]) (find func(K) (V, bool), err error) {
	var values map[K]V
	find = func(key K) (V, bool) {
		value, found := values[key]
		return value, found
	}
	if ld.many != nil {
		keys := make([]K, len(group))
		for i, f := range group {
			keys[i] = f.key
		}
		values, err = ld.many(ctx, keys)
	} else if value, loadErr := ld.one(ctx, group[0].key); loadErr == nil {
		find = func(K) (V, bool) { return value, true }
	} else {
		err = loadErr
	}
	if _, inner := errors.AsType[*notFoundError](err); inner {
		// Some other key is missing, which is a failure to load this one.
		return nil, errors.New(err.Error())
	}
	if errors.Is(err, ErrNotFound) {
		return find, nil
	}
	return find, err
}

// ended returns an error once no more loading may start.
func (j *job[K, V]) ended() error {
	if j.loader.bound {
		if err := callerGone(j.caller); err != nil {
			return err
		}
	}
	return j.ctx.Err()
}

package tier

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// slots limits the calls to one cache's loaders.
type slots struct {
	taken chan struct{}
	// nests is set once a loader has missed in a cache itself. Until then nothing
	// that holds a slot waits for another, so there is no need to borrow.
	nests atomic.Bool
}

func newSlots(n int) *slots { return &slots{taken: make(chan struct{}, n)} }

// A loadScope is a call to a loader, as the reads that it makes see it.
type loadScope struct {
	outer   *loadScope
	slots   *slots // of its cache
	loading func() map[string]bool
	// loan is the call's slot, which one load at a time may use while the call
	// waits for it. Otherwise loaders could fill every slot and wait for a free one.
	loan  chan struct{}
	ended atomic.Bool // its context may live on
}

type scopeKey struct{}

func (j *job[K, V]) newScope(group []*flight[K, V]) *loadScope {
	return &loadScope{
		outer: enclosingLoad(j.ctx),
		slots: j.slots,
		loan:  make(chan struct{}, 1),
		loading: sync.OnceValue(func() map[string]bool {
			names := make(map[string]bool, len(group))
			for _, f := range group {
				names[f.name] = true
			}
			return names
		}),
	}
}

// enclosingLoad returns the call to a loader that ctx comes from, if it still runs.
func enclosingLoad(ctx context.Context) *loadScope {
	if s, _ := ctx.Value(scopeKey{}).(*loadScope); s != nil && !s.ended.Load() {
		return s
	}
	return nil
}

// isLoading reports whether s, or a load that waits for it, is for the given key.
func (s *loadScope) isLoading(cache *slots, name string) bool {
	for ; s != nil; s = s.outer {
		if s.slots == cache && !s.ended.Load() && s.loading()[name] {
			return true
		}
	}
	return false
}

func (c *Cache[K, V]) lendLocked(f *flight[K, V], outer *loadScope) {
	if outer != nil {
		outer.slots.nests.Store(true)
		f.lenders = append(f.lenders, outer)
		f.pokeLocked()
	}
}

func tryTake(slot chan struct{}) bool {
	select {
	case slot <- struct{}{}:
		return true
	default:
		return false
	}
}

// takeSlot waits for a slot, which is given back by receiving from it. It returns
// nil if the job ends first.
func (j *job[K, V]) takeSlot(group []*flight[K, V]) chan struct{} {
	if tryTake(j.slots.taken) {
		return j.slots.taken
	}
	wake := j.listen(group)
	for {
		var last chan struct{}
		var poll <-chan time.Time // since a select can wait for only one of the loans
		for _, lender := range j.lenders(group) {
			if last = lender.loan; tryTake(last) {
				return last
			}
		}
		if last != nil {
			poll = time.After(pollInterval)
		}
		select {
		case j.slots.taken <- struct{}{}:
			return j.slots.taken
		case last <- struct{}{}:
			return last
		case <-wake:
		case <-poll:
		case <-j.ctx.Done():
			return nil
		}
	}
}

func (c *Cache[K, V]) lenders(group []*flight[K, V]) (lenders []*loadScope) {
	if c.slots.nests.Load() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, f := range group {
			lenders = append(lenders, f.lenders...)
		}
	}
	return lenders
}

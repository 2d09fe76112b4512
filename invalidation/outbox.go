package invalidation

import (
	"sync"
	"sync/atomic"
)

// maxRememberedBytes bounds the outbox, and the journal. Past it, targets are
// widened, so nothing is lost but precision.
const maxRememberedBytes = 32 << 20

// progress is what has been done for a target. With both done, it is delivered.
type progress struct{ deleted, announced bool }

type queued struct {
	progress
	serial uint64 // of the last add, so that an older attempt cannot complete it
}

// An outbox holds the invalidations that are not yet delivered.
type outbox struct {
	size atomic.Int64 // len(targets), for readers that would rather not lock

	mu      sync.RWMutex
	targets map[target]queued
	bytes   int // at most maxRememberedBytes, but for widened targets
	serial  uint64
}

func (o *outbox) len() int { return int(o.size.Load()) }

// add reports whether it had to widen targets that were already queued.
func (o *outbox) add(targets []target, p progress) (overflowed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.serial++
	for _, t := range targets {
		_, known := o.targets[t]
		_, widened := o.targets[t.widened()]
		if known || o.bytes+t.bytes() <= maxRememberedBytes {
			o.putLocked(t, p)
			continue
		}
		if !widened {
			overflowed = true
			for other := range o.targets {
				if other.cache == t.cache {
					o.deleteLocked(other)
				}
			}
		}
		o.putLocked(t.widened(), progress{})
	}
	o.size.Store(int64(len(o.targets)))
	return overflowed
}

func (o *outbox) putLocked(t target, p progress) {
	if old, known := o.targets[t]; known {
		p = progress{p.deleted && old.deleted, p.announced && old.announced}
	} else {
		o.bytes += t.bytes()
	}
	if o.targets == nil {
		o.targets = map[target]queued{}
	}
	o.targets[t] = queued{p, o.serial}
}

func (o *outbox) deleteLocked(t target) {
	delete(o.targets, t)
	o.bytes -= t.bytes()
}

// sample returns up to n of the targets, at random.
func (o *outbox) sample(n int) map[target]queued {
	o.mu.RLock()
	defer o.mu.RUnlock()
	sample := make(map[target]queued, min(n, len(o.targets)))
	for t, q := range o.targets {
		if sample[t] = q; len(sample) == n {
			break
		}
	}
	return sample
}

// advance applies a step to some targets of a sample, and to the same ones in the
// outbox unless they have been added again since.
func (o *outbox) advance(sample map[target]queued, targets []target, step func(*progress)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, t := range targets {
		q := sample[t]
		step(&q.progress)
		sample[t] = q
		switch {
		case o.targets[t].serial != q.serial:
		case q.deleted && q.announced:
			o.deleteLocked(t)
		default:
			o.targets[t] = q
		}
	}
	if len(o.targets) == 0 {
		o.targets = nil // a map never shrinks
	}
	o.size.Store(int64(len(o.targets)))
}

func (o *outbox) undeleted(cache, key string, tags []string) bool {
	if o.len() == 0 {
		return false
	}
	o.mu.RLock()
	defer o.mu.RUnlock()
	for _, tag := range tags {
		if o.coversLocked(target{name: tag}) {
			return true
		}
	}
	return o.coversLocked(target{cache: cache, name: key})
}

func (o *outbox) coversLocked(t target) bool {
	for _, t := range [...]target{t, t.widened()} {
		if q, ok := o.targets[t]; ok && !q.deleted {
			return true
		}
	}
	return false
}

package bus

import (
	"encoding"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/keyspace"
)

// maxOutboxBytes bounds the outbox. Past it, targets are widened, so nothing is lost but
// precision.
const maxOutboxBytes = 32 << 20

// An errand is a target, and what has been done for it. With both done, it is delivered.
type errand struct {
	target
	deleted, announced bool
	// serial says which change it is for, so that an attempt for an older one cannot
	// complete it. In the second pass it is the change's step.
	serial uint64
	sweep  *keyspace.Sweep // how far the deletion of all has come; nil before it begins

	// These are for the first attempt. A retry always deletes, and then announces.
	plan  plan // the same for all errands of a message
	lease encoding.BinaryMarshaler
}

// A plan says how the old value leaves Redis.
type plan uint8

const (
	deleteFirst   plan = iota
	writeInScript      // the announcing script deletes it, or puts the lease in its place
	announceOnly       // the caller has put a lease in its place
)

func errandsOf(targets []target) []errand {
	errands := make([]errand, len(targets))
	for i, t := range targets {
		errands[i].target = t
	}
	return errands
}

func targetsOf(errands []errand) []target {
	targets := make([]target, len(errands))
	for i, e := range errands {
		targets[i] = e.target
	}
	return targets
}

// An outbox holds the invalidations that are not yet delivered. Each is owed in changes
// for as long as it is here.
type outbox struct {
	changes *Changes
	size    atomic.Int64 // len(errands), for readers that would rather not lock

	mu      sync.Mutex // taken before the lock of changes
	errands map[target]errand
	bytes   int // at most maxOutboxBytes, but for widened targets
	serial  uint64
}

func (o *outbox) len() int { return int(o.size.Load()) }

// add reports whether it had to widen targets that were already queued.
func (o *outbox) add(errands []errand) (overflowed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.serial++
	for _, e := range errands {
		_, known := o.errands[e.target]
		_, widened := o.errands[e.widened()]
		if known || o.bytes+e.bytes() <= maxOutboxBytes {
			o.putLocked(e)
			continue
		}
		o.putLocked(errand{target: e.widened()})
		if !widened {
			overflowed = true
			for other := range o.errands {
				if other.cache == e.cache && !other.all {
					o.deleteLocked(other)
				}
			}
		}
	}
	return overflowed
}

func (o *outbox) putLocked(e errand) {
	if old, known := o.errands[e.target]; known {
		e.deleted = e.deleted && old.deleted
	} else {
		o.bytes += e.bytes()
		o.size.Add(1)
		o.changes.owe([]Name{e.hash()}, 1)
	}
	if o.errands == nil {
		o.errands = map[target]errand{}
	}
	e.serial, e.lease = o.serial, nil
	o.errands[e.target] = e
}

func (o *outbox) deleteLocked(t target) {
	delete(o.errands, t)
	o.bytes -= t.bytes()
	o.changes.owe([]Name{t.hash()}, -1)
	o.size.Add(-1)
	if len(o.errands) == 0 {
		o.errands = nil // a map never shrinks
	}
}

// sample returns some thousands of the errands that are wanted, at random.
func (o *outbox) sample(wanted func(errand) bool) (sample []errand) {
	const most = 10_000
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range o.errands {
		if len(sample) == most {
			break
		}
		if wanted(e) {
			sample = append(sample, e)
		}
	}
	return sample
}

// update changes the errands of an attempt, unless they have been added again since.
func (o *outbox) update(attempt []errand, change func(queued *errand, attempted errand)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, attempted := range attempt {
		if e := o.errands[attempted.target]; e.serial == attempted.serial {
			change(&e, attempted)
			o.errands[e.target] = e
			if e.deleted && e.announced {
				o.deleteLocked(e.target)
			}
		}
	}
}

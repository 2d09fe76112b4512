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

// A task is a target, and what has been done for it. With both done, it is delivered.
type task struct {
	target
	deleted, announced bool
	// serial says which change it is for, so that an attempt for an older one cannot
	// complete it. In the second pass it is the change's step.
	serial uint64
	sweep  *keyspace.Sweep // how far the deletion of all has come; nil before it begins

	// These are for the first attempt. A retry always deletes, and then announces.
	plan  plan // the same for all tasks of a message
	lease encoding.BinaryMarshaler
}

// A plan says how the old value leaves Redis.
type plan uint8

const (
	deleteFirst   plan = iota
	writeInScript      // the announcing script deletes it, or puts the lease in its place
	announceOnly       // the caller has put a lease in its place
)

func tasksOf(targets []target) []task {
	tasks := make([]task, len(targets))
	for i, t := range targets {
		tasks[i].target = t
	}
	return tasks
}

func targetsOf(tasks []task) []target {
	targets := make([]target, len(tasks))
	for i, e := range tasks {
		targets[i] = e.target
	}
	return targets
}

// An outbox holds the invalidations that are not yet delivered. Each is owed in changes
// for as long as it is here.
type outbox struct {
	changes *Changes
	size    atomic.Int64 // len(tasks), for readers that would rather not lock

	mu     sync.Mutex // taken before the lock of changes
	tasks  map[target]task
	bytes  int // at most maxOutboxBytes, but for widened targets
	serial uint64
}

func (o *outbox) len() int { return int(o.size.Load()) }

// add reports whether it had to widen targets that were already queued.
func (o *outbox) add(tasks []task) (overflowed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.serial++
	for _, e := range tasks {
		_, known := o.tasks[e.target]
		_, widened := o.tasks[e.widened()]
		if known || o.bytes+e.bytes() <= maxOutboxBytes {
			o.putLocked(e)
			continue
		}
		o.putLocked(task{target: e.widened()})
		if !widened {
			overflowed = true
			for other := range o.tasks {
				if other.cache == e.cache && !other.all {
					o.deleteLocked(other)
				}
			}
		}
	}
	return overflowed
}

func (o *outbox) putLocked(e task) {
	if old, known := o.tasks[e.target]; known {
		e.deleted = e.deleted && old.deleted
	} else {
		o.bytes += e.bytes()
		o.size.Add(1)
		o.changes.owe([]Name{e.hash()}, 1)
	}
	if o.tasks == nil {
		o.tasks = map[target]task{}
	}
	e.serial, e.lease = o.serial, nil
	o.tasks[e.target] = e
}

func (o *outbox) deleteLocked(t target) {
	delete(o.tasks, t)
	o.bytes -= t.bytes()
	o.changes.owe([]Name{t.hash()}, -1)
	o.size.Add(-1)
	if len(o.tasks) == 0 {
		o.tasks = nil // a map never shrinks
	}
}

// sample returns some thousands of the tasks that are wanted, at random.
func (o *outbox) sample(wanted func(task) bool) (sample []task) {
	const most = 10_000
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range o.tasks {
		if len(sample) == most {
			break
		}
		if wanted(e) {
			sample = append(sample, e)
		}
	}
	return sample
}

// update changes the tasks of an attempt, unless they have been added again since.
func (o *outbox) update(attempt []task, change func(queued *task, attempted task)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, attempted := range attempt {
		if e := o.tasks[attempted.target]; e.serial == attempted.serial {
			change(&e, attempted)
			o.tasks[e.target] = e
			if e.deleted && e.announced {
				o.deleteLocked(e.target)
			}
		}
	}
}

package flight

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/scope"
)

// A flight is one attempt to get, or to set, one key. It lands exactly once.
type flight[K comparable, V any] struct {
	// These do not change once it has started.
	entry.Address[K]
	origin[K, V]
	serial   uint64 // in the order in which flights start
	started  time.Duration
	mark     *bus.Mark          // taken before it read anything
	replaces *entry.Entry[K, V] // set if it is a refresh, which its reader does not wait for
	doubts   *entry.Entry[K, V] // set if its callers wait to know whether this entry is still good
	cause    entry.Verdict      // of the entry that it replaces
	changed  bool               // its key has changed within the last minute
	result   scope.Result       // by which a loader waits for it

	// These belong to its runner from a step that sends until the next step, and are
	// otherwise guarded by the table's mu.
	sending state // what is being sent; a copy, since a wake-up writes to the machine
	remote  keyspace.Attempt
	reply   event
	found   found[K, V]
	outcome[K, V]

	// These are guarded by the table's mu.
	machine
	place[K, V]
	current    bool          // the table has it under its key
	waiters    int           // callers that have not left
	rank       rank          // in the queue
	wantedBy   time.Duration // when its most patient caller will leave
	deadline   time.Duration // from LoadTimeout
	timer      *time.Timer   // for the deadline; nil until it first parks
	waitsUntil time.Duration // for another process's lease
	lastHolder string
	metHolder  bool          // itself, and not only through its caller's earlier flights
	leasedAt   time.Duration // when its last claim or renewal was sent
	queuedAt   time.Duration
	admission  admission
	job        *job[K, V] // set when it starts loading

	// Both are made, under the table's mu, as soon as any goroutine but the one that started
	// it can see it. early is closed once there is a value for the callers that came before
	// its load began, and at the latest with done.
	early, done chan struct{}
}

// paced reports whether the flight holds a place among the reloads of an outage.
func (f *flight[K, V]) paced() bool { return f.cause == entry.Doubtful }

// An origin is what a flight keeps of the call that started it.
type origin[K comparable, V any] struct {
	ctx     context.Context // nil unless Trace or InheritValues needs it
	call    uint64          // the same for flights that started together
	keys    int             // about how many did
	batch   bool            // the call was for several keys, so it prefers LoadMany
	bulk    bool            // it has many keys and no deadline, so it waits for as long as loads end
	inline  *inline[K, V]   // set for GetOrLoad
	parent  *scope.Load     // the loader that made the call
	viewTTL time.Duration   // of what that loader builds, if the key is to be a part of it
}

// An inline is GetOrLoad's function, which runs on its caller's goroutine.
type inline[K comparable, V any] struct {
	ctx  context.Context
	load func(context.Context) (V, error)
	turn chan *job[K, V] // has room for one, which the caller must run
	left bool            // the caller has returned; guarded by the table's mu
}

// An outcome is what a flight's callers get: an entry, the loader's own value, or an error.
// With none of them the flight was given up, and its callers start again.
type outcome[K comparable, V any] struct {
	entry    *entry.Entry[K, V]
	own      *ownValue[V]
	err      error
	source   Source
	answered bool // early was closed before the landing; entry and source do not change after that

	prepared   *preparedValue[K, V] // what is to be stored; nil for a value from L2
	uses       []bus.Name           // what the outcome depends on, beyond the key and its tags
	usesMark   *bus.Mark            // taken before those were read
	asOf       time.Duration        // when the outcome was last known to be right
	knownRight time.Duration        // the later of asOf and the proof at the landing
	silent     bool                 // L2 did not answer a read
	unstored   bool                 // the outcome is for the flight's callers only, and outdates what is stored
	fenced     bool                 // an invalidation has overtaken the flight, or may have
	failed     bool                 // err is the source's
}

// An ownValue is a value that cannot be copied exactly, so only one caller may have it.
type ownValue[V any] struct {
	value *V
	taken atomic.Bool
}

func (f *flight[K, V]) shareLocked() {
	if f.done == nil {
		f.early, f.done = make(chan struct{}), make(chan struct{})
	}
}

// storing reports whether the flight has its value, and is about to put it in L1.
func (f *flight[K, V]) storing() bool {
	return f.purpose == write || f.state == tagging || f.state == filling
}

// A list holds flights, oldest first. A flight is in at most one.
type list[K comparable, V any] struct{ front, back *flight[K, V] }

type place[K comparable, V any] struct {
	list       *list[K, V]
	prev, next *flight[K, V]
}

// insert puts f before another flight, or last if that is nil.
func (l *list[K, V]) insert(f, before *flight[K, V]) {
	f.place = place[K, V]{list: l, next: before, prev: *l.linkBack(before)}
	*l.linkForward(f.prev), *l.linkBack(f.next) = f, f
}

func (l *list[K, V]) remove(f *flight[K, V]) {
	*l.linkForward(f.prev), *l.linkBack(f.next) = f.next, f.prev
	f.place = place[K, V]{}
}

func (l *list[K, V]) linkForward(from *flight[K, V]) **flight[K, V] {
	if from == nil {
		return &l.front
	}
	return &from.next
}

func (l *list[K, V]) linkBack(from *flight[K, V]) **flight[K, V] {
	if from == nil {
		return &l.back
	}
	return &from.prev
}

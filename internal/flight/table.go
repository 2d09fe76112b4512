package flight

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/l1"
)

// Config is what a Table needs of a cache's configuration, which tier.Config documents.
type Config[K comparable, V any] struct {
	entry.Rules[K, V]
	Load          func(context.Context, K) (V, error)
	LoadMany      func(context.Context, []K) (map[K]V, error)
	InheritValues bool
	Trace         func(context.Context, Stage) (context.Context, func(error)) // may be nil

	LoadTimeout, SoftTimeout time.Duration
	MaxLoads, MaxBatch       int
}

// Table holds one cache's flights, and is the only writer of its L1.
type Table[K comparable, V any] struct {
	Config[K, V]
	L1       *l1.Table[K, entry.Item[V]]
	NotFound error // what a read of an absent key returns
	Counters Counters

	group      *Group
	traits     scope.Cache
	spare      sync.Pool    // flights, since one is most of an L2 hit's garbage
	usualBytes atomic.Int64 // of an entry in L2, by which reads are kept to exchanges that end in time
	loadTime   atomic.Int64 // about how long a call to the loader takes; zero before the first
	failing    atomic.Int64 // calls to the loader that have failed since one succeeded
	disabled   atomic.Bool  // written under mu

	// mu makes landing a flight and invalidating its key exclude each other. No code of the
	// application's runs under it but a key's spelling. Release it with unlock.
	mu sync.Mutex
	// flights holds each key's current flight. Only that one may be joined, or may put its
	// result in L1: to remove a flight is to fence it.
	flights        map[string]*flight[K, V]
	hadMany        bool            // flights has grown large
	inState        [stateCount]int // of all flights that have not landed, fenced ones too
	calls, serials uint64          // the last numbers given to an origin and to a flight
	forecast       forecast

	ready    []*flight[K, V] // they have something to send, and no runner yet
	stranded []*flight[K, V] // they have landed with a lease that Redis failed to end
	runners  int             // at most maxRunners, and not zero while either list has any
	waiting  list[K, V]
	polling  bool // a poll of waiting is scheduled
	queue    queue[K, V]
	jobs     map[*job[K, V]]bool // each holds a slot
	failures map[string]*failure
	outage   outage[K, V]

	drained chan struct{} // made at Close; gets a signal when nothing is left to do
}

// New adds a Table to a Group.
func New[K comparable, V any](g *Group, cfg Config[K, V]) (*Table[K, V], error) {
	t := &Table[K, V]{
		Config:   cfg,
		L1:       l1.NewTable[K, entry.Item[V]](g.Memory, cfg.Keys.Spell),
		NotFound: &notFoundError{cfg.Cache},
		group:    g,
		traits:   scope.Cache{Trust: g.Trust, Changes: g.Changes, TTL: cfg.TTL, SourceLag: cfg.SourceLag},
		flights:  map[string]*flight[K, V]{},
		jobs:     map[*job[K, V]]bool{},
	}
	t.queue.slots, t.queue.limit.reads = cfg.MaxLoads, math.Inf(1)
	t.usualBytes.Store(pipe.UnknownSize)
	return t, g.add(cfg.Cache, t)
}

func (t *Table[K, V]) counters() *Counters { return &t.Counters }

// Len counts the flights that have not landed.
func (t *Table[K, V]) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lenLocked()
}

func (t *Table[K, V]) lenLocked() (n int) {
	for _, count := range t.inState[:done] {
		n += count
	}
	return n
}

// newFlightLocked returns a flight that is about to read, and is not yet its key's current one.
func (t *Table[K, V]) newFlightLocked(a *entry.Address[K], p purpose, o origin[K, V], now time.Duration) *flight[K, V] {
	f, _ := t.spare.Get().(*flight[K, V])
	if f == nil {
		f = new(flight[K, V])
	}
	f.Address, f.origin, f.purpose, f.rank = *a, o, p, ordinary
	f.started, f.deadline, f.wantedBy, f.waitsUntil = now, now+t.LoadTimeout, now, entry.Never
	t.serials++
	f.serial, f.mark = t.serials, t.group.Changes.Mark()
	f.usesMark, f.asOf = f.mark, entry.Never
	f.remote.Key, f.remote.Tags, f.remote.Position = a.RedisKey, a.Tags, f.mark.Latest
	t.inState[reading]++
	return f
}

// stepLocked applies an event to a flight, and does all that follows but I/O. It reports
// whether the flight now has something to send, which the caller must see to.
func (t *Table[K, V]) stepLocked(f *flight[K, V], e event) (sends bool) {
	next, action := f.step(e)
	if action == ignore {
		f.machine = next
		return false
	}
	switch f.state {
	case waiting:
		t.waiting.remove(f)
	case queued:
		t.dequeueLocked(f)
	}
	t.inState[f.state]--
	t.inState[next.state]++
	f.machine = next

	switch action {
	case send:
		f.sending = f.state
	case wait:
		t.waitLocked(f)
	case enqueue:
		t.enqueueLocked(f)
	case land:
		t.landLocked(f)
	}
	return action == send
}

// advanceLocked is stepLocked for a flight that has no runner.
func (t *Table[K, V]) advanceLocked(f *flight[K, V], e event) {
	f.shareLocked()
	sends := t.stepLocked(f, e)
	if sends {
		t.ready = append(t.ready, f)
	}
}

// dropLocked ends a flight that is waiting, queued or loading. With no error, its callers
// start again.
func (t *Table[K, V]) dropLocked(f *flight[K, V], err error) {
	f.err = err
	t.advanceLocked(f, dropped)
}

func (f *flight[K, V]) parked() bool {
	return f.state == waiting || f.state == queued || f.state == loading
}

// unlock starts whatever the steps under mu have made possible, and releases it.
func (t *Table[K, V]) unlock() {
	t.paceLocked()
	t.dispatchLocked()
	if len(t.ready)+len(t.stranded) > 0 && t.runners < maxRunners {
		t.runners++
		go t.runReady(t.takeReadyLocked())
	}
	if t.drained != nil && t.runners+t.lenLocked() == 0 {
		select {
		case t.drained <- struct{}{}:
		default:
		}
	}
	t.mu.Unlock()
}

// parkLocked starts the clock of a flight that is about to wait or to queue. It reports
// false if it has dropped the flight instead.
func (t *Table[K, V]) parkLocked(f *flight[K, V], now time.Duration) (parked bool) {
	f.shareLocked()
	switch {
	case t.closed():
		t.dropLocked(f, ErrClosed)
	case f.inline != nil && f.inline.left:
		t.dropLocked(f, nil) // a caller that has joined takes over
	case now >= f.deadline:
		t.timeOutLocked(f)
	case f.timer == nil:
		f.timer = time.AfterFunc(f.deadline-now, func() { t.expire(f) })
		return true
	default:
		return true
	}
	return false
}

func (t *Table[K, V]) expire(f *flight[K, V]) {
	t.mu.Lock()
	defer t.unlock()
	switch now := t.Trust.Now(); {
	case f.bulk && f.state == queued && now < t.queue.lastEnd+t.LoadTimeout:
		t.extendLocked(f, now)
	case f.parked() && now >= f.deadline:
		t.timeOutLocked(f)
	}
}

func (t *Table[K, V]) extendLocked(f *flight[K, V], now time.Duration) {
	f.deadline = now + t.LoadTimeout
	f.timer.Reset(t.LoadTimeout)
}

func (t *Table[K, V]) timeOutLocked(f *flight[K, V]) {
	if f.job == nil || !f.job.timedOut {
		t.Counters.LoadErrors.Add(1)
	}
	if f.job != nil {
		f.job.timedOut, f.failed = true, true
	}
	t.dropLocked(f, t.Errorf("no value within LoadTimeout (%v): %w", t.LoadTimeout, context.DeadlineExceeded))
}

func (t *Table[K, V]) closed() bool { return t.group.ctx.Err() != nil }

func (t *Table[K, V]) stop() <-chan struct{} {
	t.mu.Lock()
	defer t.unlock()
	t.drained = make(chan struct{}, 1)
	t.L1.Reset() // so that every read takes the slow path, which checks for Close
	for _, l := range []*list[K, V]{&t.waiting, &t.queue.lists[nested], &t.queue.lists[known], &t.queue.lists[ordinary], &t.queue.lists[bulk]} {
		for l.front != nil {
			t.dropLocked(l.front, ErrClosed)
		}
	}
	for j := range t.jobs {
		t.dropJobLocked(j.flights, ErrClosed)
	}
	return t.drained
}

// SetEnabled switches the use of both tiers on or off.
func (t *Table[K, V]) SetEnabled(enabled bool) {
	t.mu.Lock()
	defer t.unlock()
	if t.disabled.Load() == enabled {
		t.disabled.Store(!enabled)
		t.fenceAllLocked()
	}
}

// Enabled reports whether the tiers are in use.
func (t *Table[K, V]) Enabled() bool { return !t.disabled.Load() }

package entry

import (
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
)

// Moment is what a read knows when it starts. Take its Proof before looking in L1.
type Moment struct{ Proof, Now time.Duration }

// Moment reads the clock.
func (r *Rules[K, V]) Moment() Moment { return Moment{r.Trust.Proof(), r.Trust.Now()} }

// Verdict is what an entry means to a read.
type Verdict uint8

// The verdicts.
const (
	Absent   Verdict = iota // none, or expired, or too long unproven
	Doubtful                // unproven: it may be served only under the outage rule
	Due                     // serve it, and reload it
	Recheck                 // serve it, and read it again from L2
	Fresh                   // serve it
)

// Serves reports whether the entry may be served whatever the state of Redis.
func (v Verdict) Serves() bool { return v > Doubtful }

// Quiet reports whether the item needs nothing but serving.
func (it *Item[V]) Quiet(trust *bus.Trust, at Moment) bool {
	return int64(at.Now) < it.quietUntil.Load() && trust.Level(trust.KnownRight(it.AsOf, at.Proof), at.Now) == bus.Trusted
}

// Judge is the one place that decides what an entry, which may be nil, means. It takes the
// entry to live for grace longer than it does.
func (r *Rules[K, V]) Judge(e *Entry[K, V], at Moment, grace time.Duration) Verdict {
	if e == nil {
		return Absent
	}
	it := &e.Value
	if it.Quiet(r.Trust, at) {
		return Fresh
	}
	switch level := r.Trust.Level(r.Trust.KnownRight(it.AsOf, at.Proof), at.Now); {
	case level == bus.Distrusted || at.Now-grace >= it.Expires:
		return Absent
	case level == bus.InOutage || at.Now >= r.recheckBy(it):
		return Doubtful
	case r.due(it, at.Now):
		return Due
	case at.Now >= r.recheckFrom(it):
		return Recheck
	default:
		return Fresh
	}
}

func (r *Rules[K, V]) due(it *Item[V], now time.Duration) bool {
	if it.Provisional {
		return now >= r.settled(it)
	}
	return r.Policy.Due(it.Expires-now, it.life, time.Duration(it.delta), rand.Float64())
}

// settled is when the source of a provisional item has caught up, with some room for
// processes that heard of the change later than the item's writer.
func (r *Rules[K, V]) settled(it *Item[V]) time.Duration {
	return it.Expires - r.SourceLag + r.SourceLag/10
}

// Aged reports whether a view that is to live for ttl should have this part reloaded first.
// A view lives no longer than its oldest part, so a hundred parts of mixed ages would
// otherwise leave it a hundredth of their life.
func (r *Rules[K, V]) Aged(it *Item[V], now, ttl time.Duration) bool {
	if it.Provisional {
		return ttl > 0 && now >= r.settled(it)
	}
	return it.Expires-now < min(it.life/2, ttl)
}

func (r *Rules[K, V]) recheckBy(it *Item[V]) time.Duration {
	if r.L1TTL == 0 {
		return Never
	}
	return it.AsOf + r.L1TTL
}

// recheckFrom leaves a key that is in use time to be read again in the background.
func (r *Rules[K, V]) recheckFrom(it *Item[V]) time.Duration { return r.recheckBy(it) - r.L1TTL/4 }

// Seal completes a new item, once it is known as of when it is right.
func (r *Rules[K, V]) Seal(it *Item[V], asOf time.Duration) {
	it.AsOf = asOf
	delta := time.Duration(it.delta)
	reloadFrom := it.Expires - r.Policy.Lead(it.life, delta)
	if it.Provisional {
		// Keys that changed together are reloaded apart, each in time for its expiry.
		jittered := r.settled(it) + rand.N(r.SourceLag/2+1)
		reloadFrom = min(jittered, max(it.Expires-3*delta, r.settled(it)))
	}
	it.quietUntil.Store(int64(min(reloadFrom, r.recheckFrom(it))))
}

// Postpone keeps reads from starting a refresh of the item before the given time.
func (r *Rules[K, V]) Postpone(it *Item[V], until time.Duration) {
	it.quietUntil.Store(int64(min(until, it.Expires, r.recheckBy(it))))
}

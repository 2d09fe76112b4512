package flight

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/xfetch"
)

// found is what a flight has seen in L2.
type found[K comparable, V any] struct {
	firstLook bool               // a demand has yet to hear from Redis, and the forecast will learn from it
	sameWrite bool               // L2 still had the entry that the flight replaces
	asOf      time.Duration      // when the entries below were asked for
	candidate *entry.Entry[K, V] // while its uses are being checked
	spare     *entry.Entry[K, V] // too old to answer with, but for L1, should the load fail
}

// An examiner turns the replies of one exchange into events. It holds no lock, since it
// decodes values and may wait for the bus.
type examiner[K comparable, V any] struct {
	*Table[K, V]
	ctx       context.Context
	sent, now time.Duration
	wall      time.Time // at now

	caughtUp bool  // since the exchange
	busErr   error // once the bus has failed, it is not waited for again
}

func (x *examiner[K, V]) examine(f *flight[K, V]) event {
	switch r := &f.remote; {
	case r.Err != nil:
		if f.sending == reading || f.sending == checking || f.found.firstLook {
			f.silent = true
			x.Counters.L2Errors.Add(1)
		}
		return unusable
	case f.sending == checking:
		return x.checkUses(f)
	case f.sending == tagging:
		return x.catchUp()
	case f.sending == filling || f.sending == releasing:
		return accepted
	case f.sending == claiming && r.Lease == keyspace.Won:
		return won
	case f.sending == claiming && r.Lease == keyspace.HeldByOther:
		return heldByOther
	case f.sending == reading && r.Raw == "" && f.doubts != nil:
		return x.explainAbsence(&f.doubts.Value)
	default:
		return x.open(f)
	}
}

// explainAbsence tells an entry that was invalidated from one that Redis has lost:
//
//  1. Redis is down, and comes back empty.
//  2. Its breaker closes, and reads find that it lacks their warm keys.
//  3. The bus finds that the chain has started again, and that the outage rule goes on.
//
// Every key that is read between steps 2 and 3 would fall on the source.
func (x *examiner[K, V]) explainAbsence(it *entry.Item[V]) event {
	if x.Trust.Level(x.Trust.Proof(), x.now) != bus.Trusted {
		x.catchUp()
	}
	if x.Trust.Orphaned(it.AsOf) {
		return unusable
	}
	return miss
}

func (x *examiner[K, V]) catchUp() event {
	if !x.caughtUp && x.busErr == nil {
		x.caughtUp, x.busErr = true, x.group.Remote.CatchUp(x.ctx, "")
	}
	if x.busErr != nil {
		return unusable
	}
	return accepted
}

// open decides whether the bytes that f has read will do.
func (x *examiner[K, V]) open(f *flight[K, V]) event {
	x.noteSize(f.remote.Raw)
	env, err := xfetch.Decode(f.remote.Raw)
	switch {
	case errors.Is(err, xfetch.ErrNoValue):
		return miss
	case err != nil:
		x.Counters.Undecodable.Add(1)
		return miss
	case env.Fingerprint != x.Values.Fingerprint():
		x.Counters.Mismatched.Add(1)
		return miss
	case !f.remote.TagsExist || env.Tags != f.remote.TagDigest:
		return miss
	}
	f.remote.Uses = lateUses(env.Uses)
	f.uses = entry.UseNames(nil, f.remote.Uses)
	current := x.current(f, env.Position)
	f.found.sameWrite = current && f.replaces != nil && f.replaces.Value.SameWrite(&env)
	if !current || f.found.sameWrite && f.cause == entry.Due { // it is as near its end in L2
		return miss
	}

	ttl := x.TTL
	if env.NotFound {
		ttl = x.NotFoundTTL
	}
	remaining, life := env.Remaining(x.wall, ttl)
	if remaining <= 0 && (env.NotFound || remaining <= -x.StaleIfError || f.replaces != nil) {
		return miss
	}
	e, err := x.unpack(f.Key, &env, x.now+remaining, life)
	switch {
	case errors.Is(err, value.ErrForeign):
		x.Counters.Mismatched.Add(1)
		return miss
	case err != nil:
		x.Counters.Undecodable.Add(1)
		return miss
	}
	f.found.asOf = x.sent
	if len(f.remote.Uses) > 0 {
		entry.Remember(e, env.Uses)
		f.found.candidate = e
		return unverified
	}
	return x.accept(f, e)
}

// lateUses returns the uses that the key does not tell.
func lateUses(uses xfetch.Uses) (late []xfetch.Use) {
	for u := range uses.All() {
		if u.Kind != xfetch.KeyTag {
			late = append(late, u)
		}
	}
	return late
}

// current reports whether an entry's load began after every change to it that this Client
// remembers. One from before can come from a replica, or back with a failover.
func (x *examiner[K, V]) current(f *flight[K, V], p xfetch.Position) bool {
	names := append(x.Names(make([]bus.Name, 0, 4), &f.Address), f.uses...)
	verdict := x.group.Changes.Judge(p, names)
	if verdict == bus.Ahead && x.busErr == nil {
		x.busErr = x.group.Remote.Reach(x.ctx, p)
		verdict = x.group.Changes.Judge(p, names)
	}
	return verdict == bus.Current
}

func (x *examiner[K, V]) unpack(key K, env *xfetch.Envelope, expires, life time.Duration) (_ *entry.Entry[K, V], err error) {
	if env.Compressed {
		env.Payload, err = value.Decompress(env.Payload, x.MaxValueBytes)
	}
	switch {
	case err != nil:
		return nil, err
	case len(env.Payload) > x.MaxValueBytes:
		return nil, value.ErrTooLarge
	}
	return x.Unpack(key, env, expires, life)
}

// checkUses compares the stamps that a candidate was built from with those that Redis has now.
func (x *examiner[K, V]) checkUses(f *flight[K, V]) event {
	e, stamps := f.found.candidate, f.remote.Uses
	f.found.candidate = nil
	then := lateUses(e.Value.Uses())
	if slices.Equal(then, stamps) {
		return x.accept(f, e)
	}
	for i, u := range then {
		if u.Kind == xfetch.Part && u != stamps[i] {
			// Redis may have evicted it. A view that was built from L1's copy would fail again.
			x.group.evict(u.Name)
		}
	}
	return miss
}

// accept makes a valid entry f's outcome, unless it is too old for its reader.
func (x *examiner[K, V]) accept(f *flight[K, V], e *entry.Entry[K, V]) event {
	if e.Value.Expires <= x.now || x.Aged(&e.Value, x.now, f.viewTTL) {
		f.found.spare = e
		return miss
	}
	if f.replaces == nil {
		x.Counters.L2Hits.Add(1)
	}
	f.entry, f.source, f.asOf = e, FromL2, f.found.asOf
	return hit
}

// noteSize moves usualBytes toward the size of a stored value. A lost update does no harm.
func (t *Table[K, V]) noteSize(stored string) {
	const step = 1 << 10 // so that small values never write
	usual, size := t.usualBytes.Load(), int64(len(stored))
	switch change := (size - usual) / 4 / step * step; {
	case size <= xfetch.LeaseSize:
	case usual == pipe.UnknownSize:
		t.usualBytes.Store(size / step * step)
	case change != 0:
		t.usualBytes.Store(usual + change)
	}
}

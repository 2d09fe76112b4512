package flight

import (
	"cmp"
	"context"
	"encoding"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/xfetch"
)

// An assignment is one key of a Set.
type assignment[K comparable, V any] struct {
	entry.Address[K]
	prepared *preparedValue[K, V]
	flight   *flight[K, V]
	// contested is set if the key has changed within a minute. The value may then be the
	// loser of a race, or come from a snapshot that is older than the change.
	contested bool
}

// Set stores values, MaxBatch at a time. invalid is the first error of a key or a value, and
// undelivered the first of an invalidation that is queued.
func (t *Table[K, V]) Set(ctx context.Context, values map[K]V) (invalid, undelivered error) {
	var assignments []assignment[K, V]
	var unstorable []string
	left := len(values)
	for key, v := range values {
		a, err := t.Address(key)
		if err != nil {
			invalid = cmp.Or(invalid, t.Errorf("%w", err))
		} else {
			p := t.prepare(&a, &v, time.Duration(t.loadTime.Load()), dependencies{})
			if p.err != nil {
				invalid = cmp.Or(invalid, t.Errorf("key %q: %w", a.Name, p.err))
			}
			if p.err != nil || !p.Storable {
				unstorable = append(unstorable, a.Name)
			} else {
				assignments = append(assignments, assignment[K, V]{Address: a, prepared: p})
			}
		}
		left--
		if left == 0 || len(assignments)+len(unstorable) == t.MaxBatch {
			unseized, err := t.set(ctx, assignments)
			undelivered = cmp.Or(undelivered, err, t.group.Publish(ctx, bus.Message{Cache: t.Cache, Keys: append(unstorable, unseized...)}))
			assignments, unstorable = nil, nil
		}
	}
	return invalid, undelivered
}

// set treats each value as a load that takes no time. It seizes the lease, which fences other
// loads, announces the key, and then fills under the lease. Were it one plain SET, a copy that
// the network delayed could land after a later invalidation, and stay. Were it to announce last,
// it would outdate its own value. It returns the keys whose old values may still be in Redis.
func (t *Table[K, V]) set(ctx context.Context, assignments []assignment[K, V]) (unseized []string, err error) {
	if len(assignments) == 0 {
		return nil, nil
	}
	t.startWrites(assignments)
	remote, sent := t.group.Remote, t.Trust.Now()
	var position xfetch.Position
	switch {
	case remote == nil:
		t.group.Changes.Apply(t.announcement(assignments))
	case remote.CanSeize(len(assignments)): // one script seizes and announces
		batch, leases := remote.Batch(len(assignments)), make([]encoding.BinaryMarshaler, len(assignments))
		for i, s := range assignments {
			leases[i] = batch.Delegate(&s.flight.remote)
		}
		batch.Send()
		m, drop := t.announcement(assignments)
		position, err = remote.Seize(ctx, m, leases, drop)
		_ = batch.Wait(ctx) // if ctx ends, no lease counts as won
	default:
		assignments, unseized = t.seize(ctx, assignments)
		m, drop := t.announcement(assignments)
		position, err = remote.Seize(ctx, m, nil, drop)
	}
	_ = t.run(ctx, t.finishWrites(assignments, sent, position, err)) // if ctx ends, they go on without the caller
	return unseized, err
}

func (t *Table[K, V]) startWrites(assignments []assignment[K, V]) {
	t.mu.Lock()
	defer t.unlock()
	now := t.Trust.Now()
	for i := range assignments {
		s := &assignments[i]
		rival := t.flights[s.Name]
		_, changed := t.group.Changes.Last(append(t.Names(nil, &s.Address), s.prepared.names...))
		s.contested = changed || rival != nil && rival.purpose == write
		t.fenceLocked(s.Name)
		s.flight = t.newFlightLocked(&s.Address, write, origin[K, V]{keys: 1}, now)
		s.prepared.mark, s.prepared.asOf = s.flight.mark, now
		s.flight.shareLocked()
		t.registerLocked(s.flight)
		t.stepLocked(s.flight, miss)
	}
}

// seize takes the leases in an exchange of its own, and ends the flights that fail to.
func (t *Table[K, V]) seize(ctx context.Context, assignments []assignment[K, V]) (seized []assignment[K, V], unseized []string) {
	batch := t.group.Remote.Batch(len(assignments))
	for _, s := range assignments {
		batch.Seize(&s.flight.remote)
	}
	batch.Send()
	_ = batch.Wait(ctx) // as above

	t.mu.Lock()
	defer t.unlock()
	for _, s := range assignments {
		if s.seized() {
			seized = append(seized, s)
		} else {
			unseized = append(unseized, s.Name)
			t.failWriteLocked(s.flight, s.flight.remote.Err)
		}
	}
	return seized, unseized
}

func (s *assignment[K, V]) seized() bool {
	return s.flight.remote.Lease == keyspace.Won && s.flight.remote.Err == nil
}

func (t *Table[K, V]) failWriteLocked(f *flight[K, V], err error) {
	f.silent = errors.Is(err, pipe.ErrTimeout) // the reads that have waited for it do not wait again
	t.stepLocked(f, unusable)
}

// announcement returns a Set's message, and its own invalidation of L1. That spares the Set's
// flights, but not one that has taken their place:
//
//  1. A Set starts. Another invalidation fences its flight.
//  2. A read starts a new flight, and gets the old value from L2 before the Set has seized the key.
func (t *Table[K, V]) announcement(assignments []assignment[K, V]) (m bus.Message, drop func()) {
	m = bus.Message{Cache: t.Cache, Keys: make([]string, len(assignments))}
	for i, s := range assignments {
		m.Keys[i] = s.Name
	}
	return m, func() {
		t.mu.Lock()
		for _, s := range assignments {
			if !s.flight.current {
				t.fenceLocked(s.Name)
			}
		}
		t.unlock()
		t.group.dropUsers(m)
	}
}

// finishWrites gives announced flights their values. It returns those that go on to Redis.
func (t *Table[K, V]) finishWrites(assignments []assignment[K, V], sent time.Duration, at xfetch.Position, announceErr error) (toSend []*flight[K, V]) {
	t.mu.Lock()
	defer t.unlock()
	reloadable := t.SourceLag > 0 && (t.Load != nil || t.LoadMany != nil)
	for _, s := range assignments {
		f, p := s.flight, s.prepared
		if announceErr != nil || t.group.Remote != nil && !s.seized() {
			t.failWriteLocked(f, cmp.Or(announceErr, f.remote.Err))
			continue
		}
		t.stepLocked(f, won)
		if t.group.Remote == nil {
			f.lease = offline
		}
		// Every announcement before the Set's own has been applied by now, so a rival has fenced it.
		if reloadable && (s.contested || !f.current) {
			p.Limit(t.Trust.Now()+2*t.SourceLag, true)
		}
		f.leasedAt, p.Envelope.Position = sent, at
		sends := t.stepLocked(f, t.takeLocked(f, p))
		if sends {
			toSend = append(toSend, f)
		}
	}
	return toSend
}

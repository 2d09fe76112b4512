package flight

import (
	"cmp"
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/xfetch"
)

// A setting is one key of a Set.
type setting[K comparable, V any] struct {
	entry.Address[K]
	product *product[K, V]
	flight  *flight[K, V]
	// contested is set if the key has changed within a minute. The value may then be the
	// loser of a race, or come from a snapshot that is older than the change.
	contested bool
}

// Set stores values, MaxBatch at a time. invalid is the first error of a key or a value, and
// undelivered the first of an invalidation that is queued.
func (t *Table[K, V]) Set(ctx context.Context, values map[K]V) (invalid, undelivered error) {
	var settings []setting[K, V]
	var unstorable []string
	left := len(values)
	for key, v := range values {
		a, err := t.Address(key)
		if err != nil {
			invalid = cmp.Or(invalid, t.Errorf("%w", err))
		} else {
			p := t.prepare(&a, &v, time.Duration(t.loadTime.Load()), basis{})
			if p.err != nil {
				invalid = cmp.Or(invalid, t.Errorf("key %q: %w", a.Name, p.err))
			}
			if p.err != nil || !p.Storable {
				unstorable = append(unstorable, a.Name)
			} else {
				settings = append(settings, setting[K, V]{Address: a, product: p})
			}
		}
		left--
		if left == 0 || len(settings)+len(unstorable) == t.MaxBatch {
			unseized, err := t.set(ctx, settings)
			undelivered = cmp.Or(undelivered, err, t.group.Publish(ctx, bus.Message{Cache: t.Cache, Keys: append(unstorable, unseized...)}))
			settings, unstorable = nil, nil
		}
	}
	return invalid, undelivered
}

// set treats each value as a load that takes no time. It seizes the lease, which fences other
// loads, announces the key, and then fills under the lease. Were it one plain SET, a copy that
// the network delayed could land after a later invalidation, and stay. It returns the keys
// whose old values may still be in Redis.
func (t *Table[K, V]) set(ctx context.Context, settings []setting[K, V]) (unseized []string, err error) {
	if len(settings) == 0 {
		return nil, nil
	}
	t.startWrites(settings)
	seized, unseized := t.seize(ctx, settings)
	if len(seized) == 0 {
		return unseized, nil
	}
	m := bus.Message{Cache: t.Cache, Keys: make([]string, len(seized))}
	for i, s := range seized {
		m.Keys[i] = s.Name
	}
	// It announces before it fills, or the announcement would outdate the value.
	position, err := t.group.announce(ctx, m, func() {
		t.fenceSuccessors(seized)
		t.group.dropUsers(m)
	})
	_ = t.run(ctx, t.finishWrites(seized, position, err)) // if ctx ends, they go on without the caller
	return unseized, err
}

func (t *Table[K, V]) startWrites(settings []setting[K, V]) {
	t.mu.Lock()
	defer t.unlock()
	now := t.Trust.Now()
	for i := range settings {
		s := &settings[i]
		rival := t.flights[s.Name]
		_, changed := t.group.Changes.Last(append(t.Names(nil, &s.Address), s.product.names...))
		s.contested = changed || rival != nil && rival.purpose == write
		t.fenceLocked(s.Name)
		s.flight = t.newFlightLocked(&s.Address, write, origin[K, V]{keys: 1}, now)
		s.product.mark, s.product.basis.asOf = s.flight.mark, now
		s.flight.shareLocked()
		t.registerLocked(s.flight)
		t.stepLocked(s.flight, miss)
	}
}

func (t *Table[K, V]) seize(ctx context.Context, settings []setting[K, V]) (seized []setting[K, V], unseized []string) {
	sent := t.Trust.Now()
	if remote := t.group.Remote; remote != nil {
		batch := remote.Batch(len(settings))
		for _, s := range settings {
			batch.Seize(&s.flight.remote)
		}
		batch.Start()
		_ = batch.WaitContext(ctx) // if ctx ends, no lease counts as won
	}
	t.mu.Lock()
	defer t.unlock()
	for _, s := range settings {
		switch f := s.flight; {
		case t.group.Remote == nil:
			t.stepLocked(f, won)
			f.lease, seized = offline, append(seized, s)
		case f.remote.Lease == l2.Won && f.remote.Err == nil:
			t.stepLocked(f, won)
			f.leasedAt, seized = sent, append(seized, s)
		default:
			f.silent, unseized = f.remote.Err != nil, append(unseized, s.Name)
			t.stepLocked(f, unusable)
		}
	}
	return seized, unseized
}

// fenceSuccessors is a Set's own invalidation of L1, for keys whose flight has been replaced:
//
//  1. A Set starts. Another invalidation fences its flight.
//  2. A read starts a new flight, and gets the old value from L2 before the Set has seized the key.
func (t *Table[K, V]) fenceSuccessors(settings []setting[K, V]) {
	t.mu.Lock()
	defer t.unlock()
	for _, s := range settings {
		if !s.flight.current {
			t.fenceLocked(s.Name)
		}
	}
}

// finishWrites gives announced flights their values. It returns those that go on to Redis.
func (t *Table[K, V]) finishWrites(settings []setting[K, V], position xfetch.Position, announceErr error) (toSend []*flight[K, V]) {
	t.mu.Lock()
	defer t.unlock()
	reloadable := t.SourceLag > 0 && (t.Load != nil || t.LoadMany != nil)
	for _, s := range settings {
		f, p, e := s.flight, s.product, dropped
		// Every announcement before the Set's own has been applied by now, so a rival has fenced it.
		if reloadable && (s.contested || !f.current) {
			p.Limit(t.Trust.Now()+2*t.SourceLag, true)
		}
		p.Envelope.Position = position
		if announceErr == nil {
			e = t.takeLocked(f, p)
		}
		sends := t.stepLocked(f, e)
		if sends {
			toSend = append(toSend, f)
		}
	}
	return toSend
}

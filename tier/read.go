package tier

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/flight"
	"github.com/tiercache/tiercache/internal/scope"
)

// Source says where a read found its value.
type Source uint8

// The sources of a value.
const (
	FromL1     = Source(flight.FromL1)     // this process's memory
	FromL2     = Source(flight.FromL2)     // Redis
	FromLoader = Source(flight.FromLoader) // a load in this process, which the read waited for
)

// String returns "l1", "l2" or "loader".
func (s Source) String() string {
	return sourceNames[s]
}

var sourceNames = map[Source]string{FromL1: "l1", FromL2: "l2", FromLoader: "loader"}

// Item is a value, with where it came from.
type Item[V any] struct {
	Value   V
	Source  Source
	Age     time.Duration // since it was loaded or set, by whichever process
	StandIn bool          // it has expired, and stands in for a failed or slow load
}

// Get returns key's value from L1, from L2 or from the loader. If the source has
// no such key, the error is ErrNotFound. ctx bounds this caller's wait only: a
// load that has begun goes on for the others.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (value V, err error) {
	if !c.hasLoader {
		return value, c.errNoLoader()
	}
	// This is lookUp and value with their commonest case in line: calls are much of a hit.
	if scope.Applies(ctx) {
		return c.readValue(ctx, flight.Call[V]{}, key, nil, entry.Absent)
	}
	proof, e := c.trust.Proof(), c.l1.Get(key)
	if e == nil {
		return c.readValue(ctx, flight.Call[V]{}, key, nil, entry.Absent)
	}
	at := entry.Moment{Proof: proof, Now: c.trust.Now()}
	if !e.Value.NotFound && e.Value.Quiet(c.trust, at) {
		c.flights.Counters.L1Hits.Add(1)
		if c.shares {
			return *e.Value.Stored.Shared(), nil
		}
		return c.flights.Values.Copy(&e.Value.Stored)
	}
	v := c.judge(e, at)
	if v == entry.Fresh {
		return c.value(e)
	}
	return c.readValue(ctx, flight.Call[V]{}, key, e, v)
}

// GetItem is Get, and also says where the value came from.
func (c *Cache[K, V]) GetItem(ctx context.Context, key K) (Item[V], error) {
	if !c.hasLoader {
		return Item[V]{}, c.errNoLoader()
	}
	e, v := c.lookUp(ctx, key)
	if v == entry.Fresh {
		return c.itemOf(flight.Answer[K, V]{Entry: e, Source: flight.FromL1})
	}
	return c.itemOf(c.read(ctx, flight.Call[V]{}, key, e, v).Answer)
}

// GetOrLoad is Get with a loader for this call. load runs on the caller's goroutine, with
// the caller's context, and has ended when the call returns. So a refresh that falls to this
// call is done before it returns, and SoftTimeout does not cut its own load short. What load
// returns is stored for everyone, so it must not read through an open transaction: see InTx.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	if load == nil {
		var zero V
		return zero, c.flights.Errorf("GetOrLoad needs a load function")
	}
	e, v := c.lookUp(ctx, key)
	if v == entry.Fresh {
		return c.value(e)
	}
	return c.readValue(ctx, flight.Call[V]{Load: load}, key, e, v)
}

// Peek returns key's value from L1 or L2, and whether there was one. It never
// loads, and never waits for a load.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (value V, found bool, err error) {
	e, v := c.lookUp(ctx, key)
	if v.Serves() {
		value, err = c.value(e)
	} else {
		value, err = c.peek(ctx, key)
	}
	if err != nil && errors.Is(err, c.flights.NotFound) {
		return value, false, nil
	}
	return value, err == nil, err
}

func (c *Cache[K, V]) peek(ctx context.Context, key K) (value V, err error) {
	if scope.Of(ctx).Bypass && !c.client.closed() {
		return value, c.flights.NotFound
	}
	q := c.read(ctx, flight.Call[V]{Peek: true}, key, nil, entry.Absent)
	if tx := transactionOf(ctx); tx != nil && q.Entry != nil && tx.covers(c.client, c.flights.NamesOf(&q.Address, q.Entry)) {
		return value, c.flights.NotFound
	}
	return c.valueOf(q.Answer)
}

// GetMany is Get for a batch, with one exchange per Redis node and one call to
// LoadMany per MaxBatch keys. Keys that the source lacks are left out. After an
// error, the map holds the keys that succeeded.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	values := make(map[K]V, len(keys))
	err := c.readMany(ctx, keys, func(key K, a flight.Answer[K, V]) error {
		value, err := c.valueOf(a)
		if err == nil {
			values[key] = value
		}
		return err
	})
	return values, err
}

// GetItems is GetMany, and also says where each value came from.
func (c *Cache[K, V]) GetItems(ctx context.Context, keys []K) (map[K]Item[V], error) {
	items := make(map[K]Item[V], len(keys))
	err := c.readMany(ctx, keys, func(key K, a flight.Answer[K, V]) error {
		item, err := c.itemOf(a)
		if err == nil {
			items[key] = item
		}
		return err
	})
	return items, err
}

func (c *Cache[K, V]) errNoLoader() error {
	return c.flights.Errorf("Config has no Load or LoadMany, so read it with GetOrLoad or Peek")
}

// lookUp is the whole of an L1 hit, but for the copy. A loader's read and a private one are
// never plain hits.
func (c *Cache[K, V]) lookUp(ctx context.Context, key K) (*entry.Entry[K, V], entry.Verdict) {
	if scope.Applies(ctx) {
		return nil, entry.Absent
	}
	at := c.flights.Moment()
	e := c.l1.Get(key)
	return e, c.judge(e, at)
}

func (c *Cache[K, V]) judge(e *entry.Entry[K, V], at entry.Moment) entry.Verdict {
	v := c.flights.Judge(e, at, 0)
	if v.Serves() {
		c.flights.Counters.L1Hits.Add(1)
	}
	return v
}

func (c *Cache[K, V]) read(ctx context.Context, call flight.Call[V], key K, e *entry.Entry[K, V], v entry.Verdict) flight.Request[K, V] {
	requests := [...]flight.Request[K, V]{flight.NewRequest(key, e, v)}
	c.flights.Read(ctx, call, requests[:])
	return requests[0]
}

func (c *Cache[K, V]) readValue(ctx context.Context, call flight.Call[V], key K, e *entry.Entry[K, V], v entry.Verdict) (V, error) {
	return c.valueOf(c.read(ctx, call, key, e, v).Answer)
}

// readMany passes each value to found, and returns the first error.
func (c *Cache[K, V]) readMany(ctx context.Context, keys []K, found func(K, flight.Answer[K, V]) error) (err error) {
	switch {
	case !c.hasLoader:
		return c.errNoLoader()
	case c.client.closed():
		return ErrClosed
	}
	var requests []flight.Request[K, V]
	var hits uint64
	at, plain := c.flights.Moment(), !scope.Applies(ctx)
	for i, key := range keys {
		var e *entry.Entry[K, V]
		if plain {
			e = c.l1.Get(key)
		}
		v := c.flights.Judge(e, at, 0)
		if v.Serves() {
			hits++
		}
		if v != entry.Fresh {
			if requests == nil {
				requests = make([]flight.Request[K, V], 0, min(len(keys)-i, 128))
			}
			requests = append(requests, flight.NewRequest(key, e, v))
		} else if !e.Value.NotFound {
			err = cmp.Or(err, found(key, flight.Answer[K, V]{Entry: e, Source: flight.FromL1}))
		}
	}
	c.flights.Counters.L1Hits.Add(hits)
	if len(requests) == 0 {
		return err
	}
	c.flights.Read(ctx, flight.Call[V]{Batch: true}, requests)
	for i := range requests {
		keyErr := found(requests[i].Key, requests[i].Answer)
		if keyErr != nil && !errors.Is(keyErr, c.flights.NotFound) {
			err = cmp.Or(err, keyErr)
		}
	}
	return err
}

// value returns the caller's own copy of what e holds.
func (c *Cache[K, V]) value(e *entry.Entry[K, V]) (V, error) {
	if e.Value.NotFound {
		var zero V
		return zero, c.flights.NotFound
	}
	return c.flights.Values.Copy(&e.Value.Stored)
}

func (c *Cache[K, V]) valueOf(a flight.Answer[K, V]) (value V, err error) {
	switch {
	case a.Entry != nil:
		return c.value(a.Entry)
	case a.Own != nil:
		return *a.Own, nil
	}
	return value, a.Err
}

func (c *Cache[K, V]) itemOf(a flight.Answer[K, V]) (Item[V], error) {
	value, err := c.valueOf(a)
	if err != nil {
		return Item[V]{}, err
	}
	item := Item[V]{Value: value, Source: Source(a.Source)}
	if a.Entry != nil {
		item.Age = a.Entry.Value.Age(c.trust.Now())
	}
	if a.Source == flight.FromStandIn {
		item.Source, item.StandIn = FromL1, true
	}
	return item, nil
}

package tier

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// Source says where a read found its value.
type Source uint8

// The sources of a value.
const (
	FromL1     Source = iota + 1 // this process's memory
	FromL2                       // Redis
	FromLoader                   // a load or a Set in this process, which the read waited for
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
// load that it starts goes on for the others.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (value V, err error) {
	if c.single == nil {
		return value, c.errNoLoader()
	}
	// This is lookUp and value with their commonest case in line: calls are much of a hit.
	at := moment{c.trust.Proof(), c.trust.Now()}
	e := c.table.Get(key)
	if e != nil && c.shares && !e.Value.notFound && e.Value.tags == nil && e.Value.quiet(c.trust, at) {
		value = *e.Value.stored.Shared()
		c.counters.l1Hits.add(1)
		return value, nil
	}
	v := c.judgeHit(e, at)
	if v == fresh {
		return c.value(e)
	}
	return c.readValue(ctx, key, e, v, c.single)
}

// GetItem is Get, and also says where the value came from.
func (c *Cache[K, V]) GetItem(ctx context.Context, key K) (Item[V], error) {
	if c.single == nil {
		return Item[V]{}, c.errNoLoader()
	}
	e, v := c.lookUp(key)
	if v == fresh {
		return c.item(e, FromL1)
	}
	t := c.fetchOne(ctx, newTicket(key, e, v), c.single)
	if t.err != nil {
		return Item[V]{}, t.err
	}
	return c.item(t.entry, t.source)
}

// GetOrLoad is Get with a loader for this call. load may use what belongs to the
// request, such as its transaction: it is started only while this call waits, and
// its context ends when the call returns. So a refresh that falls to this call is
// done before it returns, and SoftTimeout does not cut its own load short.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	if load == nil {
		var zero V
		return zero, c.errorf("GetOrLoad needs a load function")
	}
	e, v := c.lookUp(key)
	if v == fresh {
		return c.value(e)
	}
	one := func(ctx context.Context, _ K) (V, error) { return load(ctx) }
	return c.readValue(ctx, key, e, v, &loader[K, V]{one: one, bound: true})
}

// Peek returns key's value from L1 or L2, and whether there was one. It never
// loads, and never waits for a load.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (value V, found bool, err error) {
	if e, v := c.lookUp(key); v.serves() {
		value, err = c.value(e)
	} else {
		value, err = c.readValue(ctx, key, e, v, nil)
	}
	if err != nil && errors.Is(err, c.notFound) {
		return value, false, nil
	}
	return value, err == nil, err
}

// GetMany is Get for a batch, with one exchange per Redis node and one call to
// LoadMany per MaxBatch keys. Keys that the source lacks are left out. After an
// error, the map holds the keys that succeeded.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	values := make(map[K]V, len(keys))
	err := c.readMany(ctx, keys, func(key K, e *entry[K, V], _ Source) error {
		value, err := c.value(e)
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
	err := c.readMany(ctx, keys, func(key K, e *entry[K, V], from Source) error {
		item, err := c.item(e, from)
		if err == nil {
			items[key] = item
		}
		return err
	})
	return items, err
}

func (c *Cache[K, V]) errNoLoader() error {
	return c.errorf("Config has no Load or LoadMany, so read it with GetOrLoad or Peek")
}

// lookUp is the whole of an L1 hit, but for the copy.
func (c *Cache[K, V]) lookUp(key K) (*entry[K, V], verdict) {
	at := c.moment()
	e := c.table.Get(key)
	return e, c.judgeHit(e, at)
}

func (c *Cache[K, V]) judgeHit(e *entry[K, V], at moment) verdict {
	v := c.judge(e, at, 0)
	if v.serves() {
		c.counters.l1Hits.add(1)
	}
	return v
}

func (c *Cache[K, V]) readValue(ctx context.Context, key K, e *entry[K, V], v verdict, ld *loader[K, V]) (value V, err error) {
	t := c.fetchOne(ctx, newTicket(key, e, v), ld)
	if t.err != nil {
		return value, t.err
	}
	return c.value(t.entry)
}

func (c *Cache[K, V]) fetchOne(ctx context.Context, t ticket[K, V], ld *loader[K, V]) ticket[K, V] {
	tickets := [...]ticket[K, V]{t}
	c.fetch(ctx, tickets[:], ld)
	return tickets[0]
}

// readMany passes each value to found, and returns the first error.
func (c *Cache[K, V]) readMany(ctx context.Context, keys []K, found func(K, *entry[K, V], Source) error) (err error) {
	if c.batch == nil {
		return c.errNoLoader()
	}
	if c.client.closed() {
		return ErrClosed
	}
	var tickets []ticket[K, V]
	var hits uint64
	at := c.moment()
	for i, key := range keys {
		e := c.table.Get(key)
		v := c.judge(e, at, 0)
		if v.serves() {
			hits++
		}
		if v != fresh {
			if tickets == nil {
				tickets = make([]ticket[K, V], 0, min(len(keys)-i, 128))
			}
			tickets = append(tickets, newTicket(key, e, v))
		} else if !e.Value.notFound {
			err = cmp.Or(err, found(key, e, FromL1))
		}
	}
	c.counters.l1Hits.add(hits)
	if len(tickets) == 0 {
		return err
	}
	c.fetch(ctx, tickets, c.batch)
	for i := range tickets {
		if t := &tickets[i]; t.err != nil {
			err = cmp.Or(err, t.err)
		} else if !t.entry.Value.notFound {
			err = cmp.Or(err, found(t.key, t.entry, t.source))
		}
	}
	return err
}

// value returns the caller's own copy of what e holds.
func (c *Cache[K, V]) value(e *entry[K, V]) (V, error) {
	if e.Value.notFound {
		var zero V
		return zero, c.notFound
	}
	return c.values.Copy(&e.Value.stored)
}

func (c *Cache[K, V]) item(e *entry[K, V], from Source) (Item[V], error) {
	value, err := c.value(e)
	if err != nil {
		return Item[V]{}, err
	}
	age := c.trust.Now() - (e.Value.expires - e.Value.life)
	if from == fromStandIn {
		return Item[V]{Value: value, Source: FromL1, Age: age, StandIn: true}, nil
	}
	return Item[V]{Value: value, Source: from, Age: age}, nil
}

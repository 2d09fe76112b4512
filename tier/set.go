package tier

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/l2"
)

// Set stores a value in both tiers, and invalidates the key in other processes.
// Like Publish, it fences loads and may return ErrQueued. A Set that cannot store
// its value still invalidates the old one.
//
// Of two racing Sets the last to reach Redis wins, and it may not be the one that
// wrote the source last. Writers that can race should Publish instead.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	return c.SetMany(ctx, map[K]V{key: value})
}

// SetMany is Set for a batch, in three exchanges per MaxBatch keys. Each entry has
// its own jitter. An error for one key does not stop the others.
func (c *Cache[K, V]) SetMany(ctx context.Context, values map[K]V) error {
	return c.client.write(ctx, func(ctx context.Context) error {
		var invalid, undelivered error
		size := min(len(values), c.cfg.MaxBatch)
		flights, results := make([]*flight[K, V], 0, size), make([]loaded[K, V], 0, size)
		flush := func() {
			undelivered = cmp.Or(undelivered, c.set(ctx, flights, results))
			flights, results = flights[:0], results[:0]
		}
		for key, value := range values {
			a, err := c.address(key)
			if err == nil {
				l := c.pack(key, value, true, time.Duration(c.lastDelta.Load()))
				flights, results = append(flights, c.newFlight(&a, false, c.trust.Now())), append(results, l)
				if l.err != nil {
					err = c.errorf("key %q: %w", a.name, l.err)
				} else if l.oversized {
					err = c.errorf("key %q: the value is over MaxValueBytes (%d)", a.name, c.cfg.MaxValueBytes)
				}
			}
			if invalid = cmp.Or(invalid, err); len(flights) == size {
				flush()
			}
		}
		if len(flights) > 0 {
			flush()
		}
		return errors.Join(invalid, queued(undelivered))
	})
}

func (l *loaded[K, V]) storable() bool { return l.err == nil && !l.unstored }

// set treats each value as a load that takes no time. It seizes the lease, which
// fences other loads, and then fills under it. Were it one plain SET, a copy that
// the network delayed could land after a later invalidation, and stay.
func (c *Cache[K, V]) set(ctx context.Context, flights []*flight[K, V], results []loaded[K, V]) error {
	c.mu.Lock()
	for i, f := range flights {
		c.fenceLocked(f.name)
		if c.client.closed() {
			continue // L1 stays empty
		}
		c.flights[f.name] = f
		if c.client.redis == nil {
			c.landSetLocked(f, &results[i], results[i].storable(), c.trust.Now())
		}
	}
	c.mu.Unlock()
	if c.client.redis == nil {
		return nil
	}

	seize := c.client.redis.Batch(len(flights))
	for i, f := range flights {
		if results[i].storable() {
			seize.Seize(&f.remote)
		}
	}
	_ = seize.Send().WaitContext(ctx) // what is not done becomes a delete, below

	sent, fill := c.trust.Now(), c.client.redis.Batch(len(flights))
	for i, f := range flights {
		if f.remote.Lease == l2.Won && f.remote.Err == nil {
			c.fill(fill, f, &results[i])
		}
	}
	_ = fill.Send().WaitContext(ctx)

	replaced, failed := bus.Message{Cache: c.cfg.Name}, bus.Message{Cache: c.cfg.Name}
	c.mu.Lock()
	for i, f := range flights {
		// A lease that was lost went to a later writer, whose value must stay.
		if r := &f.remote; r.Err == nil && (r.Lease == l2.Ended || r.Lease == l2.Lost) {
			replaced.Keys = append(replaced.Keys, f.name)
		} else {
			failed.Keys = append(failed.Keys, f.name)
		}
		f.silent = errors.Is(f.remote.Err, l2.ErrTimeout)
		c.landSetLocked(f, &results[i], f.remote.Err == nil && f.remote.Lease == l2.Ended, sent)
	}
	c.mu.Unlock()
	_, err := c.client.bus.Announce(ctx, replaced, func() {})
	return cmp.Or(err, c.client.bus.Publish(ctx, failed))
}

func (c *Cache[K, V]) landSetLocked(f *flight[K, V], l *loaded[K, V], stored bool, asOf time.Duration) {
	o := outcome[K, V]{retry: true, unstored: true}
	if stored {
		o = outcome[K, V]{entry: l.entry, source: FromLoader, asOf: asOf}
	}
	if current := c.landLocked(f, o); !current {
		// The flight that took its place may have read the old value.
		c.fenceLocked(f.name)
		c.table.Drop(f.name)
	}
}

package tier

import (
	"context"
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/invalidation"
)

// Publish invalidates keys in every process, with all that was built from them. Call it
// after the write to the source has committed, or anywhere within Client.InTx. Once it
// returns nil, no load that began before the call stays in either tier. If Redis cannot be
// told now, or ctx ends, it returns ErrQueued.
func (c *Cache[K, V]) Publish(ctx context.Context, keys ...K) error {
	m := bus.Message{Cache: c.flights.Cache, Keys: make([]string, len(keys))}
	for i, key := range keys {
		m.Keys[i] = c.flights.Keys.Spell(key)
	}
	return c.client.publish(ctx, m)
}

// Clear is Publish for every key of this cache. It scans each Redis primary, so
// its cost grows with the number of keys that those hold.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.client.publish(ctx, bus.Message{Cache: c.flights.Cache, All: true})
}

// PublishTags is Publish for every entry with one of the tags, in every cache of
// the prefix, also those that this Client lacks. Its cost does not depend on how
// many entries there are.
func (c *Client) PublishTags(ctx context.Context, tags ...string) error {
	return c.publish(ctx, bus.Message{Tags: tags})
}

// Publish invalidates what a message names, also in caches that this Client lacks. Its
// Prefix is the Client's, or empty. It is otherwise like Cache.Publish.
func (c *Client) Publish(ctx context.Context, m invalidation.Message) error {
	if m.Prefix != "" && m.Prefix != c.cfg.Prefix {
		return fmt.Errorf("tier: Message.Prefix is %.128q, but this Client's is %q", m.Prefix, c.cfg.Prefix)
	}
	if m.Cache != "" || m.All || len(m.Keys) > 0 {
		if err := keyspace.CheckName(m.Cache); err != nil {
			return fmt.Errorf("tier: Message.Cache %w", err)
		}
	}
	return c.publish(ctx, bus.Message(m))
}

// Set stores a value in both tiers, and invalidates the key in other processes.
// Like Publish, it fences loads and may return ErrQueued. A Set that cannot store
// its value still invalidates the old one.
//
// Of two racing Sets the last to reach Redis wins, and it may not be the one that wrote
// the source last. So if the key has changed within a minute and the cache has a loader,
// the value is kept for twice SourceLag at most, and the loader then has the last word.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	return c.SetMany(ctx, map[K]V{key: value})
}

// SetMany is Set for a batch, in the same round trips for each MaxBatch keys. Each entry
// has its own jitter. An error for one key does not stop the others.
func (c *Cache[K, V]) SetMany(ctx context.Context, values map[K]V) error {
	if transactionOf(ctx) != nil || !c.flights.Enabled() {
		keys := make([]K, 0, len(values))
		for key := range values {
			keys = append(keys, key)
		}
		return c.Publish(ctx, keys...)
	}
	return c.client.write(ctx, c.flights.Cache, func(ctx context.Context) error {
		c.flights.Counters.Sets.Add(uint64(len(values)))
		invalid, undelivered := c.flights.Set(ctx, values)
		return errors.Join(invalid, c.client.queued(undelivered))
	})
}

func (c *Client) publish(ctx context.Context, m bus.Message) error {
	if c.closed() {
		return ErrClosed
	}
	m, tooLong := m.WithinLimits()
	if tooLong != nil {
		tooLong = fmt.Errorf("tier: %w", tooLong)
	}
	if tx := transactionOf(ctx); tx != nil {
		held := tx.hold(c, m)
		if held {
			return tooLong
		}
	}
	return errors.Join(tooLong, c.deliver(ctx, m))
}

func (c *Client) deliver(ctx context.Context, m bus.Message) error {
	return c.write(ctx, m.Cache, func(ctx context.Context) error {
		c.publishedTags.Add(uint64(len(m.Tags)))
		if counters := c.flights.CountersOf(m.Cache); counters != nil && m.All {
			counters.Published.Add(1)
		} else if counters != nil {
			counters.Published.Add(uint64(len(m.Keys)))
		}
		return c.queued(c.flights.Publish(ctx, m))
	})
}

// write runs a change to the caches. Close cuts it short and waits for it, so that
// whatever it queues is still delivered or reported.
func (c *Client) write(ctx context.Context, cache string, change func(context.Context) error) (err error) {
	c.mu.RLock()
	if c.closed() {
		c.mu.RUnlock()
		return ErrClosed
	}
	c.writes.Add(1)
	c.mu.RUnlock()
	defer c.writes.Done()

	if c.cfg.Trace != nil {
		var end func(error)
		ctx, end = c.cfg.Trace(ctx, cache, StageWrite)
		defer func() { end(err) }()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	return change(ctx)
}

func (c *Client) queued(cause error) error {
	if cause == nil {
		return nil
	}
	c.writesQueued.Add(1)
	return fmt.Errorf("%w: %w", ErrQueued, cause)
}

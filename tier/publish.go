package tier

import (
	"context"
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// Publish invalidates keys in every process. Call it after the write to the source
// has committed. Once it returns nil, no load that began before the call stays in
// either tier. If Redis cannot be told now, or ctx ends, it returns ErrQueued.
func (c *Cache[K, V]) Publish(ctx context.Context, keys ...K) error {
	m := invalidation.Message{Cache: c.cfg.Name, Keys: make([]string, len(keys))}
	for i, key := range keys {
		m.Keys[i] = c.cfg.Key(key)
	}
	return c.client.publish(ctx, m)
}

// Clear is Publish for every key of this cache. It scans each Redis primary, so
// its cost grows with the number of keys that those hold.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.client.publish(ctx, invalidation.Message{Cache: c.cfg.Name, All: true})
}

// PublishTags is Publish for every entry with one of the tags, in every cache of
// the prefix, also those that this Client lacks. Its cost does not depend on how
// many entries there are.
func (c *Client) PublishTags(ctx context.Context, tags ...string) error {
	return c.publish(ctx, invalidation.Message{Tags: tags})
}

// Publish invalidates what a message names, also in caches that this Client lacks. Its
// Prefix is the Client's, or empty. It is otherwise like Cache.Publish.
func (c *Client) Publish(ctx context.Context, m invalidation.Message) error {
	if m.Prefix != "" && m.Prefix != c.cfg.Prefix {
		return fmt.Errorf("tier: Message.Prefix is %.128q, but this Client's is %q", m.Prefix, c.cfg.Prefix)
	}
	if m.Cache != "" || m.All || len(m.Keys) > 0 {
		if err := l2.CheckName(m.Cache); err != nil {
			return fmt.Errorf("tier: Message.Cache %w", err)
		}
	}
	return c.publish(ctx, m)
}

func (c *Client) publish(ctx context.Context, m invalidation.Message) error {
	if c.closed() {
		return ErrClosed
	}
	valid, tooLong := bus.Message(m).WithinLimits()
	m = invalidation.Message(valid)
	if tooLong != nil {
		tooLong = fmt.Errorf("tier: %w", tooLong)
	}
	if tx := transactionOf(ctx); tx != nil {
		if held := tx.hold(c, m); held {
			return tooLong
		}
	}
	return errors.Join(tooLong, c.deliver(ctx, m))
}

func (c *Client) deliver(ctx context.Context, m invalidation.Message) error {
	return c.write(ctx, func(ctx context.Context) error {
		if c.bus == nil {
			localTier{c}.Invalidate(bus.Message(m))
			return nil
		}
		return queued(c.bus.Publish(ctx, bus.Message(m)))
	})
}

// write runs a change to the caches. Close cuts it short and waits for it, so that
// whatever it queues is still delivered or reported.
func (c *Client) write(ctx context.Context, change func(context.Context) error) error {
	if !c.enter() {
		return ErrClosed
	}
	defer c.work.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	return change(ctx)
}

func queued(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrQueued, cause)
}

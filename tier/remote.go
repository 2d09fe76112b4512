package tier

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/xfetch"
)

// lead takes new flights through L2 on the caller's goroutine, which makes an L2
// hit cheap. What is left, or all if the caller leaves, goes on without it.
func (c *Cache[K, V]) lead(ctx context.Context, flights []*flight[K, V], ld *loader[K, V]) {
	if c.client.redis == nil {
		c.loadMisses(ctx, flights, ld)
		return
	}
	asOf := c.trust.Now()
	_, endStage := c.trace(ctx, StageL2)
	read := c.sendReads(flights)
	if err := read.WaitContext(ctx); err != nil {
		endStage(err)
		c.inBackground(flights, func() {
			read.Wait()
			c.loadMisses(ctx, c.landHits(flights, asOf), ld)
		})
		return
	}
	endStage(flights[0].remote.Err)
	c.loadMisses(ctx, c.landHits(flights, asOf), ld)
}

func (c *Cache[K, V]) loadMisses(ctx context.Context, flights []*flight[K, V], ld *loader[K, V]) {
	if ld == nil {
		c.fail(flights, c.notFound)
	} else if len(flights) > 0 {
		c.inBackground(flights, func() { c.runJob(ctx, flights, ld) })
	}
}

// inBackground runs work on flights, or fails them after Close.
func (c *Cache[K, V]) inBackground(flights []*flight[K, V], work func()) {
	if !c.client.enter() {
		c.fail(flights, ErrClosed)
		return
	}
	c.mu.Lock()
	for _, f := range flights {
		f.shareLocked()
	}
	c.mu.Unlock()
	go func() {
		defer c.client.work.Done()
		work()
	}()
}

// send starts one exchange with Redis, of the steps that add gives it.
func (c *Cache[K, V]) send(flights []*flight[K, V], add func(*l2.Batch, *flight[K, V])) *l2.Batch {
	batch := c.client.redis.Batch(len(flights))
	for _, f := range flights {
		add(batch, f)
	}
	return batch.Send()
}

func (c *Cache[K, V]) sendReads(flights []*flight[K, V]) *l2.Batch {
	return c.send(flights, func(b *l2.Batch, f *flight[K, V]) {
		if c.usesL2(f) {
			b.Read(&f.remote, int(c.usualBytes.Load()))
		}
	})
}

// usesL2 reports whether f's next step goes to Redis. After one failure none does,
// so that a read pays for at most one.
func (c *Cache[K, V]) usesL2(f *flight[K, V]) bool {
	if c.client.redis == nil || f.silent || f.remote.Err != nil {
		return false
	}
	if c.client.bus.Undeleted(c.cfg.Name, f.name, f.tags) {
		f.remote.Err = ErrQueued
		return false
	}
	return true
}

// landHits lands the flights that a read of L2 has settled, and returns the rest.
func (c *Cache[K, V]) landHits(flights []*flight[K, V], asOf time.Duration) (missed []*flight[K, V]) {
	now := c.readClocks()
	for _, f := range flights {
		if err := f.remote.Err; err != nil && !errors.Is(err, ErrQueued) {
			f.silent = true
			c.counters.l2Errors.Add(1)
		}
		switch {
		case f.silent && f.hasFallback:
			c.land(f, outcome[K, V]{retry: true}) // its callers now meet the outage rule
		case f.remote.Err != nil || !c.landStored(f, asOf, now):
			missed = append(missed, f)
		}
	}
	return missed
}

// landStored lands f with the bytes that it has read, if they will do.
func (c *Cache[K, V]) landStored(f *flight[K, V], asOf time.Duration, now clockReading) bool {
	c.noteSize(f.remote.Raw)
	env, err := xfetch.Decode(f.remote.Raw)
	switch {
	case errors.Is(err, xfetch.ErrNoValue):
		return false
	case err != nil:
		c.counters.undecodable.Add(1)
		return false
	case env.Fingerprint != c.values.Fingerprint():
		c.counters.mismatched.Add(1)
		return false
	case !f.remote.TagsExist || env.Tags != f.remote.TagDigest:
		return false
	case f.reloads && env.Expiry.UnixMicro() == f.refreshes.Value.written:
		return false
	}
	ttl := c.cfg.TTL
	if env.NotFound {
		ttl = c.cfg.NotFoundTTL
	}
	remaining, life := env.Remaining(now.wall, ttl)
	if remaining <= 0 && (env.NotFound || remaining <= -c.cfg.StaleIfError || f.refreshes != nil) {
		return false
	}

	var e *entry[K, V]
	if env.Compressed {
		env.Payload, err = value.Decompress(env.Payload, c.cfg.MaxValueBytes)
	}
	if err == nil && len(env.Payload) <= c.cfg.MaxValueBytes {
		e, err = c.unpack(f.key, &env, now.monotonic+remaining, life)
	}
	switch {
	case err != nil || e == nil:
		c.counters.undecodable.Add(1)
		return false
	case remaining <= 0:
		c.keep(f, e, asOf)
		return false
	}
	if f.refreshes == nil {
		c.counters.l2Hits.Add(1)
	}
	c.land(f, outcome[K, V]{entry: e, source: FromL2, asOf: asOf})
	return true
}

// noteSize moves usualBytes toward the size of a stored value. A lost update does no harm.
func (c *Cache[K, V]) noteSize(stored string) {
	const step = 1 << 10 // so that small values never write
	usual := c.usualBytes.Load()
	if change := (int64(len(stored)) - usual) / 4 / step * step; change != 0 && len(stored) > xfetch.HeaderSize {
		c.usualBytes.Store(usual + change)
	}
}

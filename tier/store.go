package tier

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/xfetch"
)

// errShed ends a refresh for which there is no room.
var errShed = errors.New("refresh shed")

// loaded is a value made ready for both tiers, or the error in its place.
type loaded[K comparable, V any] struct {
	entry     *entry[K, V]
	envelope  xfetch.Envelope // lacks only the digest of the tags
	unstored  bool
	oversized bool // one reason to be unstored
	err       error
}

func failures[K comparable, V any](n int, err error) []loaded[K, V] {
	return slices.Repeat([]loaded[K, V]{{err: err}}, n)
}

// pack calls the application's TTLFor and codec.
func (c *Cache[K, V]) pack(key K, v V, found bool, delta time.Duration) (l loaded[K, V]) {
	env := &l.envelope
	ttl := c.cfg.NotFoundTTL
	if found {
		if ttl = c.cfg.TTL; c.cfg.TTLFor != nil {
			ttl = min(ttl, c.cfg.TTLFor(key, v))
		}
		if env.Payload, l.err = c.values.Encode(v); l.err != nil {
			return l
		}
	}
	if l.oversized = len(env.Payload) > c.cfg.MaxValueBytes; l.oversized {
		c.counters.oversized.Add(1)
	}
	l.unstored = ttl <= 0 || l.oversized
	env.NotFound, env.Fingerprint = !found, c.values.Fingerprint()
	env.Life, env.Delta = c.policy.Life(max(ttl, 0), rand.Float64()), max(delta, time.Microsecond)
	now := c.readClocks()
	env.Expiry = now.wall.Add(env.Life)
	l.entry, l.err = c.unpack(key, env, now.monotonic+env.Life, env.Life)
	if c.client.redis != nil && !l.unstored {
		env.Payload, env.Compressed = value.Compress(env.Payload)
	}
	return l
}

// fill adds the step that stores l under f's lease.
func (c *Cache[K, V]) fill(b *l2.Batch, f *flight[K, V], l *loaded[K, V]) {
	life := l.envelope.Life
	if !l.envelope.NotFound {
		life += c.cfg.StaleIfError
	}
	l.envelope.Tags = f.remote.TagDigest
	stored := l.envelope.Encode()
	c.noteSize(stored)
	b.Fill(&f.remote, stored, life)
}

// finish is the one way out for flights that may hold leases: it fills or releases
// each, and lands them. began is when their load did.
func (j *job[K, V]) finish(group []*flight[K, V], results []loaded[K, V], began time.Duration) {
	sent := j.trust.Now()
	if j.client.redis != nil {
		batch := j.client.redis.Batch(len(group))
		for i, f := range group {
			switch l := &results[i]; {
			case f.remote.Lease != l2.Won || !j.usesL2(f):
			case l.err != nil || l.unstored:
				batch.Release(&f.remote, l.err != nil) // an answer outdates the old value
			default:
				j.fill(batch, f, l)
			}
		}
		batch.Send().Wait()
	}

	var failure outcome[K, V]
	for i, f := range group {
		l := &results[i]
		o := outcome[K, V]{entry: l.entry, source: FromLoader, unstored: l.unstored}
		if l.err != nil {
			if i == 0 || !errors.Is(l.err, results[i-1].err) {
				failure = j.explain(l.err)
			}
			o = failure
		}
		o.asOf, o.fenced = began, f.remote.Lease == l2.Lost
		if l.err == nil && !l.unstored && f.remote.Lease == l2.Ended && f.remote.Err == nil {
			o.asOf = sent // the fill shows that no invalidation had come by then
		}
		j.land(f, o)
	}
	if j.client.redis != nil {
		j.tidyUp(group)
	}
}

// explain turns the error that ended a load into what its callers get.
func (j *job[K, V]) explain(err error) outcome[K, V] {
	switch {
	case j.client.closed():
		return outcome[K, V]{err: ErrClosed}
	case errors.Is(err, errShed), j.loader.bound && callerGone(j.caller) != nil:
		return outcome[K, V]{retry: true} // a caller that has joined takes over
	}
	j.counters.loadErrors.Add(1)
	if j.ctx.Err() != nil {
		return outcome[K, V]{err: j.errorf("no value within LoadTimeout (%v): %w", j.cfg.LoadTimeout, context.DeadlineExceeded)}
	}
	return outcome[K, V]{err: j.errorf("%w", err)}
}

// tidyUp does what no caller need wait for: it releases the leases that a failure
// left behind, and wakes the processes that wait.
func (c *Cache[K, V]) tidyUp(group []*flight[K, V]) {
	if held := holdingLeases(group); len(held) > 0 {
		c.send(held, func(b *l2.Batch, f *flight[K, V]) { b.Release(&f.remote, true) }).Wait()
	}
	released := bus.Message{Cache: c.cfg.Name}
	for _, f := range group {
		if f.remote.Awaited {
			released.Keys = append(released.Keys, f.name)
		}
	}
	c.client.bus.Released(released)
}

package tier

import (
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/xfetch"
)

// never is a time that does not come.
const never = time.Duration(math.MaxInt64)

type entry[K comparable, V any] = l1.Entry[K, item[V]]

// An item is a value, or the absence of one, with its times. Those are on the
// Client's monotonic clock. Only the atomic fields change once it is shared.
type item[V any] struct {
	// asOf is when the item was last known to be right: when its read of L2, its
	// load or its accepted fill began.
	asOf time.Duration
	// quietUntil is when the item may first need more than serving. It is not after
	// expires or recheckBy.
	quietUntil time.Duration
	tags       *tagMark
	notFound   bool
	failures   atomic.Int32 // refreshes that have failed
	stored     value.Stored[V]

	expires, life, delta time.Duration
	written              int64        // tells this write from others of the key, in any process
	nextRefresh          atomic.Int64 // none starts before this; never while one runs
}

// A moment is what a read knows when it starts. Take it before looking in L1.
type moment struct{ proof, now time.Duration }

func (c *Cache[K, V]) moment() moment { return moment{c.trust.Proof(), c.trust.Now()} }

// A clockReading relates the wall clock, by which envelopes expire, to the
// monotonic one, by which entries do.
type clockReading struct {
	monotonic time.Duration
	wall      time.Time
}

func (c *Cache[K, V]) readClocks() clockReading {
	return clockReading{c.trust.Now(), c.client.wallClock()}
}

// A verdict is what an entry means to a read.
type verdict uint8

const (
	absent   verdict = iota // none, or expired, or invalid
	doubtful                // it may be served only if L2 does not answer
	due                     // serve it, and reload it
	recheck                 // serve it, and read it again from L2
	fresh                   // serve it
)

func (v verdict) serves() bool { return v > doubtful }

// judge is the one place that decides what an entry means. It takes the entry to
// live for grace longer than it does.
func (c *Cache[K, V]) judge(e *entry[K, V], at moment, grace time.Duration) verdict {
	if e == nil || !e.Value.tags.Valid() {
		return absent
	}
	it := &e.Value
	if it.quiet(c.trust, at) {
		return fresh
	}
	switch level := c.trust.Level(max(it.asOf, at.proof), at.now); {
	case level == bus.Distrusted || at.now-grace >= it.expires:
		return absent
	case level == bus.InOutage || at.now >= c.recheckBy(it):
		return doubtful
	case at.now < time.Duration(it.nextRefresh.Load()):
		return fresh
	case c.policy.Due(it.expires-at.now, it.life, it.delta, rand.Float64()):
		return due
	case at.now >= c.recheckFrom(it):
		return recheck
	default:
		return fresh
	}
}

// quiet reports whether the item needs nothing but serving, if its tags are valid.
func (it *item[V]) quiet(trust *bus.Trust, at moment) bool {
	return at.now < it.quietUntil && trust.Level(max(it.asOf, at.proof), at.now) == bus.Trusted
}

func (c *Cache[K, V]) recheckBy(it *item[V]) time.Duration {
	if c.cfg.L1TTL == 0 {
		return never
	}
	return it.asOf + c.cfg.L1TTL
}

// recheckFrom leaves a key that is in use time to be read again in the background.
func (c *Cache[K, V]) recheckFrom(it *item[V]) time.Duration { return c.recheckBy(it) - c.cfg.L1TTL/4 }

// unpack makes an entry of an envelope. Loaded values come this way too, which
// is why a value is the same on every path.
func (c *Cache[K, V]) unpack(key K, env *xfetch.Envelope, expires, life time.Duration) (*entry[K, V], error) {
	e := l1.NewEntry[K, item[V]](key)
	it := &e.Value
	it.notFound, it.written = env.NotFound, env.Expiry.UnixMicro()
	it.expires, it.life, it.delta = expires, life, env.Delta
	if env.NotFound {
		return e, nil
	}
	heapBytes, err := c.values.Decode(env.Payload, &it.stored)
	e.Weigh(heapBytes)
	return e, err
}

// seal completes a new entry, once it is known as of when it is right.
func (c *Cache[K, V]) seal(e *entry[K, V], asOf time.Duration, tags *tagMark) {
	e.Weigh(tags.Bytes())
	it := &e.Value
	it.asOf, it.tags = asOf, tags
	it.quietUntil = min(it.expires-c.policy.Lead(it.life, it.delta), c.recheckFrom(it))
}

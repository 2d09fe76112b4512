// Package entry is what a cache holds for a key: how a value becomes an entry and an
// envelope, and what an entry means to a read. It does no I/O.
package entry

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/key"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/xfetch"
)

// Never is a time that does not come.
const Never = time.Duration(math.MaxInt64)

// Entry is an Item under its key, as L1 holds it.
type Entry[K comparable, V any] = l1.Entry[K, Item[V]]

// Item is a value, or the absence of one, with its times. Those are on the Client's
// monotonic clock. Once it is in L1, only quietUntil changes. What a hit reads comes first.
type Item[V any] struct {
	// quietUntil is when the item may first need more than serving. It is not after
	// Expires or recheckBy.
	quietUntil atomic.Int64
	// AsOf is when the item was last known to be right: when its read of L2, its load or
	// its accepted fill began.
	AsOf        time.Duration
	NotFound    bool
	Provisional bool    // its source may have lagged, so it is reloaded soon
	written     uint16  // tells this write from others of the key, in any process
	delta       float32 // the load's nanoseconds, as exact as XFetch needs them
	Stored      value.Stored[V]

	Expires, life time.Duration
	Stamp         uint64
	uses          *xfetch.Uses // nil unless it has parts, or tags that its key does not tell
}

// Uses returns what the item depends on, beyond its key and its key's tags.
func (it *Item[V]) Uses() xfetch.Uses {
	if it.uses == nil {
		return ""
	}
	return *it.uses
}

// Age returns how long ago the item was loaded or set, by whichever process.
func (it *Item[V]) Age(now time.Duration) time.Duration { return now - (it.Expires - it.life) }

// Loaded returns about when the item's load began.
func (it *Item[V]) Loaded() time.Duration { return it.Expires - it.life - time.Duration(it.delta) }

// SameWrite reports whether the item was read from, or stored as, this envelope. It is
// wrong for one other write in 65,536, which costs a load.
func (it *Item[V]) SameWrite(env *xfetch.Envelope) bool { return it.written == writeOf(env) }

func writeOf(env *xfetch.Envelope) uint16 { return uint16(env.Expiry.UnixMicro()) }

// Rules is what a cache's configuration says about its entries. A zero duration is off.
type Rules[K comparable, V any] struct {
	Cache     string
	KeyPrefix string // in Redis; empty without it
	Keys      *key.Type[K]
	Values    *value.Type[V]
	Trust     *bus.Trust
	WallClock func() time.Time // by which envelopes expire

	Policy                  xfetch.Policy
	TTL, NotFoundTTL, L1TTL time.Duration
	StaleIfError, SourceLag time.Duration
	MaxValueBytes           int

	// These may be nil. They are the application's, so no lock is held while they run.
	Tags    func(K) []string
	TagsFor func(K, V) []string
	TTLFor  func(K, V) time.Duration
}

package entry

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/xfetch"
)

// Packed is a value, or the absence of one, made ready for both tiers.
type Packed[K comparable, V any] struct {
	Entry *Entry[K, V]
	// Envelope lacks what only Redis can tell: the position, and the stamps of the tags.
	Envelope xfetch.Envelope
	Tags     []string // from TagsFor
	Storable bool
}

// Pack calls the application's functions and its codec. v is nil for a key that the source
// lacks. delta is how long the load took.
func (r *Rules[K, V]) Pack(a *Address[K], v *V, delta time.Duration) (p Packed[K, V], err error) {
	env, ttl := &p.Envelope, r.NotFoundTTL
	if v != nil {
		ttl = r.TTL
		if r.TTLFor != nil {
			ttl = min(ttl, r.TTLFor(a.Key, *v))
		}
		if r.TagsFor != nil {
			p.Tags, err = OwnTags(r.TagsFor(a.Key, *v))
		}
		if err == nil {
			env.Payload, err = r.Values.Encode(*v)
		}
		if err != nil {
			return p, err
		}
	}
	p.Storable = ttl > 0
	env.NotFound, env.Fingerprint = v == nil, r.Values.Fingerprint()
	env.Life, env.Delta = r.Policy.Life(max(ttl, 0), rand.Float64()), max(delta, time.Microsecond)
	env.Stamp = xxhash.Sum64String(env.Payload)
	if v != nil {
		env.Stamp += env.Fingerprint
	}
	now := r.Trust.Now()
	env.Expiry = r.WallClock().Add(env.Life)
	p.Entry, err = r.Unpack(a.Key, env, now+env.Life, env.Life)
	if r.KeyPrefix != "" && p.Storable {
		env.Payload, env.Compressed = value.Compress(env.Payload)
	}
	return p, err
}

// Unpack makes an entry of an envelope that is not compressed. Loaded values come this way
// too, which is why a value is the same on every path.
func (r *Rules[K, V]) Unpack(key K, env *xfetch.Envelope, expires, life time.Duration) (*Entry[K, V], error) {
	e := l1.NewEntry[K, Item[V]](key)
	it := &e.Value
	it.NotFound, it.Provisional, it.written, it.Stamp = env.NotFound, env.Provisional, writeOf(env), env.Stamp
	it.Expires, it.life, it.delta = expires, life, float32(env.Delta)
	if env.NotFound {
		return e, nil
	}
	heapBytes, err := r.Values.Decode(env.Payload, &it.Stored)
	e.Weigh(heapBytes)
	return e, err
}

// Remember has a new entry keep its uses, for the views that will be built from it.
func Remember[K comparable, V any](e *Entry[K, V], uses xfetch.Uses) {
	e.Value.uses = new(xfetch.Uses(strings.Clone(string(uses))))
	e.Weigh(value.Allocated(len(uses)) + int64(unsafe.Sizeof(uses)))
}

// Depend notes the key's tags, and what else the value was built from. They enter the stamp:
//
//  1. A page is built from a user's permissions, which come from role A.
//  2. The user moves to role B, which grants the same. The permissions are loaded again.
//  3. Role B changes. The page lists only role A, so the permissions' stamp must have changed in step 2.
func (p *Packed[K, V]) Depend(keyTags []string, uses []xfetch.Use) {
	for _, tag := range keyTags {
		p.Envelope.Stamp += xxhash.Sum64String(tag)
	}
	for _, u := range uses {
		p.Envelope.Stamp += xxhash.Sum64String(u.Name) * (u.Stamp<<1 | 1) // a sum, since order means nothing
	}
	p.Entry.Value.Stamp = p.Envelope.Stamp
	if len(uses) > 0 {
		Remember(p.Entry, xfetch.EncodeUses(uses))
	}
}

// Limit makes the value expire no later than the given time. provisional says why.
func (p *Packed[K, V]) Limit(expires time.Duration, provisional bool) {
	it, env := &p.Entry.Value, &p.Envelope
	cut := it.Expires - expires
	if cut <= 0 {
		return
	}
	env.Expiry, env.Life, env.Provisional = env.Expiry.Add(-cut), env.Life-cut, provisional
	it.Expires, it.life, it.Provisional, it.written = expires, env.Life, provisional, writeOf(env)
	p.Storable = p.Storable && env.Life > 0
}

// Encode returns the bytes for Redis. tagStamps are those of keyTags, and each list has
// further uses.
func (p *Packed[K, V]) Encode(keyTags []string, tagStamps []uint64, lists ...[]xfetch.Use) string {
	env, uses := p.Envelope, slices.Concat(lists...)
	for i, tag := range keyTags {
		env.Tags += tagStamps[i]
		uses = append(uses, xfetch.Use{Kind: xfetch.KeyTag, Name: tag, Stamp: tagStamps[i]})
	}
	env.Uses = xfetch.EncodeUses(uses)
	return env.Encode()
}

// Differ reports whether two items hold different values. Their stamps are not enough,
// since a codec need not write equal values alike.
func (r *Rules[K, V]) Differ(a, b *Item[V]) bool {
	if a.Stamp == b.Stamp || a.NotFound || b.NotFound {
		return a.NotFound != b.NotFound
	}
	x, xErr := r.Values.Copy(&a.Stored)
	y, yErr := r.Values.Copy(&b.Stored)
	return xErr == nil && yErr == nil && !reflect.DeepEqual(x, y)
}

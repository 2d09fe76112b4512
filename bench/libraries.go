package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// The libraries. Those that hand out the stored value itself are tiercacheShared,
// sturdyc and otter; the others give each caller a copy.
const (
	tiercache       = "tiercache"
	tiercacheShared = "tiercache-NoCopy"
	tiercacheNoLag  = "tiercache-SourceLag-off"
	rueidisAside    = "rueidisaside"
	goRedisCache    = "go-redis-cache"
	sturdy          = "sturdyc"
	goRedisCSC      = "go-redis-csc"          // go-redis's built-in client-side cache
	autopipelined   = "go-redis-autopipeline" // GET and decode, batched by go-redis
	otterOnly       = "otter"                 // in-process only
)

var libraries = []string{
	tiercache, tiercacheShared, tiercacheNoLag, rueidisAside, goRedisCache, sturdy, goRedisCSC, autopipelined, otterOnly,
	bareRedis, handedOff, bareMap, bareTiers,
}

const (
	ttl = time.Hour
	// bytesPerEntry turns a number of entries into a budget, for the libraries that take
	// one. It is about right for a product. Where it matters, the heap is measured.
	bytesPerEntry = 550
)

// A setup is what every library in a scenario is given.
type setup[K comparable, V any] struct {
	redis    redistest.Deployment
	link     *link          // optional
	entries  int            // that L1 can hold
	spell    func(K) string // for the peers, and for row
	row      func(name string) V
	loadTime time.Duration
	onLoad   func(keys int) // optional
}

// products is the usual setup.
func products(d deployment, entries int) setup[string, product] {
	return setup[string, product]{redis: d, entries: entries, spell: asIs, row: newProduct}
}

// query stands for one call to the source.
func (s *setup[K, V]) query(keys int) {
	time.Sleep(s.loadTime)
	if s.onLoad != nil {
		s.onLoad(keys)
	}
}

func (s *setup[K, V]) load(name string) V {
	s.query(1)
	return s.row(name)
}

func (s *setup[K, V]) connect(t *trial, changes ...func(*redis.UniversalOptions)) redis.UniversalClient {
	if s.link != nil {
		changes = append(changes, func(o *redis.UniversalOptions) { o.Dialer = s.link.dial })
	}
	return redistest.Connect(t, s.redis, changes...)
}

// An instance is one process's cache. A library leaves out what it has no call for.
// Instances of one library share their L2.
type instance[K comparable, V any] struct {
	get        func(context.Context, K) (V, error)
	getMany    func(context.Context, []K) (found int, err error)
	invalidate func(context.Context, K) error
	set        func(context.Context, K, V) error
}

func open[K comparable, V any](t *trial, library string, s setup[K, V]) instance[K, V] {
	switch library {
	case tiercache, tiercacheShared, tiercacheNoLag:
		_, cache := openTiercache(t, library, s)
		return instance[K, V]{
			get: cache.Get,
			getMany: func(ctx context.Context, keys []K) (int, error) {
				m, err := cache.GetMany(ctx, keys)
				return len(m), err
			},
			invalidate: func(ctx context.Context, key K) error { return cache.Publish(ctx, key) },
			set:        func(ctx context.Context, key K, value V) error { return cache.Set(ctx, key, value) },
		}
	case rueidisAside:
		return openRueidis(t, s)
	case goRedisCache:
		return openGoRedisCache(t, s)
	case sturdy:
		return openSturdyc(t, s)
	case otterOnly:
		return openOtter(t, s)
	case goRedisCSC:
		return openGoRedis(s, s.connect(t, func(o *redis.UniversalOptions) {
			o.Protocol, o.ClientSideCacheConfig = 3, &redis.ClientSideCacheConfig{MaxEntries: s.entries}
		}))
	case autopipelined:
		return openGoRedis(s, got(s.connect(t).AutoPipeline()))
	case bareTiers:
		return openTiers(t, s)
	case handedOff:
		return handOff(t, openGoRedis(s, s.connect(t)))
	default:
		return openGoRedis(s, s.connect(t))
	}
}

func newClient(t *trial, cfg tier.ClientConfig) *tier.Client {
	cfg.Logger = slog.New(slog.DiscardHandler)
	client := got(tier.NewClient(cfg))
	t.Cleanup(func() { must(client.Close()) })
	return client
}

func openTiercache[K comparable, V any](t *trial, library string, s setup[K, V]) (*tier.Client, *tier.Cache[K, V]) {
	client := newClient(t, tier.ClientConfig{Redis: s.connect(t), Prefix: letter(library), L1MaxBytes: int64(s.entries) * bytesPerEntry})
	cfg := tier.Config[K, V]{
		Name: "p", TTL: ttl, NoCopy: library == tiercacheShared,
		Load: func(_ context.Context, key K) (V, error) { return s.load(s.spell(key)), nil },
		LoadMany: func(_ context.Context, keys []K) (map[K]V, error) {
			s.query(len(keys))
			rows := make(map[K]V, len(keys))
			for _, key := range keys {
				rows[key] = s.row(s.spell(key))
			}
			return rows, nil
		},
	}
	if library == tiercacheNoLag {
		cfg.SourceLag = tier.Off
	}
	return client, got(tier.New(client, cfg))
}

// fit finds by trial the size at which a cache takes that much heap.
func fit(heap int64, size int, measure func(size int) (heap int64)) int {
	for range 2 {
		size = int(int64(size) * heap / measure(size))
	}
	return size
}

func spellAll[K any](keys []K, spell func(K) string) []string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = spell(key)
	}
	return names
}

// letter starts the keys of one library, so that libraries keep apart in Redis
// without paying for a prefix on each hit.
func letter(library string) string { return string(rune('a' + slices.Index(libraries, library))) }

// stringKey has 18 bytes.
func stringKey(library string, i int) string {
	return fmt.Sprintf("%sproduct:%09d", letter(library), i)
}

func stringKeys(library string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = stringKey(library, i)
	}
	return keys
}

func asIs(key string) string { return key }

// warm reads every key, and waits for the libraries that store in the background.
func warm[K comparable, V any](cache instance[K, V], keys []K) {
	const callers = 64
	harness.Together(callers, func(first int) {
		for i := first; i < len(keys); i += callers {
			got(cache.get(ctx, keys[i]))
		}
	})
	time.Sleep(50 * time.Millisecond)
}

package main

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// The libraries. Those that hand out the stored value itself are tiercacheShared,
// sturdyc and otter; the others give each caller a copy.
const (
	tiercache       = "tiercache"
	tiercacheShared = "tiercache-NoCopy"
	rueidisAside    = "rueidisaside"
	goRedisCache    = "go-redis-cache"
	sturdy          = "sturdyc"
	goRedisCSC      = "go-redis-csc"    // go-redis's built-in client-side cache
	otterOnly       = "otter"           // in-process only
	bareRedis       = "bare-redis"      // GET and decode, with no cache in the process
	handedOff       = "bare-handed-off" // the same on another goroutine, the least it takes to leave on time
)

const ttl = time.Hour

// product is encoded as a msgpack array, which is how tiercache does it and is the
// msgpack library's fastest form. sturdyc always uses JSON.
type product struct {
	_msgpack    struct{} `msgpack:",as_array"` //nolint:unused // read by reflection
	ID          int64
	Name        string
	Description string
	Cents       int64
	InStock     bool
	Labels      []string
}

var description = strings.Repeat("d", 80)

func newProduct(name string) product {
	return product{ID: 1 << 20, Name: name, Description: description, Cents: 1999, InStock: true, Labels: []string{"new", "sale", "outdoor"}}
}

// A setup is what every library in a scenario is given.
type setup[K comparable] struct {
	redis    redistest.Deployment
	proxy    *faultproxy.Proxy // optional
	prefix   string            // instances of a library that share it share their L2
	entries  int               // that L1 can hold
	spell    func(K) string
	spelling bool // tiercache needs spell too
	loadTime time.Duration
	onLoad   func(keys int) // optional
}

func (s *setup[K]) load(names ...string) map[string]product {
	if time.Sleep(s.loadTime); s.onLoad != nil {
		s.onLoad(len(names))
	}
	products := make(map[string]product, len(names))
	for _, name := range names {
		products[name] = newProduct(name)
	}
	return products
}

func (s *setup[K]) loadOne(name string) product { return s.load(name)[name] }

func (s *setup[K]) connect(t *trial, changes ...func(*redis.UniversalOptions)) redis.UniversalClient {
	if s.proxy != nil {
		changes = append(changes, s.proxy.Route)
	}
	return redistest.Connect(t, s.redis, changes...)
}

// An instance is one process's cache. A library leaves out what it has no call for.
type instance[K comparable] struct {
	get        func(K) (product, error)
	getMany    func([]K) (found int, err error)
	invalidate func(K) error
}

func open[K comparable](t *trial, library string, s setup[K]) instance[K] {
	s.prefix += library
	switch library {
	case tiercache, tiercacheShared:
		_, cache := openTiercache(t, s, library == tiercacheShared)
		return instance[K]{
			get:        func(key K) (product, error) { return cache.Get(ctx, key) },
			getMany:    func(keys []K) (int, error) { m, err := cache.GetMany(ctx, keys); return len(m), err },
			invalidate: func(key K) error { return cache.Publish(ctx, key) },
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
	case handedOff:
		return handOff(t, openGoRedis(s, s.connect(t)))
	default:
		return openGoRedis(s, s.connect(t))
	}
}

var budgets = map[int]int64{}

// budgetFor returns the L1MaxBytes that holds that many products.
func budgetFor(entries int) int64 {
	if budgets[entries] == 0 {
		budgets[entries] = fit(entries, func(budget int64) (held int) {
			client := got(tier.NewClient(tier.ClientConfig{L1MaxBytes: budget}))
			defer func() { must(client.Close()) }()
			cache := got(tier.New(client, tier.Config[string, product]{Name: "p", TTL: ttl}))
			for _, key := range stringKeys(tiercache, 2*entries) {
				must(cache.Set(ctx, key, newProduct(key)))
			}
			return 2*entries - int(client.Stats().L1Evictions)
		})
	}
	return budgets[entries]
}

// fit finds by trial the budget with which an L1 ends up holding that many entries.
func fit(entries int, try func(budget int64) (held int)) int64 {
	budget := int64(entries) * 400
	for range 2 {
		budget = budget * int64(entries) / int64(try(budget))
	}
	return budget
}

func openTiercache[K comparable](t *trial, s setup[K], noCopy bool) (*tier.Client, *tier.Cache[K, product]) {
	client := got(tier.NewClient(tier.ClientConfig{
		Redis: s.connect(t), Prefix: s.prefix, L1MaxBytes: budgetFor(s.entries), Logger: slog.New(slog.DiscardHandler),
	}))
	t.Cleanup(func() { must(client.Close()) })
	cfg := tier.Config[K, product]{
		Name: "p", TTL: ttl, NoCopy: noCopy,
		Load: func(_ context.Context, key K) (product, error) { return s.loadOne(s.spell(key)), nil },
		LoadMany: func(_ context.Context, keys []K) (map[K]product, error) {
			names, products := spellAll(keys, s.spell), make(map[K]product, len(keys))
			loaded := s.load(names...)
			for i, key := range keys {
				products[key] = loaded[names[i]]
			}
			return products, nil
		},
	}
	if s.spelling {
		cfg.Key = s.spell
	}
	return client, got(tier.New(client, cfg))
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
func letter(library string) string {
	libraries := []string{tiercache, tiercacheShared, rueidisAside, goRedisCache, sturdy, goRedisCSC, otterOnly, bareRedis, handedOff}
	return string(rune('a' + slices.Index(libraries, library)))
}

func stringKeys(library string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = letter(library) + "product:" + strconv.Itoa(i)
	}
	return keys
}

func asIs(key string) string { return key }

// warm reads every key, and waits for the libraries that store in the background.
func warm[K comparable](cache instance[K], keys []K) {
	const callers = 64
	harness.Together(callers, func(first int) {
		for i := first; i < len(keys); i += callers {
			got(cache.get(keys[i]))
		}
	})
	time.Sleep(100 * time.Millisecond)
}

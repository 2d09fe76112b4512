// Package tiercache_test holds the benchmarks of every public call.
package tiercache_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tier"
)

func TestMain(m *testing.M) { redistest.Main(m) }

// product takes about 190 bytes as a msgpack map.
type product struct {
	ID          int64
	Name        string
	Description string
	Cents       int64
	InStock     bool
	Labels      []string
}

func newProduct(id int64) product {
	return product{id, "product " + strconv.FormatInt(id, 10), strings.Repeat("d", 80), 1999, true, []string{"new", "sale", "outdoor"}}
}

func productsOf(ids []int64) map[int64]product {
	products := make(map[int64]product, len(ids))
	for _, id := range ids {
		products[id] = newProduct(id)
	}
	return products
}

type pair struct {
	Tenant int32
	ID     int64
}

const (
	l1Keys     = 50_000
	l2Keys     = 20_000
	zipfLength = 1 << 18
	noL1       = 1 << 10 // a budget that keeps nothing worth having
)

var ctx = context.Background()

// zipf is a fixed run of key indexes, so that drawing them is not timed.
var zipf = sync.OnceValue(func() *[zipfLength]int32 {
	var indexes [zipfLength]int32
	z := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, l1Keys-1)
	for i := range indexes {
		indexes[i] = int32(z.Uint64())
	}
	return &indexes
})

func newClient(b *testing.B, d redistest.Deployment, l1Bytes int64) *tier.Client {
	return newClientWith(b, d, tier.ClientConfig{Redis: redistest.Connect(b, d), L1MaxBytes: l1Bytes})
}

func newClientWith(b *testing.B, d redistest.Deployment, cfg tier.ClientConfig) *tier.Client {
	cfg.Prefix, cfg.Logger = redistest.Prefix(), slog.New(slog.DiscardHandler)
	client, err := tier.NewClient(cfg)
	require.NoError(b, err)
	b.Cleanup(func() {
		require.NoError(b, client.Close())
		for _, server := range d.Primaries() {
			server.Do("flushall")
		}
	})
	return client
}

// warm returns a cache that has loaded the keys, with value(i) for the i-th.
func warm[K comparable, V any](b *testing.B, client *tier.Client, cfg tier.Config[K, V], keys []K, value func(int64) V) *tier.Cache[K, V] {
	index := make(map[K]int64, len(keys))
	for i, key := range keys {
		index[key] = int64(i)
	}
	cfg.Name, cfg.TTL, cfg.L1TTL = "bench", time.Hour, time.Hour
	cfg.LoadMany = func(_ context.Context, keys []K) (map[K]V, error) {
		values := make(map[K]V, len(keys))
		for _, key := range keys {
			values[key] = value(index[key])
		}
		return values, nil
	}
	cache, err := tier.New(client, cfg)
	require.NoError(b, err)
	_, err = cache.GetMany(ctx, keys)
	require.NoError(b, err)
	return cache
}

func makeKeys[K any](n int, key func(int64) K) []K {
	keys := make([]K, n)
	for i := range keys {
		keys[i] = key(int64(i))
	}
	return keys
}

func intKey(i int64) int64     { return i }
func stringKey(i int64) string { return "product:" + strconv.FormatInt(i, 10) }

// onZipf times reads of the i-th key, on every core. The keys are laid out in the
// order of their use, so that, as in a request, fetching one costs next to nothing.
func onZipf[K any](b *testing.B, key func(int64) K, read func(K) bool) {
	keys := new([zipfLength]K)
	for n, i := range zipf() {
		keys[n] = key(int64(i))
	}
	runtime.GC()
	b.ReportAllocs()
	b.ResetTimer()
	// RunParallel's counters share a cache line, which costs a tenth of a hit.
	harness.Together(runtime.GOMAXPROCS(0), func(int) {
		first := rand.IntN(zipfLength)
		for n := range b.N/runtime.GOMAXPROCS(0) + 1 {
			if !read(keys[uint(first+n)%zipfLength]) {
				b.Error("a read failed")
				return
			}
		}
	})
}

// withCallers shares b.N calls among goroutines. Each call has its own number.
func withCallers(b *testing.B, callers int, call func(n int64) error) {
	var next atomic.Int64
	b.ReportAllocs()
	b.ResetTimer()
	harness.Together(callers, func(int) {
		for n := next.Add(1); n <= int64(b.N); n = next.Add(1) {
			if err := call(n); err != nil {
				b.Error(err)
				return
			}
		}
	})
	b.StopTimer()
}

// onBoth runs a benchmark on a server and on a cluster, with few and many callers.
func onBoth(b *testing.B, run func(b *testing.B, d redistest.Deployment, callers int)) {
	for _, callers := range []int{1, 256} {
		b.Run(fmt.Sprint("standalone/callers=", callers), func(b *testing.B) { run(b, redistest.SharedServer(), callers) })
		b.Run(fmt.Sprint("cluster/callers=", callers), func(b *testing.B) { run(b, redistest.SharedCluster(), callers) })
	}
}

func benchL1Get[K comparable](b *testing.B, cfg tier.Config[K, product], key func(int64) K) {
	keys := makeKeys(l1Keys, key)
	cache := warm(b, newClient(b, redistest.SharedServer(), 0), cfg, keys, newProduct)
	onZipf(b, key, func(key K) bool {
		p, err := cache.Get(ctx, key)
		return err == nil && p.InStock
	})
	require.Zero(b, cache.Stats().L2Hits, "every read must have hit L1")
}

func benchRistretto[K ristretto.Key](b *testing.B, key func(int64) K) {
	cache, err := ristretto.NewCache(&ristretto.Config[K, product]{NumCounters: 10 * l1Keys, MaxCost: 1 << 30, BufferItems: 64})
	require.NoError(b, err)
	defer cache.Close()
	keys := makeKeys(l1Keys, key)
	for i, key := range keys {
		cache.SetWithTTL(key, newProduct(int64(i)), 1, time.Hour)
		cache.Wait()
	}
	onZipf(b, key, func(key K) bool {
		p, ok := cache.Get(key)
		return ok && p.InStock
	})
}

func BenchmarkL1Hit(b *testing.B) {
	b.Run("floor/clock", func(b *testing.B) {
		start := time.Now()
		onZipf(b, intKey, func(int64) bool { return time.Since(start) >= 0 })
	})
	b.Run("ristretto/int", func(b *testing.B) { benchRistretto(b, intKey) })
	b.Run("ristretto/string", func(b *testing.B) { benchRistretto(b, stringKey) })
	b.Run("NoCopy/int", func(b *testing.B) { benchL1Get(b, tier.Config[int64, product]{NoCopy: true}, intKey) })
	b.Run("NoCopy/string", func(b *testing.B) { benchL1Get(b, tier.Config[string, product]{NoCopy: true}, stringKey) })
	b.Run("NoCopy/struct", func(b *testing.B) {
		benchL1Get(b, tier.Config[pair, product]{NoCopy: true}, func(i int64) pair { return pair{int32(i % 7), i} })
	})
	b.Run("NoCopy/tagged", func(b *testing.B) {
		tags := func(k int64) []string { return []string{fmt.Sprint("tenant:", k%100)} }
		benchL1Get(b, tier.Config[int64, product]{NoCopy: true, Tags: tags}, intKey)
	})
	b.Run("copy/int", func(b *testing.B) { benchL1Get(b, tier.Config[int64, product]{}, intKey) })
}

func BenchmarkL1Calls(b *testing.B) {
	keys := makeKeys(l1Keys, intKey)
	cache := warm(b, newClient(b, redistest.SharedServer(), 0), tier.Config[int64, product]{NoCopy: true}, keys, newProduct)
	b.Run("GetOrLoad", func(b *testing.B) {
		load := func(context.Context) (product, error) { return product{}, tier.ErrNotFound }
		onZipf(b, intKey, func(i int64) bool { _, err := cache.GetOrLoad(ctx, i, load); return err == nil })
	})
	b.Run("Peek", func(b *testing.B) {
		onZipf(b, intKey, func(i int64) bool { _, found, _ := cache.Peek(ctx, i); return found })
	})
	b.Run("GetItem", func(b *testing.B) {
		onZipf(b, intKey, func(i int64) bool { _, err := cache.GetItem(ctx, i); return err == nil })
	})
	b.Run("Stats", func(b *testing.B) { onZipf(b, intKey, func(int64) bool { return cache.Stats().Loads > 0 }) })
	for _, n := range []int{10, 100, 10_000} {
		b.Run(fmt.Sprint("GetMany/keys=", n), func(b *testing.B) {
			onZipf(b, intKey, func(i int64) bool {
				values, _ := cache.GetMany(ctx, keys[i%int64(l1Keys-n):][:n])
				return len(values) == n
			})
		})
	}
	b.Run("GetItems/keys=100", func(b *testing.B) {
		onZipf(b, intKey, func(int64) bool { items, _ := cache.GetItems(ctx, keys[:100]); return len(items) == 100 })
	})
}

// BenchmarkL2Hit reads distinct keys, so that no two callers share a flight.
func BenchmarkL2Hit(b *testing.B) {
	keys := makeKeys(l2Keys, stringKey)
	b.Run("go-redis", func(b *testing.B) {
		onBoth(b, func(b *testing.B, d redistest.Deployment, callers int) {
			rdb := redistest.Connect(b, d)
			_, err := rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error {
				for i, key := range keys {
					data, err := msgpack.Marshal(newProduct(int64(i)))
					require.NoError(b, err)
					pipe.Set(ctx, key, data, time.Hour)
				}
				return nil
			})
			require.NoError(b, err)
			withCallers(b, callers, func(n int64) error {
				data, err := rdb.Get(ctx, keys[n%l2Keys]).Bytes()
				if err != nil {
					return err
				}
				return msgpack.Unmarshal(data, new(product))
			})
		})
	})
	b.Run("Get", func(b *testing.B) {
		onBoth(b, func(b *testing.B, d redistest.Deployment, callers int) {
			// L1 holds a fortieth of the keys, so each hit pays for a put and an eviction.
			cache := warm(b, newClient(b, d, 400<<10), tier.Config[string, product]{}, keys, newProduct)
			withCallers(b, callers, func(n int64) error {
				_, err := cache.Get(ctx, keys[n%l2Keys])
				return err
			})
			b.ReportMetric(100*float64(cache.Stats().L2Hits)/float64(b.N), "%L2")
		})
	})
	for name, key := range map[string]func(int64) string{
		"GetMany100":        stringKey,
		"GetMany100HashTag": func(i int64) string { return l2.HashTag(strconv.FormatInt(i/100, 10), stringKey(i)) },
	} {
		b.Run(name, func(b *testing.B) {
			onBoth(b, func(b *testing.B, d redistest.Deployment, callers int) {
				keys := makeKeys(l2Keys, key)
				cache := warm(b, newClient(b, d, 400<<10), tier.Config[string, product]{}, keys, newProduct)
				withCallers(b, min(callers, 16), func(n int64) error {
					_, err := cache.GetMany(ctx, keys[n*100%l2Keys:][:100])
					return err
				})
			})
		})
	}
}

// BenchmarkChanges times the calls that write to Redis. Each takes new keys.
func BenchmarkChanges(b *testing.B) {
	type cache = *tier.Cache[int64, product]
	hundred := func(n int64) []int64 { return makeKeys(100, func(i int64) int64 { return n*100 + i }) }
	for _, change := range []struct {
		name string
		call func(*tier.Client, cache, int64) error
	}{
		{"ColdGet", func(_ *tier.Client, c cache, n int64) error { _, err := c.Get(ctx, n); return err }},
		{"ColdGetMany100", func(_ *tier.Client, c cache, n int64) error { _, err := c.GetMany(ctx, hundred(n)); return err }},
		{"Set", func(_ *tier.Client, c cache, n int64) error { return c.Set(ctx, n, newProduct(n)) }},
		{"SetMany100", func(_ *tier.Client, c cache, n int64) error { return c.SetMany(ctx, productsOf(hundred(n))) }},
		{"Publish", func(_ *tier.Client, c cache, n int64) error { return c.Publish(ctx, n) }},
		{"Publish100", func(_ *tier.Client, c cache, n int64) error { return c.Publish(ctx, hundred(n)...) }},
		{"PublishTags", func(c *tier.Client, _ cache, n int64) error { return c.PublishTags(ctx, stringKey(n)) }},
	} {
		b.Run(change.name, func(b *testing.B) {
			onBoth(b, func(b *testing.B, d redistest.Deployment, callers int) {
				client := newClient(b, d, 0)
				cache := warm(b, client, tier.Config[int64, product]{}, nil, newProduct)
				withCallers(b, callers, func(n int64) error { return change.call(client, cache, n) })
			})
		})
	}
}

// BenchmarkBatchSizes shows whether the cost of a key grows with the size of its batch.
// Each call starts with the keys in L2 and not in L1, or else with no keys at all.
func BenchmarkBatchSizes(b *testing.B) {
	type cache = *tier.Cache[int64, product]
	getMany := func(_ *tier.Client, c cache, keys []int64) error { _, err := c.GetMany(ctx, keys); return err }
	for _, batch := range []struct {
		name string
		cold bool
		call func(*tier.Client, cache, []int64) error
	}{
		{"GetMany", false, getMany},
		{"ColdGetMany", true, getMany},
		{"SetMany", false, func(_ *tier.Client, c cache, keys []int64) error { return c.SetMany(ctx, productsOf(keys)) }},
		{"Publish", false, func(_ *tier.Client, c cache, keys []int64) error { return c.Publish(ctx, keys...) }},
		{"PublishTags", false, func(c *tier.Client, _ cache, keys []int64) error {
			return c.PublishTags(ctx, makeKeys(len(keys), stringKey)...)
		}},
		{"Clear", false, func(_ *tier.Client, c cache, _ []int64) error { return c.Clear(ctx) }},
	} {
		for _, size := range []int{1000, 10_000, 100_000} {
			b.Run(fmt.Sprint(batch.name, "/keys=", size), func(b *testing.B) {
				keys, client := makeKeys(size, intKey), newClient(b, redistest.SharedCluster(), noL1)
				cache := warm(b, client, tier.Config[int64, product]{}, nil, newProduct)
				b.ReportAllocs()
				for b.Loop() {
					b.StopTimer()
					if batch.cold {
						require.NoError(b, cache.Publish(ctx, keys...))
					} else {
						require.NoError(b, getMany(client, cache, keys))
					}
					b.StartTimer()
					require.NoError(b, batch.call(client, cache, keys))
				}
				require.Zero(b, cache.Stats().L2Errors)
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*size), "ns/key")
			})
		}
	}
}

func BenchmarkStandIn(b *testing.B) {
	cache, err := tier.New(newClient(b, redistest.SharedServer(), 0), tier.Config[int64, product]{
		Name: "bench", TTL: time.Millisecond, StaleIfError: time.Hour,
		Load: func(context.Context, int64) (product, error) { return product{}, errors.New("down") },
	})
	require.NoError(b, err)
	require.NoError(b, cache.Set(ctx, 1, newProduct(1)))
	time.Sleep(time.Millisecond)
	withCallers(b, 1, func(int64) error { _, err := cache.Get(ctx, 1); return err })
}

func BenchmarkPublishHelper(b *testing.B) {
	onBoth(b, func(b *testing.B, d redistest.Deployment, callers int) {
		rdb := redistest.Connect(b, d)
		withCallers(b, callers, func(n int64) error {
			return invalidation.Publish(ctx, rdb, invalidation.Message{Prefix: "bench", Cache: "bench", Keys: []string{stringKey(n)}})
		})
	})
}

func BenchmarkNewAndClose(b *testing.B) {
	rdb := redistest.Connect(b, redistest.SharedServer())
	for b.Loop() {
		client, err := tier.NewClient(tier.ClientConfig{Redis: rdb, Prefix: "bench"})
		require.NoError(b, err)
		_, err = tier.New(client, tier.Config[int64, product]{Name: "bench", TTL: time.Hour})
		require.NoError(b, err)
		require.NoError(b, client.Close())
	}
}

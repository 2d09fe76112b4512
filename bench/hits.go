package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

const l1Keys = 20_000

// zipf returns a run of indexes below n.
func zipf(s float64, n, length int) []int32 {
	z, indexes := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), s, 1, uint64(n-1)), make([]int32, length)
	for i := range indexes {
		indexes[i] = int32(z.Uint64())
	}
	return indexes
}

type pair struct {
	Tenant string
	ID     int64
}

// l1Hits is a scenario in which every read is answered from memory.
type l1Hits[K comparable, V any] struct {
	libraries []string
	keys      int
	key       func(library string, i int) K // a key of its own memory at each call
	spell     func(K) string
	row       func(string) V
	clone     func(V) V // nil if callers share the value
	oneCaller bool
	loading   bool // a load runs throughout
}

func sharedHits[K comparable](key func(string, int) K, spell func(K) string) l1Hits[K, product] {
	return l1Hits[K, product]{libraries: []string{tiercacheShared, otterOnly}, keys: l1Keys, key: key, spell: spell, row: newProduct}
}

func copiedHits[V any](row func(string) V, clone func(V) V) l1Hits[string, V] {
	copying := []string{tiercache, rueidisAside, goRedisCache, goRedisCSC}
	return l1Hits[string, V]{libraries: copying, keys: l1Keys / 4, key: stringKey, spell: asIs, row: row, clone: clone}
}

func l1Scenarios(d deployment) []scenario {
	usual := sharedHits(stringKey, asIs)
	withSturdyc, hot, alone, loading := usual, usual, usual, usual
	withSturdyc.libraries = []string{tiercacheShared, otterOnly, sturdy}
	hot.keys, alone.oneCaller, loading.loading = 1, true, true
	pointers := l1Hits[string, *product]{
		libraries: usual.libraries, keys: l1Keys, key: stringKey, spell: asIs,
		row: func(name string) *product { return new(newProduct(name)) },
	}
	return []scenario{
		{"SharedHit/string-key", withSturdyc.on(d)},
		{"SharedHit/long-string-key", sharedHits(func(library string, i int) string { return stringKey(library, i) + description }, asIs).on(d)},
		{"SharedHit/int-key", sharedHits(func(_ string, i int) int { return i }, strconv.Itoa).on(d)},
		{"SharedHit/uuid-key", sharedHits(func(_ string, i int) uuid.UUID { return uuidOf(strconv.Itoa(i)) }, uuid.UUID.String).on(d)},
		{"SharedHit/struct-key", sharedHits(
			func(_ string, i int) pair { return pair{"tenant" + strconv.Itoa(i%7), int64(i)} },
			func(k pair) string { return fmt.Sprintf("%q%d", k.Tenant, k.ID) },
		).on(d)},
		{"SharedHit/pointer-value", pointers.on(d)},
		{"SharedHit/one-hot-key", hot.on(d)},
		{"SharedHit/one-caller", alone.on(d)},
		{"SharedHit/while-loads-run", loading.on(d)},
		{"CopiedHit/product", copiedHits(newProduct, cloneProduct).on(d)},
		{"CopiedHit/order", copiedHits(newOrder, cloneOrder).on(d)},
		{"CopiedHit/account", copiedHits(newAccount, cloneAccount).on(d)},
		{"CopiedHit/article", copiedHits(newArticle, cloneArticle).on(d)},
		{"L1Batch/100", func(t *trial) { l1Batches(t, d, 100) }},
		{"L1Batch/1000", func(t *trial) { l1Batches(t, d, 1000) }},
	}
}

func (h l1Hits[K, V]) on(d deployment) func(*trial) {
	return func(t *trial) {
		const length = 1 << 16
		indexes, finished := zipf(1.01, h.keys, length), make(chan struct{})
		defer close(finished)
		var contenders []contender
		for _, library := range append(slices.Clip(h.libraries), bareMap) {
			cache := h.open(t, d, library, finished)
			// As in a service, a key that is looked up is at hand, and is equal to the stored
			// one rather than the same.
			requests := make([]K, length)
			for n, i := range indexes {
				requests[n] = h.key(library, int(i))
			}
			contenders = append(contenders, contender{library, func(ctx context.Context, n int) {
				_, err := cache.get(ctx, requests[n%length])
				must(err)
			}})
		}
		callers, start := runtime.GOMAXPROCS(0), time.Now()
		if h.oneCaller {
			callers = 1
		}
		t.race(callers, 1024, append(contenders, contender{"floor-clock", func(context.Context, int) { time.Since(start) }}))
	}
}

// open returns a cache that holds every key. A load that it starts ends with finished.
func (h l1Hits[K, V]) open(t *trial, d deployment, library string, finished <-chan struct{}) instance[K, V] {
	var warmed atomic.Bool
	loading := make(chan struct{}, 1)
	s := setup[K, V]{redis: d, entries: 20 * l1Keys, spell: h.spell, row: h.row, onLoad: func(int) {
		if warmed.Load() {
			expectThat(h.loading, library+" has missed")
			loading <- struct{}{}
			<-finished
		}
	}}
	keys := make([]K, h.keys)
	for i := range keys {
		keys[i] = h.key(library, i)
	}
	if library == bareMap {
		return openMap(s, keys, h.clone)
	}
	cache := open(t, library, s)
	warm(cache, keys)
	warm(cache, keys) // some keep only what they have read from Redis
	warmed.Store(true)
	if h.loading {
		go func() { _, _ = cache.get(ctx, h.key(library, h.keys)) }() // it ends with the cache
		<-loading
	}
	return cache
}

func l1Batches(t *trial, d deployment, size int) {
	var contenders []contender
	for _, library := range []string{tiercacheShared, sturdy} {
		keys := stringKeys(library, l1Keys/4)
		cache := open(t, library, products(d, l1Keys))
		warm(cache, keys)
		contenders = append(contenders, contender{library, func(ctx context.Context, n int) {
			expect(size)(cache.getMany(ctx, keys[n*size%len(keys):][:size]))
		}})
	}
	t.race(runtime.GOMAXPROCS(0), 1, contenders)
}

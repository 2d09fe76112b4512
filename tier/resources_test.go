package tier_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// The tests here look at the whole process, so none is parallel.

func totalAllocated() uint64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.TotalAlloc
}

var libraryFrame = regexp.MustCompile(`ristretto|tiercache/(tier|l1|l2|invalidation|internal/[a-z]+)\.`)

// libraryGoroutines returns the stacks of the goroutines that the library started.
func libraryGoroutines() (stacks []string) {
	var dump bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&dump, 2)
	for stack := range strings.SplitSeq(dump.String(), "\n\n") {
		if libraryFrame.MatchString(stack) {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

func requireNoLeak(t *testing.T) {
	t.Helper()
	for deadline := in(patience); len(libraryGoroutines()) > 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	require.Empty(t, libraryGoroutines())
}

func TestAHitAllocatesOnlyItsCopy(t *testing.T) {
	type pair struct{ A, B int }
	client := onCluster(t, patient).node().client
	assert.Zero(t, hitAllocations(t, client, tier.Config[string, row]{Name: "string", NoCopy: true}, "k", row{Notes: []string{"a"}}))
	assert.Zero(t, hitAllocations(t, client, tier.Config[int64, time.Time]{Name: "flat"}, 1<<40, time.Now()))
	assert.Zero(t, hitAllocations(t, client, tier.Config[pair, string]{
		Name: "struct", Key: func(p pair) string { return fmt.Sprint(p) }, Tags: func(pair) []string { return []string{"t"} },
	}, pair{1, 2}, "v"))
	assert.Equal(t, 1, hitAllocations(t, client, tier.Config[int, row]{Name: "copied"}, 1000, row{Notes: []string{"a"}}))
}

// hitAllocations returns the most that a hit allocates through any single read.
func hitAllocations[K comparable, V any](t *testing.T, client *tier.Client, cfg tier.Config[K, V], key K, value V) int {
	load := func(context.Context) (V, error) { return value, nil }
	cfg.TTL, cfg.Load = time.Hour, func(context.Context, K) (V, error) { return value, nil }
	cache, err := tier.New(client, cfg)
	require.NoError(t, err)
	getAndStore(t, cache, key)
	return int(max(
		testing.AllocsPerRun(1000, func() { _, _ = cache.Get(ctx, key) }),
		testing.AllocsPerRun(1000, func() { _, _ = cache.GetItem(ctx, key) }),
		testing.AllocsPerRun(1000, func() { _, _ = cache.GetOrLoad(ctx, key, load) }),
		testing.AllocsPerRun(1000, func() { _, _, _ = cache.Peek(ctx, key) }),
	))
}

func TestAnL2HitAllocatesLittle(t *testing.T) {
	client, err := tier.NewClient(tier.ClientConfig{
		Redis: redistest.Connect(t, redistest.SharedServer()), Prefix: redistest.Prefix(), L1MaxBytes: 1 << 10, RedisTimeout: patience,
	})
	require.NoError(t, err)
	defer func() { assert.NoError(t, client.Close()) }()
	cache, err := tier.New(client, rowConfig{Name: "row", TTL: time.Hour, LoadMany: newSource().loadMany})
	require.NoError(t, err)
	keys, n := keysLike("%d", 200), 0
	getMany := func() { _, _ = cache.GetMany(ctx, keys) }
	getMany()
	eventually(t, "the fill", func() bool { return tier.Flights(cache) == 0 })
	getMany() // which ends the run of misses

	// For each key: its Redis name, the reply, the entry, its strings, its slice, the
	// caller's copy of that, and a place in so small an L1. The race detector adds nearly
	// one, since it makes pools lose a quarter.
	assert.Less(t, testing.AllocsPerRun(20, getMany)/float64(len(keys)), 8.2)
	// go-redis adds about eight for each exchange.
	assert.LessOrEqual(t, testing.AllocsPerRun(len(keys), func() { n++; get(t, cache, keys[n%len(keys)]) }), 20.0)
	assert.Greater(t, cache.Stats().L2Hits, uint64(21*len(keys)))
}

func TestAHugeBatchLeavesNothingBehind(t *testing.T) {
	n := newRig(t, nil, budget(1<<10), cacheWith(func(c *rowConfig) {
		c.LoadMany = func(context.Context, []string) (map[string]row, error) { return nil, nil }
	})).node()
	before := harness.HeapInUse()
	_, err := n.GetMany(ctx, keysLike("%d", 60_000))
	require.NoError(t, err)
	eventually(t, "the heap to shrink", func() bool { return harness.HeapInUse()-before < 1<<20 })
}

func byteCache(t *testing.T, client *tier.Client, name string, size int) *tier.Cache[int, []byte] {
	value := make([]byte, size)
	cache, err := tier.New(client, tier.Config[int, []byte]{
		Name: name, TTL: time.Hour, NoCopy: true,
		Load: func(context.Context, int) ([]byte, error) { return value, nil },
	})
	require.NoError(t, err)
	return cache
}

func budget(bytes int64) option {
	return clientWith(func(c *tier.ClientConfig) { c.L1MaxBytes = bytes })
}

func TestTheHeapKeepsToTheBudget(t *testing.T) {
	for size, limit := range map[int]int64{16: 4 << 20, 1000: 8 << 20, 40 << 10: 16 << 20, 1 << 20: 32 << 20} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			// The figure is a difference of the whole process's heap, in which what an earlier test
			// lets go of can hide. So a low one is taken again. A high one is a fault at once.
			var ratio float64
			for try := 0; try < 3 && ratio < 0.8; try++ {
				before := harness.HeapInUse()
				client := newRig(t, nil, budget(limit)).node().client
				caches := []*tier.Cache[int, []byte]{byteCache(t, client, "a", size), byteCache(t, client, "b", size)}
				for key := range 5 * int(limit) / (size + 400) {
					require.NoError(t, caches[key%2].Set(ctx, key, make([]byte, size)))
				}
				ratio = float64(harness.HeapInUse()-before) / float64(limit)
				t.Logf("heap is %.2f of the budget", ratio)
				assert.Positive(t, client.Stats().L1Evictions)
			}
			assert.InDelta(t, 1, ratio, 0.2)
		})
	}
}

func TestWhatFitsStaysInL1(t *testing.T) {
	const limit = 4 << 20
	client := newRig(t, nil, budget(limit)).node().client
	cache, keys := byteCache(t, client, "c", 1000), 0
	for ; client.Stats().L1Bytes < limit*8/10; keys++ {
		get(t, cache, keys)
	}
	for key := range keys {
		get(t, cache, key)
	}
	assert.Greater(t, keys, 2000)
	assert.GreaterOrEqual(t, int(cache.Stats().L1Hits), keys*99/100)
}

func TestUniqueKeysAndTagsLeaveNothingBehind(t *testing.T) {
	r := onCluster(t, tagged, budget(1<<20), patient, cacheWith(func(c *rowConfig) {
		c.LoadMany = func(context.Context, []string) (map[string]row, error) { return nil, nil }
	}))
	a, b := r.node(), r.node()
	round := func(n int) (heap int64) {
		keys := keysLike(fmt.Sprint(n, "-%d"), 2000)
		_, err := b.GetMany(ctx, keys)
		require.NoError(t, err)
		a.publish(keys...)
		require.NoError(t, a.client.PublishTags(ctx, keys...))
		b.awaitInvalidations(uint64(n+1) * 4000)
		return harness.HeapInUse()
	}
	// The least of two rounds, since connections and their buffers come and go.
	round(0)
	settled := min(round(1), round(2))
	for n := 3; n < 11; n++ {
		round(n)
	}
	// Each Client remembers a minute's invalidations, up to a limit of its own.
	assert.Less(t, min(round(11), round(12))-settled, int64(2*10*4000*96+2<<20))
	assert.Less(t, len(libraryGoroutines()), 50)
}

func TestAnIdleClientIsSmall(t *testing.T) {
	server := redistest.Start(t)
	rdb, before := redistest.Connect(t, server), harness.HeapInUse()
	client, err := tier.NewClient(tier.ClientConfig{Redis: rdb, Prefix: "idle", RedisTimeout: calmTimeout})
	require.NoError(t, err)
	defer func() { assert.NoError(t, client.Close()) }()
	for i := range 50 {
		get(t, byteCache(t, client, fmt.Sprint(i), 16), 1)
	}
	t.Log("bytes:", harness.HeapInUse()-before)
	assert.Less(t, harness.HeapInUse()-before, int64(2<<20))
	assert.Equal(t, 1, strings.Count(server.Do("client", "list", "type", "pubsub").(string), "\n"))
}

func TestCloseEndsLoadsAndReleasesTheirLeases(t *testing.T) {
	r := onCluster(t)
	a, b := r.node(), r.node()
	a.version("warm")
	stuck, release := make(chan struct{}), make(chan struct{})
	r.once(func(context.Context) error { close(stuck); <-release; return nil })
	loading := async(t, func() error { return a.err("k") })
	receive(t, stuck)
	waiting := async(t, func() error { return b.err("k") })
	eventually(t, "b to wait", func() bool { return b.Stats().LeaseWaits == 1 })

	require.NoError(t, b.client.Close())
	assert.ErrorIs(t, waiting(), tier.ErrClosed)
	harness.Together(2, func(int) { assert.NoError(t, a.client.Close()) })
	assert.ErrorIs(t, loading(), tier.ErrClosed)
	assert.False(t, r.inL2("k"))
	close(release)
	requireNoLeak(t)

	for _, err := range a.everyCall("warm") {
		assert.ErrorIs(t, err, tier.ErrClosed)
	}
	_, err := tier.New(a.client, rowConfig{Name: "late", TTL: time.Hour})
	assert.ErrorIs(t, err, tier.ErrClosed)
}

func (n *node) everyCall(key string) []error {
	_, getMany := n.GetMany(ctx, []string{key, key + "2"})
	_, _, peek := n.Peek(ctx, key)
	_, getOrLoad := n.GetOrLoad(ctx, key, func(context.Context) (row, error) { return row{Key: key}, nil })
	return []error{
		n.err(key), getMany, peek, getOrLoad,
		n.Set(ctx, key, row{Key: key}), n.Publish(ctx, key), n.client.PublishTags(ctx, key), n.Clear(ctx),
	}
}

func TestCloseInTheMiddleOfEverything(t *testing.T) {
	server := redistest.Start(t)
	for name, fault := range map[string]func(*node){
		"healthy":    func(*node) {},
		"cut":        func(n *node) { n.proxy.Apply(faultproxy.All, faultproxy.Close) },
		"black hole": func(n *node) { n.proxy.BlackHole(faultproxy.All) },
		"in-process": nil,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, nil)
			if fault != nil {
				r = newRig(t, server, timeout(redisTimeout))
			}
			n := r.node(tagged, ttl(5*time.Millisecond), budget(16<<10))
			var rounds atomic.Int64
			callers := async(t, func() bool {
				harness.Together(8, func(i int) {
					for closed := false; !closed; rounds.Add(1) {
						for _, err := range n.everyCall(fmt.Sprint(i % 3)) {
							if closed = errors.Is(err, tier.ErrClosed); !closed && !errors.Is(err, tier.ErrQueued) {
								assert.NoError(t, err)
							}
						}
					}
				})
				return true
			})
			eventually(t, "traffic", func() bool { return rounds.Load() > 50 })
			if fault != nil {
				fault(n)
			}
			assert.Less(t, timed(func() { harness.Together(2, func(int) { _ = n.client.Close() }) }), 4*time.Second)
			callers()
			n.proxy.Cut(faultproxy.All) // go-redis would wait out its own timeout
			requireNoLeak(t)
		})
	}
}

package main

import (
	"context"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/ulikunitz/xz"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

const traceLength = 1 << 18

// readTrace reads big-endian 32-bit keys, and numbers them from zero.
func readTrace(name string) []int32 {
	file := got(os.Open(filepath.Join(*traces, name+".trace.xz")))
	defer func() { must(file.Close()) }()
	data := got(io.ReadAll(io.LimitReader(got(xz.NewReader(file)), 4*traceLength)))
	trace, numbers := make([]int32, len(data)/4), map[uint32]int32{}
	for i := range trace {
		key := binary.BigEndian.Uint32(data[4*i:])
		if _, seen := numbers[key]; !seen {
			numbers[key] = int32(len(numbers))
		}
		trace[i] = numbers[key]
	}
	return trace
}

func hitRatioScenarios() (scenarios []scenario) {
	add := func(name string, trace func() []int32) {
		scenarios = append(scenarios, scenario{"HitRatio/" + name, func(t *trial) { hitRatios(t, trace(), 2<<20) }})
	}
	if *traces != "" {
		add("web12", func() []int32 { return readTrace("web12") })
		add("orm-busy", func() []int32 { return readTrace("orm-busy") })
	}
	add("zipf", func() []int32 { return zipf(1.001, 1_000_000, traceLength) })
	add("zipf-and-scans", func() []int32 {
		trace := zipf(1.001, 1_000_000, traceLength)
		for i := range trace {
			if i/10_000%3 == 2 {
				trace[i] = int32(1_000_000 + i)
			}
		}
		return trace
	})
	return scenarios
}

// A local is a cache without Redis, whose loader makes zero values.
type local[V any] struct {
	get   func(key int64)
	loads atomic.Int64
}

func localTiercache[V any](t *trial, budget int64) (*local[V], *tier.Client) {
	l, client := new(local[V]), newClient(t, tier.ClientConfig{L1MaxBytes: budget})
	cache := got(tier.New(client, tier.Config[int64, V]{Name: "c", TTL: ttl, Load: l.Load}))
	l.get = func(key int64) { got(cache.Get(ctx, key)) }
	return l, client
}

func localOtter[V any](t *trial, entries int) *local[V] {
	l, cache := new(local[V]), otter.Must(&otter.Options[int64, V]{
		MaximumSize: entries, ExpiryCalculator: otter.ExpiryWriting[int64, V](ttl),
		Executor: func(work func()) { work() }, // or it would grow past its size between rounds of upkeep
	})
	t.Cleanup(func() { cache.StopAllGoroutines() })
	l.get = func(key int64) { got(cache.Get(ctx, key, otter.LoaderFunc[int64, V](l.Load))) }
	return l
}

func (l *local[V]) Load(context.Context, int64) (zero V, _ error) {
	l.loads.Add(1)
	return zero, nil
}

// settledHeap waits for the caches of earlier scenarios to be freed, which takes some of
// them several collections.
func settledHeap() int64 {
	for heap := harness.HeapInUse(); ; {
		time.Sleep(50 * time.Millisecond)
		earlier := heap
		heap = harness.HeapInUse()
		if earlier-heap < 16<<10 {
			return heap
		}
	}
}

// hitRatios gives otter the heap that tiercache is measured to take with that budget.
func hitRatios(t *trial, trace []int32, budget int64) {
	type value = [120]byte
	replay := func(open func() *local[value]) (hits float64, heap int64) {
		before, cache := settledHeap(), open()
		for _, key := range trace {
			cache.get(int64(key))
		}
		heap = harness.HeapInUse() - before
		runtime.KeepAlive(trace) // or its last replay would seem to take less
		return 100 - 100*float64(cache.loads.Load())/float64(len(trace)), heap
	}
	var ours *local[value]
	var client *tier.Client
	hits, heap := replay(func() *local[value] { ours, client = localTiercache[value](t, budget); return ours })
	expectThat(heap > budget*3/4, "something else was freed while the heap was measured")
	held := ours.loads.Load() - int64(client.Stats().L1Evictions)
	t.report(tiercache, float64(held), "entries")
	t.report(tiercache, hits, "%-hits")
	t.report(tiercache, float64(heap>>10), "KiB")

	withOtter := func(entries int) (float64, int64) {
		return replay(func() *local[value] { return localOtter[value](t, entries) })
	}
	hits, _ = withOtter(int(held))
	t.report("floor-otter-with-as-many-entries", hits, "%-hits")
	entries := fit(heap, int(heap/240), func(entries int) int64 { _, heap := withOtter(entries); return heap })
	hits, heap = withOtter(entries)
	t.report(otterOnly, float64(entries), "entries")
	t.report(otterOnly, hits, "%-hits")
	t.report(otterOnly, float64(heap>>10), "KiB")
}

func memoryScenarios() []scenario {
	return []scenario{
		{"Memory/16-byte-values", fullCache[[16]byte]},
		{"Memory/1-KiB-values", fullCache[[1 << 10]byte]},
		{"Growth/4-million-entries", func(t *trial) { growth(t, 4_000_000) }},
	}
}

// fullCache puts three times what fits into the default budget. It reads each key twice,
// so that entries displace each other, which leaves ristretto's maps at their emptiest.
func fullCache[V any](t *trial) {
	const budget = 64 << 20
	size, before := int64(reflect.TypeFor[V]().Size()), harness.HeapInUse()
	cache, client := localTiercache[V](t, budget)
	for key := range 3 * budget / (size + 250) {
		cache.get(key)
		cache.get(key)
	}
	heap := harness.HeapInUse() - before
	held := cache.loads.Load() - int64(client.Stats().L1Evictions)
	t.report(tiercache, 100*float64(heap)/budget, "%-of-budget")
	t.report(tiercache, float64(heap/held-size), "overhead-bytes")

	before = harness.HeapInUse()
	peer := localOtter[V](t, int(held))
	for key := range 2 * held {
		peer.get(key)
	}
	t.report(otterOnly, float64((harness.HeapInUse()-before)/held-size), "overhead-bytes")
}

// growth reports the longest of the reads, of 100 keys each, that fill a cache. That
// includes what the garbage collector adds, as otter's figure does. A second fill collects
// only between reads, which leaves the cache's own share.
func growth(t *trial, entries int64) {
	fill := func(library string, read func(keys []int64), between func(filled int64)) {
		var longest time.Duration
		keys := make([]int64, 100)
		for first := int64(0); first < entries; first += int64(len(keys)) {
			for i := range keys {
				keys[i] = first + int64(i)
			}
			between(first)
			start := time.Now()
			read(keys)
			longest = max(longest, time.Since(start))
		}
		t.report(library, float64(longest), "longest-ns")
	}
	before, client := harness.HeapInUse(), newClient(t, tier.ClientConfig{L1MaxBytes: 300 * entries})
	cache := got(tier.New(client, tier.Config[int64, int64]{Name: "c", TTL: ttl, LoadMany: func(_ context.Context, keys []int64) (map[int64]int64, error) {
		values := make(map[int64]int64, len(keys))
		for _, key := range keys {
			values[key] = key
		}
		return values, nil
	}}))
	read := func(keys []int64) { got(cache.GetMany(ctx, keys)) }
	empty := func() {
		must(cache.Clear(ctx))
		for client.Stats().L1Bytes > 0 {
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(time.Second) // ristretto is closed last
	}
	fill(tiercache, read, func(int64) {})
	t.report(tiercache, float64((harness.HeapInUse()-before)>>20), "MiB-full")
	empty()
	t.report(tiercache, float64((harness.HeapInUse()-before)>>20), "MiB-cleared")

	percent := debug.SetGCPercent(-1)
	fill("tiercache-collected-between-reads", read, func(filled int64) {
		if filled%(entries/5) == 0 {
			runtime.GC()
		}
	})
	debug.SetGCPercent(percent)
	empty()

	peer := localOtter[int64](t, int(entries))
	fill(otterOnly, func(keys []int64) {
		for _, key := range keys {
			peer.get(key)
		}
	}, func(int64) {})
}

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/maypok86/otter/v2"
	"github.com/ulikunitz/xz"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

const traceLength = 500_000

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
	add := func(name string, entries int, trace func() []int32) {
		scenarios = append(scenarios, scenario{fmt.Sprintf("HitRatio/%s/%d-entries", name, entries), func(t *trial) {
			trace := trace()
			for range min(*rounds, 3) {
				t.report(tiercache, tiercacheHitRatio(trace, entries), "%-hits")
				t.report(otterOnly, otterHitRatio(trace, entries), "%-hits")
			}
		}})
	}
	if *traces != "" {
		for _, name := range []string{"web12", "orm-busy"} {
			add(name, 500, func() []int32 { return readTrace(name) })
			add(name, 2000, func() []int32 { return readTrace(name) })
		}
	}
	add("zipf", 2000, func() []int32 { return zipf(1.001, 1_000_000, traceLength) })
	add("zipf-and-scans", 2000, func() []int32 {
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

func tiercacheHitRatio(trace []int32, entries int) float64 {
	const base = 10_000_000 // so that all keys have names of one length
	run := func(budget int64) (ratio float64, held int) {
		client := got(tier.NewClient(tier.ClientConfig{L1MaxBytes: budget}))
		defer func() { must(client.Close()) }()
		cache := got(tier.New(client, tier.Config[int32, bool]{
			Name: "c", TTL: ttl, Load: func(context.Context, int32) (bool, error) { return true, nil },
		}))
		got(cache.Get(ctx, base-1+base))
		each := client.Stats().L1Bytes
		for _, key := range trace {
			got(cache.Get(ctx, base+key))
		}
		return 100 * float64(cache.Stats().L1Hits) / float64(len(trace)), int(client.Stats().L1Bytes / each)
	}
	ratio, _ := run(fit(entries, func(budget int64) int { _, held := run(budget); return held }))
	return ratio
}

func otterHitRatio(trace []int32, entries int) float64 {
	// Its upkeep runs in line, or the cache would grow past its size between rounds of it.
	cache := otter.Must(&otter.Options[int32, bool]{MaximumSize: entries, Executor: func(work func()) { work() }})
	defer cache.StopAllGoroutines()
	hits := 0
	for _, key := range trace {
		if _, hit := cache.GetIfPresent(key); hit {
			hits++
		} else {
			cache.Set(key, true)
		}
	}
	return 100 * float64(hits) / float64(len(trace))
}

// memoryScenarios put ten times what fits into the default budget.
func memoryScenarios() (scenarios []scenario) {
	const budget = 64 << 20
	for _, size := range []int{16, 1 << 10, 1 << 20} {
		scenarios = append(scenarios, scenario{fmt.Sprintf("Memory/%d-byte-values", size), func(t *trial) {
			value, before := make([]byte, size), harness.HeapInUse()
			client := got(tier.NewClient(tier.ClientConfig{}))
			defer func() { must(client.Close()) }()
			cache := got(tier.New(client, tier.Config[int, []byte]{Name: "c", TTL: ttl}))
			puts := 10 * budget / (size + 300)
			for key := range puts {
				must(cache.Set(ctx, key, value))
			}
			heap := float64(harness.HeapInUse() - before)
			t.report(tiercache, 100*heap/budget, "%-of-budget")
			if size == 16 {
				held := puts - int(client.Stats().L1Evictions)
				t.report(tiercache, heap/float64(held)-float64(size), "overhead-B")
			}
		}})
	}
	return scenarios
}

package main

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/testkit/harness"
)

// serviceHeap is what each L1 of a service is measured to take.
const serviceHeap = 2 << 20

// A service is four instances of one library, with Redis 0.5 ms away and a source that
// takes 2 ms. One request in a hundred is a write.
type service struct {
	library   string
	instances []instance[string, product]
	keys      []string
	trace     []int32
	loads     atomic.Int64
}

var fitted = map[string]int{}

// entriesFor returns the size at which library's L1 takes serviceHeap, not counting its
// connections.
func entriesFor(t *trial, d deployment, library string) int {
	if library == tiercacheNoLag {
		library = tiercache
	}
	if fitted[library] == 0 {
		const guess = serviceHeap / bytesPerEntry
		keys := stringKeys(library, 3*guess)
		warm(open(t, library, products(d, guess)), keys)
		fitted[library] = fit(serviceHeap, guess, func(entries int) int64 {
			cache := open(t, library, products(d, entries))
			warm(cache, keys[:200])
			before := harness.HeapInUse()
			warm(cache, keys)
			warm(cache, keys)
			return harness.HeapInUse() - before + 200*bytesPerEntry
		})
	}
	return fitted[library]
}

// newServices returns services that have served the trace once.
func newServices(t *trial, d deployment, trace []int32, libraries ...string) (services []*service) {
	l := newLink(t, far)
	for _, library := range libraries {
		s := &service{library: library, trace: trace, keys: stringKeys(library, int(slices.Max(trace))+1)}
		common := products(d, entriesFor(t, d, library))
		common.link, common.loadTime, common.onLoad = l, 2*time.Millisecond, func(keys int) { s.loads.Add(int64(keys)) }
		t.tiers = nil
		for range 4 {
			s.instances = append(s.instances, open(t, library, common))
		}
		s.replay()
		services = append(services, s)
	}
	return services
}

// replay serves the whole trace, with 256 callers.
func (s *service) replay() {
	var next atomic.Int64
	harness.Together(256, func(int) {
		ctx, cancel := newRequest()
		defer cancel()
		for n := int(next.Add(1)); n < len(s.trace); n = int(next.Add(1)) {
			s.request(ctx, n)
		}
	})
}

func isWrite(n int) bool { return n%101 == 0 }

func (s *service) request(ctx context.Context, n int) {
	cache, key := s.instances[n%len(s.instances)], s.keys[s.trace[n%len(s.trace)]]
	if isWrite(n) {
		must(cache.invalidate(ctx, key))
	} else {
		got(cache.get(ctx, key))
	}
}

func serviceScenarios(d deployment) []scenario {
	trace := sync.OnceValue(func() []int32 {
		if *traces != "" {
			return readTrace("orm-busy")[:traceLength/2]
		}
		return zipf(1.01, 100_000, traceLength/2)
	})
	return []scenario{
		{"Service/256-callers", func(t *trial) {
			// Parts of a trace differ too much for turns of a fixed time.
			services := newServices(t, d, trace(), tiercache, rueidisAside, bareTiers)
			for range *rounds {
				for _, s := range services {
					runtime.GC()
					start := time.Now()
					s.replay()
					t.report(s.library, float64(time.Since(start))/float64(len(s.trace)), "ns/op")
				}
			}
		}},
		{"Service/50k-a-second", func(t *trial) {
			serviceLatency(t, newServices(t, d, trace(), tiercache, rueidisAside, bareTiers), 50_000)
		}},
		{"Service/source-loads", func(t *trial) { sourceLoads(t, newServices(t, d, trace(), tiercache, tiercacheNoLag, rueidisAside)) }},
	}
}

func serviceLatency(t *trial, services []*service, rate int) {
	length := 10 * *slice
	requests := rate / 1000 * int(length.Milliseconds())
	for round := range *rounds {
		for _, s := range services {
			runtime.GC()
			latencies := make([]time.Duration, requests)
			atRate(rate, length, func(ctx context.Context, n int, due time.Time) {
				s.request(ctx, round*requests+n)
				latencies[n] = time.Since(due)
			})
			t.report(s.library, float64(percentile(latencies, 0.99)), "p99-ns")
		}
	}
}

// sourceLoads counts the keys loaded for each hundred writes. It times nothing, so the
// services run side by side. Counting starts after twice the default SourceLag, by when
// the reloads that it causes have reached their steady rate.
func sourceLoads(t *trial, services []*service) {
	const rate = 10_000
	settling, counting := 100**slice, 50**slice
	harness.Together(len(services), func(i int) {
		s, first := services[i], rate/1000*int(settling.Milliseconds())
		atRate(rate, settling, func(ctx context.Context, n int, _ time.Time) { s.request(ctx, n) })
		s.loads.Store(0)
		var writes atomic.Int64
		atRate(rate, counting, func(ctx context.Context, n int, _ time.Time) {
			if isWrite(first + n) {
				writes.Add(1)
			}
			s.request(ctx, first+n)
		})
		t.report(s.library, 100*float64(s.loads.Load())/float64(writes.Load()), "loads/100-writes")
	})
}

// atRate is an open loop: each request starts when it is due, in steps of a
// millisecond, whether or not earlier ones have finished.
func atRate(perSecond int, length time.Duration, request func(ctx context.Context, n int, due time.Time)) {
	var wg sync.WaitGroup
	sleep, release := exactSleeper()
	defer release()
	start, perStep := time.Now(), perSecond/1000
	for step := range int(length.Milliseconds()) {
		due := start.Add(time.Duration(step) * time.Millisecond)
		sleep(time.Until(due))
		for i := range perStep {
			wg.Go(func() {
				ctx, cancel := newRequest()
				defer cancel()
				request(ctx, step*perStep+i, due)
			})
		}
	}
	wg.Wait()
}

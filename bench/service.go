package main

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/testkit/harness"
)

// A service is four instances of one library, in front of a source that takes 2 ms.
// Each L1 holds a tenth of the keys, and one request in a hundred is a write.
type service struct {
	library   string
	instances []instance[string]
	keys      []string
	trace     []int32
	loads     atomic.Int64
}

func newService(t *trial, d deployment, library string, trace []int32) *service {
	s := &service{library: library, trace: trace, keys: stringKeys(library, int(slices.Max(trace))+1)}
	for range 4 {
		s.instances = append(s.instances, open(t, library, setup[string]{
			redis: d, entries: len(s.keys) / 10, spell: asIs, loadTime: 2 * time.Millisecond,
			onLoad: func(keys int) { s.loads.Add(int64(keys)) },
		}))
	}
	s.replay()
	return s
}

// replay serves the whole trace, with 256 callers.
func (s *service) replay() {
	var next atomic.Int64
	harness.Together(256, func(int) {
		for n := int(next.Add(1)); n < len(s.trace); n = int(next.Add(1)) {
			s.request(n)
		}
	})
}

func isWrite(n int) bool { return n%101 == 0 }

// loadsInOrder is what a perfect cache loads if it serves some requests one by one.
func loadsInOrder(trace []int32, outdated map[int32]bool, first, count int) (loads int) {
	for n := first; n < first+count; n++ {
		key := trace[n%len(trace)]
		if !isWrite(n) && outdated[key] {
			loads++
		}
		outdated[key] = isWrite(n)
	}
	return loads
}

func (s *service) request(n int) {
	cache, key := s.instances[n%len(s.instances)], s.keys[s.trace[n%len(s.trace)]]
	if isWrite(n) {
		must(cache.invalidate(key))
	} else {
		got(cache.get(key))
	}
}

func serviceScenarios(d deployment) []scenario {
	name, trace := "zipf", zipf(1.01, 100_000, 1<<19)
	if *traces != "" {
		name, trace = "orm-busy", readTrace("orm-busy")
	}
	both := func(t *trial) []*service {
		return []*service{newService(t, d, tiercache, trace), newService(t, d, rueidisAside, trace)}
	}
	scenarios := []scenario{{"Service/" + name + "/256-callers", func(t *trial) {
		// Parts of a trace differ too much for turns of a fixed time.
		services := both(t)
		for range min(*rounds, 3) {
			for _, s := range services {
				runtime.GC()
				start := time.Now()
				s.replay()
				t.report(s.library, float64(time.Since(start))/float64(len(trace)), "ns/op")
			}
		}
	}}}
	for _, rate := range []int{50_000, 100_000} {
		scenarios = append(scenarios, scenario{fmt.Sprintf("Service/%s/%dk-a-second", name, rate/1000), func(t *trial) {
			services, outdated := both(t), map[int32]bool{}
			loadsInOrder(trace, outdated, 0, len(trace))
			for round := range *rounds {
				t.report("in-order", float64(loadsInOrder(trace, outdated, round*rate, rate)), "loads")
				for _, s := range services {
					runtime.GC()
					s.loads.Store(0)
					latencies := make([]time.Duration, rate)
					atRate(rate, time.Second, func(n int, due time.Time) {
						s.request(round*rate + n)
						latencies[n] = time.Since(due)
					})
					t.report(s.library, float64(percentile(latencies, 0.99)), "p99-ns")
					t.report(s.library, float64(s.loads.Load()), "loads")
				}
			}
		}})
	}
	return scenarios
}

// atRate is an open loop: each request starts when it is due, in steps of a
// millisecond, whether or not earlier ones have finished.
func atRate(perSecond int, length time.Duration, request func(n int, due time.Time)) {
	var wg sync.WaitGroup
	start, perStep := time.Now(), perSecond/1000
	for step := range int(length.Milliseconds()) {
		due := start.Add(time.Duration(step) * time.Millisecond)
		time.Sleep(time.Until(due))
		for i := range perStep {
			wg.Go(func() { request(step*perStep+i, due) })
		}
	}
	wg.Wait()
}

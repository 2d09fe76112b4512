package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

// A trial is one run of a scenario.
type trial struct {
	redistest.Scope
	name   string
	mu     sync.Mutex // guards series
	series []*series
	tiers  []any // the L1s of bareTiers
}

// A series is the samples of one figure for one library.
type series struct {
	scenario, library, unit string
	samples                 []float64
}

func (s *series) median() float64 { return percentile(s.samples, 0.5) }

func percentile[T float64 | time.Duration](samples []T, p float64) T {
	slices.Sort(samples)
	return samples[int(p*float64(len(samples)-1)+0.5)]
}

func (t *trial) report(library string, value float64, unit string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Printf("Benchmark%s/lib=%s 1 %g %s\n", t.name, library, value, unit)
	i := slices.IndexFunc(t.series, func(s *series) bool { return s.library == library && s.unit == unit })
	if i < 0 {
		i, t.series = len(t.series), append(t.series, &series{scenario: t.name, library: library, unit: unit})
	}
	t.series[i].samples = append(t.series[i].samples, value)
}

// A contender is a library, ready to do the n-th operation of a scenario.
type contender struct {
	library string
	do      func(ctx context.Context, n int)
}

type requestValue int

// newRequest returns a context as a handler gets it: a deadline beneath six values.
func newRequest() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	for key := range requestValue(6) {
		ctx = context.WithValue(ctx, key, key)
	}
	return ctx, cancel
}

// race gives the contenders short turns, so that a drift in the machine's speed falls
// on all of them. It reports wall time per operation, over all callers together.
// Callers take operation numbers in runs of stride, so that counting costs little.
func (t *trial) race(callers, stride int, contenders []contender) {
	counts := make([]atomic.Int64, len(contenders))
	for round := -1; round < *rounds; round++ { // the first is a warm-up
		for i, c := range contenders {
			runtime.GC()
			var stop atomic.Bool
			before, start := counts[i].Load(), time.Now()
			time.AfterFunc(*slice, func() { stop.Store(true) })
			harness.Together(callers, func(int) {
				ctx, cancel := newRequest()
				defer cancel()
				for !stop.Load() {
					end := int(counts[i].Add(int64(stride)))
					for n := end - stride; n < end; n++ {
						c.do(ctx, n)
					}
				}
			})
			if round >= 0 {
				t.report(c.library, float64(time.Since(start))/float64(counts[i].Load()-before), "ns/op")
			}
		}
	}
}

// Package harness has what the tests and benchmarks of several packages need.
package harness

import (
	"runtime"
	"sync"
)

// Together runs work on count goroutines, and waits for them.
func Together(count int, work func(i int)) {
	var wg sync.WaitGroup
	for i := range count {
		wg.Go(func() { work(i) })
	}
	wg.Wait()
}

// HeapInUse returns the bytes of live heap, not counting what pools hold.
func HeapInUse() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // a sync.Pool survives one collection
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

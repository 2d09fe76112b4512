package flight

import (
	"sync/atomic"
	"unsafe"
)

// Counters are the figures of one cache. tier.Stats documents them.
type Counters struct {
	L1Hits StripedCounter

	L2Hits, Coalesced, StandIns               atomic.Uint64
	Loads, LoadedKeys, LoadErrors, LeaseWaits atomic.Uint64
	LoadTime, Queued                          atomic.Int64
	Shed, Abandoned                           atomic.Uint64
	Refreshes, RefreshErrors, RefreshesShed   atomic.Uint64
	Published, Sets, Unpublished              atomic.Uint64
	L2Errors, Mismatched, Undecodable         atomic.Uint64
	Oversized, Lossy, Untrackable             atomic.Uint64
}

// StripedCounter spreads its writers over cache lines, so that hits on several
// cores do not fight over one.
type StripedCounter [64]struct {
	_ [56]byte
	n atomic.Uint64
}

// Add adds n.
func (c *StripedCounter) Add(n uint64) {
	// The address of a local stands for the goroutine, which Go does not identify.
	var local byte
	stack := uint64(uintptr(unsafe.Pointer(&local))) >> 11
	c[stack*0x9E3779B97F4A7C15>>58].n.Add(n)
}

// Load returns the sum.
func (c *StripedCounter) Load() (total uint64) {
	for i := range c {
		total += c[i].n.Load()
	}
	return total
}

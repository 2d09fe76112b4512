package flight

import (
	"cmp"
	"slices"
	"time"
)

const (
	// In a burst of misses the pause between two gathered loads doubles from firstPause. It
	// stops at the time that a load takes, kept within the two other limits.
	firstPause, shortPause, longPause = time.Millisecond, 5 * time.Millisecond, 20 * time.Millisecond

	// maxDerivedBatch is the most keys in a call to a loader that reads caches or names tags,
	// since each of them depends on all that the call uses.
	maxDerivedBatch = 100
)

// gathersLocked reports whether f may share a call to LoadMany with other callers' keys.
func (t *Table[K, V]) gathersLocked(f *flight[K, V]) bool {
	return t.canGather() && f.inline == nil && !f.paced() && f.current && t.failures[f.Name] == nil
}

func (t *Table[K, V]) canGather() bool {
	return t.LoadMany != nil && !t.InheritValues && !t.traits.Derives.Load()
}

// pausedUntilLocked returns when a flight that could have a slot should take it. A lone miss
// does not wait. One that closely follows another does, for as long as more may be on their way.
func (t *Table[K, V]) pausedUntilLocked(f *flight[K, V]) time.Duration {
	q := &t.queue
	onTheirWay := t.inState[claiming]
	if t.forecast.misses > 0 {
		onTheirWay += t.inState[reading]
	}
	if q.busy+onTheirWay == 0 || f.keys > 1 || f.admission != firstTime || t.inState[queued] >= t.MaxBatch || !t.gathersLocked(f) {
		return 0
	}
	return q.lastStart + q.pause
}

func (t *Table[K, V]) resumeInLocked(d time.Duration) {
	if t.queue.timer != nil {
		t.queue.timer.Reset(d)
		return
	}
	t.queue.timer = time.AfterFunc(d, func() {
		t.mu.Lock()
		defer t.unlock()
	})
}

// paceGatheringLocked sets the pause after a load that starts now.
func (t *Table[K, V]) paceGatheringLocked(flights []*flight[K, V], now time.Duration) {
	q := &t.queue
	if flights[0].call != flights[len(flights)-1].call && now-q.lastStart < 2*longPause {
		q.pause = min(2*q.pause, max(shortPause, min(time.Duration(t.loadTime.Load()), longPause)))
	} else {
		q.pause = firstPause
	}
	q.lastStart = now
	q.starts++
}

// gatherLocked returns a queued flight, and those that are to be loaded with it.
func (t *Table[K, V]) gatherLocked(first *flight[K, V]) []*flight[K, V] {
	flights, limit, gathers := []*flight[K, V]{first}, t.MaxBatch, t.gathersLocked(first)
	if t.LoadMany == nil || first.keys == 1 && !gathers {
		return flights
	}
	if t.traits.Derives.Load() {
		limit = min(limit, maxDerivedBatch)
	}
	// One changed key would send the whole call to the primary, if the loader asks.
	apart := t.SourceLag > 0 && (t.traits.AsksChanges.Load() || t.loadTime.Load() == 0)
	reads, mostReads := 1.0, t.queue.limit.perLoad(t.MaxLoads)
	newestFirst := first != first.list.front
	for r := range t.queue.lists {
		f := t.queue.lists[r].front
		if newestFirst {
			f = t.queue.lists[r].back
		}
		for scanned := 0; f != nil && len(flights) < limit && scanned/2 < limit; scanned++ {
			another := f.call != first.call && f.call != flights[len(flights)-1].call
			related := f.call == first.call || gathers && t.gathersLocked(f) && (!another || reads+1 <= mostReads)
			if f != first && related && (!apart || f.changed == first.changed) {
				flights = append(flights, f)
				if another {
					reads++
				}
			}
			if newestFirst {
				f = f.prev
			} else {
				f = f.next
			}
		}
	}
	slices.SortFunc(flights, func(a, b *flight[K, V]) int { return cmp.Compare(a.serial, b.serial) })
	return flights
}

package flight

import (
	"container/heap"
	"math"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
)

const (
	// maxOutageKeys bounds the keys that wait their turn.
	maxOutageKeys  = 200_000
	maxOutageBatch = 100
)

// An outage spreads the reloads of warm keys over the time that they may still be served.
// While Redis is out of reach every warm key needs one, and no lease holds back other
// processes. It is guarded by the table's mu.
type outage[K comparable, V any] struct {
	pending   reloadHeap[K, V]
	scheduled map[string]bool // the names in pending
	arrivals  uint64
	active    int // paced flights

	// Up to loads calls of batch keys each are in progress. Both are as of sizedAt.
	loads, batch int
	sizedAt      time.Duration
}

// A pendingReload is a key that has been read under the outage rule.
type pendingReload[K comparable, V any] struct {
	entry.Address[K]
	entry   *entry.Entry[K, V]
	due     time.Duration // when it can no longer be served, less a margin
	arrival uint64        // the hotter a key, the sooner it is read
}

func (o *outage[K, V]) schedule(t *Table[K, V], a *entry.Address[K], e *entry.Entry[K, V]) {
	if o.scheduled[a.Name] || len(o.pending) >= maxOutageKeys || t.backingOffLocked(a.Name, t.Trust.Now()) != nil {
		return
	}
	if o.scheduled == nil {
		o.scheduled, o.sizedAt = map[string]bool{}, -time.Hour
	}
	o.scheduled[a.Name] = true
	o.arrivals++
	limit := t.Trust.KnownRight(e.Value.AsOf, t.Trust.Proof()) + t.group.OutageStaleness - t.group.OutageStaleness/10
	heap.Push(&o.pending, &pendingReload[K, V]{*a, e, min(limit, e.Value.Expires), o.arrivals})
}

// paceLocked starts the reloads whose turn has come.
func (t *Table[K, V]) paceLocked() {
	o := &t.outage
	if len(o.pending) == 0 {
		return
	}
	at := t.Moment()
	if at.Now-o.sizedAt >= PollInterval {
		t.sizeOutageLocked(at.Now)
	}
	for len(o.pending) > 0 && o.active <= (o.loads-1)*o.batch {
		t.calls++
		from := origin[K, V]{call: t.calls, keys: o.batch, batch: o.batch > 1}
		for started := 0; started < o.batch && len(o.pending) > 0; {
			next := heap.Pop(&o.pending).(*pendingReload[K, V])
			delete(o.scheduled, next.Name)
			if t.Judge(next.entry, at, 0) == entry.Doubtful && t.refreshableLocked(&next.Address, next.entry) {
				t.startRefreshLocked(&next.Address, next.entry, entry.Doubtful, from, at.Now)
				started++
			}
		}
	}
	if len(o.pending) == 0 {
		o.pending, o.scheduled = nil, nil // neither ever shrinks
	}
}

// sizeOutageLocked finds the fewest keys at once that get each key reloaded in time.
func (t *Table[K, V]) sizeOutageLocked(now time.Duration) {
	const steps = 32
	o, step := &t.outage, t.group.OutageStaleness/steps
	var dueWithin [steps]int
	for _, r := range o.pending {
		dueWithin[min(max((r.due-now)/step, 0), steps-1)]++
	}
	keys, atOnce := 0, 0.0
	for i, count := range dueWithin {
		keys += count
		atOnce = max(atOnce, float64(keys)*float64(t.loadTime.Load())/(float64(step)*(float64(i)+0.5)))
	}
	o.batch, o.sizedAt = 1, now
	if t.canGather() {
		o.batch = min(max(int(math.Ceil(atOnce/fewLoads)), 1), t.MaxBatch, maxOutageBatch)
	}
	o.loads = min(max(int(math.Ceil(atOnce/float64(o.batch))), fewLoads), t.MaxLoads)
}

// A reloadHeap has the key that is due first on top.
type reloadHeap[K comparable, V any] []*pendingReload[K, V]

func (h reloadHeap[K, V]) Len() int      { return len(h) }
func (h reloadHeap[K, V]) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *reloadHeap[K, V]) Push(x any)   { *h = append(*h, x.(*pendingReload[K, V])) }

func (h reloadHeap[K, V]) Less(i, j int) bool {
	return h[i].due < h[j].due || h[i].due == h[j].due && h[i].arrival < h[j].arrival
}

func (h *reloadHeap[K, V]) Pop() any {
	last := (*h)[len(*h)-1]
	(*h)[len(*h)-1] = nil
	*h = (*h)[:len(*h)-1]
	return last
}

package flight

import "time"

// fewLoads is how many loads of a cache may always run at once, if MaxLoads allows.
const fewLoads = 4

// A limit is how many slots are in use at most. It is MaxLoads, unless the source has less room
// than that, as a small pool of connections has. Loads would then queue inside the source,
// first in, first out, until each one took longer than its callers can wait.
type limit struct {
	slots    float64       // from fewLoads to MaxLoads
	unloaded time.Duration // about how long a load takes that starts among few others
}

// adaptLocked takes a slot away after each load that ends while loads are slow for their callers, and
// also slow for this source. Any other load gives back a quarter of one.
func (t *Table[K, V]) adaptLocked(j *job[K, V], took time.Duration) {
	l, usual, patience := &t.queue.limit, time.Duration(t.loadTime.Load()), time.Duration(0)
	if j.among <= fewLoads {
		l.unloaded = smooth(l.unloaded, took)
	}
	for _, f := range j.flights {
		patience = max(patience, f.wantedBy-f.started)
	}
	if usual > patience/2 && usual > 2*l.unloaded {
		l.slots = max(l.slots-1, fewLoads)
	} else {
		l.slots += 0.25
	}
	l.slots = min(l.slots, float64(t.MaxLoads))
}

// smooth moves an average, which is zero at first, toward a sample.
func smooth(average, sample time.Duration) time.Duration {
	if average == 0 {
		average = sample
	}
	return max(average+(sample-average)/4, 1)
}

package flight

import (
	"math"
	"time"
)

const (
	// fewLoads is how many loads of a cache may always run at once, if MaxLoads allows.
	fewLoads = 4
	// calmTime is how long loads must have been quick before a limit is lifted.
	calmTime = 5 * time.Second
)

// A limit keeps a storm out of a source that has less room than MaxLoads and MaxBatch allow, as
// a small pool of connections has. Loads would queue inside it, first in, first out, until each
// took longer than its callers can wait. It counts reads, of which a gathered load has several.
type limit struct {
	reads    float64       // that may be loading at once; at least 1, and infinite when all is well
	loading  int           // reads in the jobs
	unloaded time.Duration // about how long a load takes that starts among few others
	slowAt   time.Duration
}

// perLoad is how many reads a load may gather. The square root leaves as many loads side by
// side, for a source whose number of connections is not known.
func (l *limit) perLoad(maxLoads int) float64 {
	return max(math.Sqrt(l.reads), l.reads/float64(maxLoads))
}

// adaptLocked changes the limit at the end of a job. A source that is as slow with few loads as
// with many is not overloaded, and nor is one that answers in time.
func (t *Table[K, V]) adaptLocked(j *job[K, V], now time.Duration) {
	l, usual, took, patience := &t.queue.limit, time.Duration(t.loadTime.Load()), now-j.began, time.Duration(0)
	if j.among <= fewLoads {
		l.unloaded = smooth(l.unloaded, took)
	}
	for _, f := range j.flights {
		patience = max(patience, t.queue.wantedBy(f, now)-f.started)
	}
	switch reads, slow := float64(j.reads), usual > max(patience/2, 2*l.unloaded); {
	case slow && took > patience-patience/8:
		l.reads, l.slowAt = max(min(l.reads, float64(l.loading))-reads/2, 1), now
	case slow && !math.IsInf(l.reads, 1): // near the right limit, so it grows gently
		l.reads, l.slowAt = min(l.reads, float64(l.loading))+reads/32, now
	case now-l.slowAt < calmTime:
		l.reads += reads / 4
	default:
		l.reads = math.Inf(1)
	}
	l.loading -= j.reads
}

// smooth moves an average, which is zero at first, toward a sample.
func smooth(average, sample time.Duration) time.Duration {
	if average == 0 {
		average = sample
	}
	return max(average+(sample-average)/4, 1)
}

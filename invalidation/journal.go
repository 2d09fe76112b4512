package invalidation

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// journalSpan is how long a failover may take and still be made good.
const journalSpan = time.Minute

// A journal remembers what was published lately.
type journal struct {
	mu      sync.Mutex
	records []record // oldest first
	bytes   int      // of records; at most maxRememberedBytes
	// widened stands for the records that did not fit, each with its latest time.
	widened map[target]time.Duration
}

type record struct {
	at      time.Duration
	targets []target
}

// record keeps targets, which the caller no longer changes.
func (j *journal) record(now time.Duration, targets []target) {
	if len(targets) == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.records = append(j.records, record{now, targets})
	for _, t := range targets {
		j.bytes += t.bytes()
	}
	j.trimLocked(now)
}

func (j *journal) trimLocked(now time.Duration) {
	for len(j.records) > 0 && (j.bytes > maxRememberedBytes || now-j.records[0].at > journalSpan) {
		oldest := j.records[0]
		j.records[0] = record{}
		j.records = j.records[1:]
		if j.widened == nil {
			j.widened = map[target]time.Duration{}
		}
		for i, t := range oldest.targets {
			j.bytes -= t.bytes()
			if i == 0 || t.cache != oldest.targets[i-1].cache {
				j.widened[t.widened()] = oldest.at
			}
		}
	}
	maps.DeleteFunc(j.widened, func(_ target, at time.Duration) bool { return now-at > journalSpan })
}

func (j *journal) empty(now time.Duration) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.trimLocked(now)
	return len(j.records)+len(j.widened) == 0
}

// take empties the journal, and returns what was in it.
func (j *journal) take(now time.Duration) []target {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.trimLocked(now)
	targets := slices.Collect(maps.Keys(j.widened))
	for _, r := range j.records {
		targets = append(targets, r.targets...)
	}
	j.records, j.widened, j.bytes = nil, nil, 0
	return targets
}

package flight

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/backoff"
	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
)

var (
	readBackoff    = backoff.Backoff{Min: 200 * time.Millisecond, Max: 2 * time.Second}
	refreshBackoff = backoff.Backoff{Min: 200 * time.Millisecond, Max: 20 * time.Second}
)

const (
	failureMemory = time.Minute // after which a failure is no longer one of a row
	maxFailures   = 10_000      // keys whose failures are remembered
)

// A failure is a key's run of failed loads.
type failure struct {
	count int
	at    time.Duration

	// From the second in a row, reads get err until then, unless one of the names changes.
	err   error
	until time.Duration
	names []bus.Name
	mark  *bus.Mark
}

// noteResultLocked counts a landing flight's failure, or ends its key's run of them.
func (t *Table[K, V]) noteResultLocked(f *flight[K, V]) {
	switch {
	case f.entry != nil || f.own != nil:
		delete(t.failures, f.Name)
		return
	case !f.failed || f.fenced:
		return
	}
	now := t.Trust.Now()
	run := t.failures[f.Name]
	if run == nil || now-run.at > failureMemory {
		t.makeRoomLocked(now)
		run = new(failure)
		t.failures[f.Name] = run
	}
	run.count++
	run.at = now
	if run.count > 1 && f.inline == nil { // GetOrLoad's function says nothing of the cache's loader
		run.err, run.until = f.err, now+readBackoff.After(run.count-1)
		run.names, run.mark = entry.TagNames(slices.Clip(f.uses), f.Tags), f.mark
	}
}

func (t *Table[K, V]) makeRoomLocked(now time.Duration) {
	if t.failures == nil {
		t.failures = map[string]*failure{}
	}
	if len(t.failures) >= maxFailures {
		maps.DeleteFunc(t.failures, func(_ string, run *failure) bool { return now >= run.until || rand.N(2) == 0 })
	}
}

// backingOffLocked returns the error that a read of the key gets in place of a load, if any.
func (t *Table[K, V]) backingOffLocked(name string, now time.Duration) error {
	run := t.failures[name]
	if run == nil || now >= run.until || len(run.names) > 0 && t.group.Changes.Since(run.mark, run.names) {
		return nil
	}
	return run.err
}

package flight

import (
	"time"

	"github.com/tiercache/tiercache/internal/keyspace"
)

const (
	// MaxQueued is how many reads may wait for a slot. Keys that are known to be in use have
	// as much room again.
	MaxQueued = 10_000
	// keysPerRead is how many keys of a batch count as one read.
	keysPerRead = 32
	// renewInterval lets two renewals in a row fail without the lease lapsing.
	renewInterval = keyspace.LeaseTime / 4
)

// A rank says which list of the queue a flight waits in.
type rank uint8

const (
	nested   rank = iota // a loader waits for it, and holds a slot meanwhile
	known                // several callers wait for it, or it was cached or changed lately
	ordinary             // it may be one of a flood of keys that do not exist
	bulk                 // it is one of a large batch with no deadline, which gets every fourth slot
	rankCount
)

// An admission says whether a flight has been at the head of the queue, and left to claim again.
type admission uint8

const (
	firstTime  admission = iota
	readmitted           // it returns to the head
	reserved             // the same, and a slot is kept for it meanwhile
)

// A queue owns a cache's slots, one for each call to its loaders. It is guarded by the table's mu.
type queue[K comparable, V any] struct {
	lists  [rankCount]list[K, V]
	weight int // of the flights in lists; a lone read weighs keysPerRead

	slots int
	limit limit
	// busy counts the jobs, and the slots that are reserved. It is above slots only by
	// nested flights that run in the place of blocked jobs.
	busy    int
	blocked int // jobs that wait for a read of their own

	// A caller may leave long before its deadline, as when an HTTP client hangs up. patience is
	// about how long such callers have waited, and it holds until some time after the last.
	patience, patienceUntil time.Duration

	starts             uint
	lastStart, lastEnd time.Duration
	pause              time.Duration // after lastStart, during which lone keys gather
	timer              *time.Timer   // for the end of the pause
}

func (f *flight[K, V]) weight() int { return max(keysPerRead/f.keys, 1) }

func (q *queue[K, V]) hasRoom(busy int) bool {
	return busy < q.slots && (busy < fewLoads || float64(q.limit.loading) < q.limit.reads)
}

// enqueueLocked parks a flight that needs a slot, or sheds it.
func (t *Table[K, V]) enqueueLocked(f *flight[K, V]) {
	q, now := &t.queue, t.Trust.Now()
	q.cancelReservation(f)
	f.queuedAt = now
	t.Counters.Queued.Add(1)
	q.weight += f.weight()
	if f.admission != firstTime {
		f.rank = min(f.rank, known)
		q.lists[f.rank].insert(f, q.lists[f.rank].front)
	} else {
		q.lists[f.rank].insert(f, nil)
	}

	room := [rankCount]int{known: 2 * MaxQueued, ordinary: MaxQueued}[f.rank]
	parked := t.parkLocked(f, now)
	switch {
	case !parked || f.admission != firstTime || f.paced():
	case f.waiters == 0 && !q.hasRoom(q.busy):
		t.abandonLocked(f)
	case room > 0 && q.weight > room*keysPerRead:
		t.Counters.Shed.Add(1)
		t.dropLocked(f, t.Errorf("%w", ErrOverloaded))
	}
}

func (t *Table[K, V]) dequeueLocked(f *flight[K, V]) {
	f.list.remove(f)
	t.queue.weight -= f.weight()
	t.Counters.Queued.Add(-1)
}

// abandonLocked drops a queued flight that nobody waits for.
func (t *Table[K, V]) abandonLocked(f *flight[K, V]) {
	if f.replaces != nil {
		t.Counters.RefreshesShed.Add(1)
	} else {
		t.Counters.Abandoned.Add(1)
	}
	t.dropLocked(f, nil)
}

// promote gives a flight a rank, unless it has a better one.
func (q *queue[K, V]) promote(f *flight[K, V], to rank) {
	if to >= f.rank {
		return
	}
	f.rank = to
	if f.state == queued {
		f.list.remove(f)
		q.lists[to].insert(f, nil)
	}
}

func (q *queue[K, V]) cancelReservation(f *flight[K, V]) {
	if f.admission == reserved {
		f.admission = readmitted
		q.busy--
	}
}

func (q *queue[K, V]) noteHangUp(waited, now time.Duration) {
	q.patience = smooth(q.patience, waited)
	q.patienceUntil = now + 2*q.patience
}

// wantedBy returns when f's callers are likely to have left.
func (q *queue[K, V]) wantedBy(f *flight[K, V], now time.Duration) time.Duration {
	if now < q.patienceUntil && f.replaces == nil {
		return min(f.wantedBy, f.started+q.patience)
	}
	return f.wantedBy
}

// next returns the flight that should have a slot now, if any. Each list is first in, first
// out, until its oldest flight has used up half of the time that its callers can spare.
// Serving such flights would only make every later one as late, so the newest go first.
func (q *queue[K, V]) next(now, loadTime time.Duration) *flight[K, V] {
	// Loaders that read their own cache could fill every slot, and wait for a free one.
	if f := q.lists[nested].front; f != nil && q.hasRoom(q.busy-q.blocked) {
		return f
	}
	if !q.hasRoom(q.busy) {
		return nil
	}
	order := [...]rank{known, ordinary, bulk}
	if q.starts%4 == 0 {
		order = [...]rank{known, bulk, ordinary}
	}
	for _, r := range order {
		switch oldest := q.lists[r].front; {
		case oldest == nil:
		case r != bulk && oldest.admission == firstTime && now-oldest.queuedAt > (q.wantedBy(oldest, now)-loadTime-oldest.queuedAt)/2:
			return q.lists[r].back
		default:
			return oldest
		}
	}
	return nil
}

// dispatchLocked gives out the free slots.
func (t *Table[K, V]) dispatchLocked() {
	for t.queue.weight > 0 {
		now := t.Trust.Now()
		first := t.queue.next(now, time.Duration(t.loadTime.Load()))
		if first == nil {
			return
		}
		if until := t.pausedUntilLocked(first); now < until {
			t.resumeInLocked(until - now)
			return
		}
		t.grantLocked(t.gatherLocked(first), now)
	}
}

// grantLocked gives a slot to flights that can share a call to the loader. A lease is renewed
// only while its loader runs, so that a process with room can take over from one with a
// queue. One may have, so flights that have queued for long claim again first.
func (t *Table[K, V]) grantLocked(flights []*flight[K, V], now time.Duration) {
	first, granting := flights[0], flights[:0]
	t.queue.busy++
	for _, f := range flights {
		if f.bulk {
			t.extendLocked(f, now)
		}
		if now-f.queuedAt > renewInterval {
			t.advanceLocked(f, leaseOld)
		} else {
			t.advanceLocked(f, granted)
		}
		f.admission = firstTime
		if f.state == claiming {
			f.admission = readmitted
		}
		if f.state == loading {
			granting = append(granting, f)
		}
	}
	if len(granting) == 0 {
		first.admission = reserved // or else the whole queue would go and claim again
		return
	}
	t.startJobLocked(granting, now)
}

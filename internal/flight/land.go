package flight

import (
	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/keyspace"
)

// landLocked ends a flight, and puts its entry in L1 unless it was fenced.
func (t *Table[K, V]) landLocked(f *flight[K, V]) {
	// Every announcement before this proof has already had its chance to fence f.
	f.knownRight = t.Trust.KnownRight(f.asOf, t.Trust.Proof())
	current := f.current
	if current {
		t.forgetLocked(f)
	}
	if f.entry != nil {
		t.Seal(&f.entry.Value, f.asOf)
	}
	switch {
	case !current:
		f.fenced = true
	case f.fenced:
		t.L1.Drop(f.Name) // Redis knows of an invalidation whose message has yet to come
	case f.unstored:
		t.L1.Drop(f.Name)
		f.fenced = t.overtaken(f)
	case f.entry != nil:
		f.fenced = t.putLocked(f, f.entry)
	default:
		f.fenced = t.overtaken(f)
	}

	t.noteResultLocked(f)
	if f.replaces != nil {
		t.endRefreshLocked(f)
	}
	if f.remote.Lease == keyspace.Won {
		t.stranded = append(t.stranded, f)
	}
	t.queue.cancelReservation(f)
	if f.timer != nil {
		f.timer.Stop()
	}
	if f.done != nil {
		if !f.answered {
			close(f.early)
		}
		close(f.done)
	}
}

// putLocked puts an entry in L1 for a current flight, unless that has been overtaken.
func (t *Table[K, V]) putLocked(f *flight[K, V], e *entry.Entry[K, V]) (overtaken bool) {
	switch {
	case t.drained != nil:
		return false
	case len(f.Tags)+len(f.uses) == 0:
		t.L1.Put(f.Name, e)
		return false
	}
	t.group.links.RLock()
	defer t.group.links.RUnlock()
	if t.overtaken(f) {
		return true
	}
	t.L1.Put(f.Name, e, ids(entry.TagNames(f.uses[:len(f.uses):len(f.uses)], f.Tags))...)
	return false
}

// overtaken reports whether a tag or a part of f's has been invalidated since f read it. The
// table cannot fence for those, since it knows a flight only by its key.
func (t *Table[K, V]) overtaken(f *flight[K, V]) bool {
	return t.tagsChanged(f) || len(f.uses) > 0 && t.group.Changes.Since(f.usesMark, f.uses)
}

func (t *Table[K, V]) tagsChanged(f *flight[K, V]) bool {
	return len(f.Tags) > 0 && t.group.Changes.Since(f.mark, entry.TagNames(make([]bus.Name, 0, 4), f.Tags))
}

// fence drops keys from L1, and keeps their flights out of it:
//
//  1. A flight reads the old row.
//  2. The row changes, and its invalidation drops the key from L1.
//  3. The flight lands. It is no longer current, so it puts nothing.
//
// Nor can a read that begins after step 2 join it.
func (t *Table[K, V]) fence(names []string) {
	t.mu.Lock()
	defer t.unlock()
	for _, name := range names {
		t.fenceLocked(name)
	}
}

func (t *Table[K, V]) fenceLocked(name string) {
	t.displaceLocked(name)
	t.L1.Drop(name)
	delete(t.failures, name)
}

// displaceLocked takes a key's current flight, if it has one, out of the table.
func (t *Table[K, V]) displaceLocked(name string) {
	f := t.flights[name]
	if f == nil {
		return
	}
	t.forgetLocked(f)
	if f.state == waiting {
		t.dropLocked(f, nil) // nothing would wake it now
	}
}

// registerLocked makes f the current flight of a key that has none.
func (t *Table[K, V]) registerLocked(f *flight[K, V]) { t.flights[f.Name], f.current = f, true }

func (t *Table[K, V]) fenceAll() {
	t.mu.Lock()
	defer t.unlock()
	t.fenceAllLocked()
}

func (t *Table[K, V]) fenceAllLocked() {
	for name := range t.flights {
		t.fenceLocked(name)
	}
	t.L1.Reset()
	t.failures = nil
}

func (t *Table[K, V]) forgetLocked(f *flight[K, V]) {
	const many = 4096
	t.hadMany = t.hadMany || len(t.flights) > many
	delete(t.flights, f.Name)
	f.current = false
	if t.hadMany && len(t.flights) == 0 {
		t.flights, t.hadMany = map[string]*flight[K, V]{}, false // a map never shrinks
	}
}

func (t *Table[K, V]) evict(name string) { t.L1.Drop(name) }

package history

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/tier"
)

// The source's rows are of three kinds, by their keys.
const (
	keyCount, groupCount = 64, 8 // these are cached by key, and are the parts of views

	firstMember, memberCount         = keyCount, 16                  // these are cached in lists, and are invalidated by tag
	firstReplicated, replicatedCount = firstMember + memberCount, 16 // these are read from a replica, and their Sets race

	rowCount = firstReplicated + replicatedCount
)

// A value can be checked from its key and version alone.
type value struct {
	Key, Version int64
	Parts        []int64
	Text         string // long enough to be compressed, for some keys
}

var texts = [...]string{"", strings.Repeat("text ", 900)}

func valueOf(key, version int64) value {
	return value{key, version, []int64{key + version, key * version}, texts[key%16/15]}
}

func absentAt(version int64) bool { return version%7 == 0 }

func tagsOf(key int64) []string { return []string{fmt.Sprint("group", key%groupCount)} }

var errFlaky = errors.New("the source has failed, as it sometimes does")

// A ledger is the source, and the record of which invalidations were delivered.
type ledger [rowCount]struct {
	writing    sync.Mutex
	version    atomic.Int64
	replicated atomic.Int64 // the version on the replica
	// delivered is in order of time and of version. Its first is older than any bound.
	delivered atomic.Pointer[[]delivery]
	recording sync.Mutex
}

type delivery struct {
	version int64
	at      time.Time
}

func (l *ledger) loadMany(_ context.Context, keys []int64) (map[int64]value, error) {
	values := map[int64]value{}
	for _, key := range keys {
		if version := l[key].version.Load(); !absentAt(version) {
			values[key] = valueOf(key, version)
		}
	}
	// Time for a write to overtake the load, and now and then for a bound to pass.
	if time.Sleep(rand.N(8 * time.Millisecond)); rand.N(100) == 0 {
		time.Sleep(2 * maxStaleness)
	}
	if rand.N(50) == 0 {
		return nil, errFlaky
	}
	return values, nil
}

func (l *ledger) load(ctx context.Context, key int64) (value, error) {
	values, err := l.loadMany(ctx, []int64{key})
	if _, found := values[key]; err == nil && !found {
		err = tier.ErrNotFound
	}
	return values[key], err
}

// commit changes a row, which the caller is writing.
func (l *ledger) commit(key int64) value {
	version := l[key].version.Add(1)
	if key >= firstReplicated {
		time.AfterFunc(rand.N(sourceLag/2), func() { raise(&l[key].replicated, version) })
	}
	return valueOf(key, version)
}

func raise(n *atomic.Int64, to int64) {
	for old := n.Load(); old < to && !n.CompareAndSwap(old, to); {
		old = n.Load()
	}
}

// loadReplicated asks the primary after a change if it is careful.
func (l *ledger) loadReplicated(ctx context.Context, key int64, careful bool) (value, error) {
	version := l[key].replicated.Load()
	if careful && tier.RecentlyChanged(ctx) {
		version = l[key].version.Load()
	}
	time.Sleep(rand.N(2 * time.Millisecond))
	if absentAt(version) {
		return value{}, tier.ErrNotFound
	}
	return valueOf(key, version), nil
}

func (l *ledger) recordDelivery(key, version int64) {
	l[key].recording.Lock()
	defer l[key].recording.Unlock()
	var list []delivery
	if old := l[key].delivered.Load(); old != nil {
		list = *old
	}
	if len(list) > 0 && list[len(list)-1].version >= version {
		return
	}
	for len(list) > 1 && time.Since(list[1].at) > 10*outageStaleness {
		list = list[1:]
	}
	list = append(slices.Clip(list), delivery{version, time.Now()})
	l[key].delivered.Store(&list)
}

// deliveredBefore returns the newest version whose invalidation had returned by t.
func (l *ledger) deliveredBefore(key int64, t time.Time) int64 {
	if list := l[key].delivered.Load(); list != nil {
		for _, d := range slices.Backward(*list) {
			if d.at.Before(t) {
				return d.version
			}
		}
	}
	return 0
}

// verify checks one answer against the lowest version that the read may see.
func (l *ledger) verify(key, floor int64, got value, found bool) error {
	current := l[key].version.Load()
	switch {
	case !found:
		for version := floor; version <= current; version++ {
			if absentAt(version) {
				return nil
			}
		}
		return fmt.Errorf("key %d: stale not-found, with versions %d to %d allowed", key, floor, current)
	case got.Key != key || got.Version > current || absentAt(got.Version) ||
		got.Text != texts[key%16/15] || len(got.Parts) != 2 || got.Parts[0] != key+got.Version || got.Parts[1] != key*got.Version:
		return fmt.Errorf("key %d: wrong value %.80v", key, got)
	case got.Version < floor:
		return fmt.Errorf("key %d: stale version %d, with %d to %d allowed", key, got.Version, floor, current)
	}
	got.Parts[0] = -1 // no other caller may see this
	return nil
}

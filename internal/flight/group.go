package flight

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/l1"
)

// PollInterval is the fallback for a holder that dies, or whose word is lost.
const PollInterval = 100 * time.Millisecond

// Shared is what the tables of one Client share.
type Shared struct {
	Remote          Remote // nil without Redis
	Memory          *l1.Store
	Trust           *bus.Trust
	Changes         *bus.Changes
	Logger          *slog.Logger
	OutageStaleness time.Duration
	PollInterval    time.Duration
}

// Group is the tables of one Client. It is the bus's Handler.
type Group struct {
	Shared // it does not change once a table has been added

	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	// links keeps an entry from slipping into L1 between the two halves of an invalidation:
	//
	//	1. A view's flight finds that none of its parts has changed.
	//	2. A part's change is noted, and the entries that use it are dropped.
	//	3. The flight puts the view in L1, where it would stay.
	//
	// Steps 1 and 3 share a read lock, and step 2 waits for the write lock between its note
	// and its drop. It is taken after a table's mu, never before.
	links sync.RWMutex

	mu     sync.RWMutex
	tables map[string]member // replaced, never changed; none is added once ctx has ended
}

// A member is a Table of any type.
type member interface {
	fence(names []string)
	fenceAll()
	evict(name string)
	wake(names []string)
	stop() (drained <-chan struct{})
	counters() *Counters
}

// NewGroup returns a Group with no tables.
func NewGroup(shared Shared) *Group {
	g := &Group{Shared: shared, tables: map[string]member{}}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

func (g *Group) add(name string, table member) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.ctx.Err() != nil:
		return ErrClosed
	case g.tables[name] != nil:
		return errors.New("tier: Config.Name " + name + " is already in use in this Client")
	}
	g.tables = maps.Clone(g.tables)
	g.tables[name] = table
	return nil
}

func (g *Group) members() map[string]member {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.tables
}

// Caches returns the name of each table.
func (g *Group) Caches() []string { return slices.Collect(maps.Keys(g.members())) }

// CountersOf returns a table's figures, or nil if there is no such table.
func (g *Group) CountersOf(cache string) *Counters {
	if table := g.members()[cache]; table != nil {
		return table.counters()
	}
	return nil
}

// Invalidate drops what m names, with all that was built from it, and fences its flights.
func (g *Group) Invalidate(m bus.Message) {
	tables := g.members()
	switch table := tables[m.Cache]; {
	case m.All && m.Cache == "":
		for _, table := range tables {
			table.fenceAll()
		}
	case table == nil:
	case m.All:
		table.fenceAll()
	default:
		table.fence(m.Keys)
	}
	g.dropUsers(m)
}

func (g *Group) dropUsers(m bus.Message) {
	g.links.Lock()
	g.links.Unlock() //nolint:staticcheck // it only waits for the puts that have passed their check
	g.Memory.DropUsers(ids(entry.MessageNames(m))...)
}

func ids(names []bus.Name) []uint64 {
	ids := make([]uint64, len(names))
	for i, name := range names {
		ids[i] = uint64(name)
	}
	return ids
}

// evict takes a part, "<cache>:<key>", out of L1.
func (g *Group) evict(part string) {
	cache, key, _ := strings.Cut(part, ":")
	if table := g.members()[cache]; table != nil {
		table.evict(key)
	}
}

// Released wakes the flights that wait for the leases of m's keys.
func (g *Group) Released(m bus.Message) {
	if table := g.members()[m.Cache]; table != nil {
		table.wake(m.Keys)
	}
}

// Close empties L1, fails the flights that wait, and returns once the others have stored
// their values or released their leases. It does not wait for loaders.
func (g *Group) Close() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	var drained []<-chan struct{}
	for _, table := range g.members() {
		drained = append(drained, table.stop())
	}
	for _, c := range drained {
		<-c
	}
}

// Publish invalidates in every process. After an error it has been done here, and is queued.
func (g *Group) Publish(ctx context.Context, m bus.Message) error {
	switch {
	case len(m.Keys)+len(m.Tags) == 0 && !m.All:
	case g.Remote == nil:
		g.Changes.Apply(m, func() { g.Invalidate(m) })
	default:
		return g.Remote.Publish(ctx, m)
	}
	return nil
}

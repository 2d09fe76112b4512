package scope

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/xfetch"
)

// MaxUses is how many parts and tags one entry may have, those of its parts included.
const MaxUses = 30_000

// Cache is a cache as its loads know it, whatever its types.
type Cache struct {
	Trust     *bus.Trust // the same for all caches of a Client
	Changes   *bus.Changes
	TTL       time.Duration
	SourceLag time.Duration

	// What its loaders have been seen to do. Either applies to every key of a load.
	Derives     atomic.Bool // read a cache, or name a tag
	AsksChanges atomic.Bool // call RecentlyChanged
}

// Load is one call to a loader, as the reads that it makes see it.
type Load struct {
	Cache  *Cache
	Parent *Load      // whose read started it, if that read alone did
	Keys   []string   // as they are spelt
	Names  []bus.Name // under which those keys can be invalidated
	// Block is told 1 when one of the loader's reads begins to wait, and -1 when it stops.
	Block func(change int)

	ended  atomic.Bool     // its context may live on
	awaits map[*Result]int // guarded by waitGraph

	mu      sync.Mutex
	lineage Lineage
	seen    map[xfetch.Use]bool // lineage.Uses, without their stamps
}

// Lineage is what a loader's values were built from.
type Lineage struct {
	Uses        []xfetch.Use // a tag's stamp is zero
	Expires     time.Duration
	Provisional bool          // the part that expires first is
	AsOf        time.Duration // of the part that was last known to be right longest ago
	Unstorable  bool          // a part could not be stored, or could not be read
	Err         error         // a tag was too long
}

// Begin must be called before the loader is.
func (l *Load) Begin() { l.lineage.Expires, l.lineage.AsOf = entry.Never, entry.Never }

// End makes the loader's context an ordinary one.
func (l *Load) End() { l.ended.Store(true) }

// Lineage returns what has been recorded so far. Past MaxUses, it has one use more than that.
func (l *Load) Lineage() Lineage {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lineage
}

// Part is an entry that a loader has read.
type Part struct {
	xfetch.Use
	Tags          []string    // of its key
	Uses          xfetch.Uses // its own
	Expires, AsOf time.Duration
	Provisional   bool
}

// AddPart records a part of a cache, whose times are on that cache's clock. A part from
// another Client only limits the life, since its invalidations go elsewhere.
func (l *Load) AddPart(from *Cache, p Part) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if from.Trust == l.Cache.Trust {
		l.lineage.AsOf = min(l.lineage.AsOf, p.AsOf)
		l.addLocked(p.Use)
		l.addTagsLocked(p.Tags)
		for u := range p.Uses.All() {
			l.addLocked(u)
		}
	} else if p.Expires != entry.Never {
		p.Expires += l.Cache.Trust.Now() - from.Trust.Now()
	}
	if p.Expires < l.lineage.Expires {
		l.lineage.Expires, l.lineage.Provisional = p.Expires, p.Provisional
	}
}

// AddTags records tags that the loader names.
func (l *Load) AddTags(tags []string) {
	l.Cache.Derives.Store(true)
	tags, err := entry.OwnTags(tags)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addTagsLocked(tags)
	if err != nil {
		l.lineage.Err = err
	}
}

// Spoil records that the loader has read something that is not stored.
func (l *Load) Spoil() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lineage.Unstorable = true
}

func (l *Load) addTagsLocked(tags []string) {
	for _, tag := range tags {
		l.addLocked(xfetch.Use{Kind: xfetch.Tag, Name: tag})
	}
}

// addLocked keeps the first stamp of a part that is read twice. If the two differ, the
// entry fails its check in L2, as it should.
func (l *Load) addLocked(u xfetch.Use) {
	if u.Kind != xfetch.Part {
		u = xfetch.Use{Kind: xfetch.Tag, Name: u.Name}
	}
	id := xfetch.Use{Kind: u.Kind, Name: u.Name}
	if l.seen[id] || len(l.seen) > MaxUses {
		return
	}
	if l.seen == nil {
		l.seen = map[xfetch.Use]bool{}
	}
	l.seen[id] = true
	l.lineage.Uses = append(l.lineage.Uses, u)
}

// RecentlyChanged reports whether a source that lags may lack a change to the load's keys,
// or to the tags and parts that are known so far.
func (l *Load) RecentlyChanged() bool {
	l.Cache.AsksChanges.Store(true)
	_, own := l.Cache.LagsUntil(l.Names, l.Cache.Trust.Now())
	_, used := l.Cache.LagsUntil(l.UseNames(), l.Cache.Trust.Now())
	return own || used
}

// LagsUntil reports whether a source that is read at the given time may lack the last change
// to one of the names, and if so, when it will have it.
func (c *Cache) LagsUntil(names []bus.Name, read time.Duration) (_ time.Duration, lags bool) {
	changed, ok := c.Changes.Last(names)
	return changed + c.SourceLag, ok && c.SourceLag > 0 && read < changed+c.SourceLag
}

// UseNames returns the names under which the uses so far can be invalidated.
func (l *Load) UseNames() []bus.Name { return entry.UseNames(nil, l.Lineage().Uses) }

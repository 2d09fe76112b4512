package flight

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/xfetch"
)

// A preparedValue is what a load or a Set has made of one key: a value that is ready for both
// tiers, the loader's own value, or an error.
type preparedValue[K comparable, V any] struct {
	entry.Packed[K, V]
	dependencies
	own *V
	err error

	untrackable bool // it has too many uses to tell whether one has changed
	differs     bool // from the entry that it replaces
}

// dependencies are what a value rests on, beyond its key and its key's tags.
type dependencies struct {
	parts, tags []xfetch.Use
	names       []bus.Name // of both
	mark        *bus.Mark  // taken before any of them was read
	asOf        time.Duration
}

// prepareLoad prepares a loader's values. It calls the application's functions.
func (t *Table[K, V]) prepareLoad(j *job[K, V], flights []*flight[K, V], values []*V, delta time.Duration) []*preparedValue[K, V] {
	lineage := j.Lineage()
	b := dependencies{names: entry.UseNames(nil, lineage.Uses), mark: j.mark, asOf: min(j.began, lineage.AsOf)}
	for _, u := range lineage.Uses {
		if u.Kind == xfetch.Part {
			b.parts = append(b.parts, u)
		} else {
			b.tags = append(b.tags, u)
		}
	}
	results := make([]*preparedValue[K, V], len(flights))
	for i, f := range flights {
		p := t.prepare(&f.Address, values[i], delta, b)
		results[i] = p
		if lineage.Err != nil {
			p.Entry, p.own, p.err = nil, nil, lineage.Err
		}
		if p.Entry == nil {
			continue
		}
		p.Storable = p.Storable && !lineage.Unstorable
		p.Limit(lineage.Expires, lineage.Provisional)
		names := append(t.Names(nil, &f.Address), p.names...)
		caughtUp, lags := t.traits.LagsUntil(names, j.began)
		if lags {
			p.Limit(caughtUp+t.SourceLag, true)
		}
		// Latest keeps this Client's own Publish from outdating the load that follows it. But
		// announcements before Latest may not have been heard. One may be of a part, which L1 has
		// just served. Or it may be of this key, whose value would then have to be provisional.
		p.Envelope.Position = j.mark.Applied
		if len(p.parts) == 0 && (lags || t.SourceLag == 0) {
			p.Envelope.Position = j.mark.Latest
		}
		p.differs = f.replaces != nil && t.changedUnannounced(&f.replaces.Value, &p.Entry.Value, names)
	}
	return results
}

// changedUnannounced reports whether a refresh has found a change that no lag explains.
func (t *Table[K, V]) changedUnannounced(old, now *entry.Item[V], names []bus.Name) bool {
	_, lagged := t.traits.LagsUntil(names, old.Loaded())
	return !old.Provisional && !lagged && t.Differ(old, now)
}

// prepare readies a value, which is nil for a key that the source lacks.
func (t *Table[K, V]) prepare(a *entry.Address[K], v *V, delta time.Duration, b dependencies) *preparedValue[K, V] {
	p := &preparedValue[K, V]{dependencies: b}
	p.Packed, p.err = t.Pack(a, v, delta)
	p.names, p.tags = entry.TagNames(slices.Clip(p.names), p.Tags), slices.Clip(p.tags)
	for _, tag := range p.Tags {
		p.tags = append(p.tags, xfetch.Use{Kind: xfetch.Tag, Name: tag})
	}
	switch {
	case errors.Is(p.err, value.ErrLossy):
		t.countUnstorable(&t.Counters.Lossy, p.err)
		p.Entry, p.own = nil, v
	case errors.Is(p.err, value.ErrTooLarge):
		p.err = fmt.Errorf("%w (MaxValueBytes is %d)", p.err, t.MaxValueBytes)
		t.countUnstorable(&t.Counters.Oversized, p.err)
		p.Entry, p.own = nil, v
	case p.err != nil:
		p.Entry = nil
	case len(p.parts)+len(p.tags) > scope.MaxUses:
		t.countUnstorable(&t.Counters.Untrackable, errTooManyUses)
		p.Storable, p.untrackable = false, true
	default:
		p.Depend(a.Tags, slices.Concat(p.parts, p.tags))
	}
	return p
}

// countUnstorable logs the first value of each kind that is returned and not stored.
func (t *Table[K, V]) countUnstorable(counter *atomic.Uint64, why error) {
	count := counter.Add(1)
	if count == 1 {
		t.group.Logger.Warn("tiercache: a value cannot be stored, so each read of it goes to the source", "cache", t.Cache, "reason", why)
	}
}

// takeLocked makes a prepared value the outcome of a loading flight, and returns the event for that.
func (t *Table[K, V]) takeLocked(f *flight[K, V], p *preparedValue[K, V]) event {
	f.prepared, f.uses, f.usesMark, f.asOf = p, p.names, p.mark, p.asOf
	f.remote.Uses, f.remote.Position = nil, p.Envelope.Position
	switch {
	case p.own != nil:
		f.own, f.source, f.unstored = &ownValue[V]{value: p.own}, FromLoader, true
		return dropped
	case p.err != nil:
		t.Counters.LoadErrors.Add(1)
		f.err, f.failed = t.Errorf("%w", p.err), true
		return dropped
	}
	// Whatever has been applied by now did not touch the value, unless the checks below say so.
	if applied := t.group.Changes.Mark().Applied; f.purpose != write && applied.Count >= p.Envelope.Position.Count {
		p.Envelope.Position = applied
	}
	f.entry, f.source, f.fenced = p.Entry, FromLoader, p.untrackable
	f.unstored = !p.Storable || p.Entry.Value.Expires <= t.Trust.Now() || t.disabled.Load()
	switch {
	case f.unstored || f.purpose != write && (!f.current || t.overtaken(f)):
		f.unstored = true
		return dropped
	case len(p.tags) > 0:
		return lateTagged
	}
	return loaded
}

func (t *Table[K, V]) lifeInRedis(p *preparedValue[K, V]) time.Duration {
	if p.Envelope.NotFound {
		return p.Envelope.Life
	}
	return p.Envelope.Life + t.StaleIfError
}

package entry

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/xfetch"
)

// Address is a key with all that is derived from it. It shares no memory with a caller,
// whose strings may lie in a buffer that is reused once the call returns.
type Address[K comparable] struct {
	Key      K
	RedisKey string
	Name     string // the key's spelling
	Tags     []string
}

// Address calls the application's functions.
func (r *Rules[K, V]) Address(key K) (Address[K], error) {
	name := r.Keys.Spell(key)
	if err := keyspace.CheckKey(name); err != nil {
		return Address[K]{}, fmt.Errorf("key %w", err)
	}
	a := Address[K]{Key: key, RedisKey: r.KeyPrefix + name}
	if r.KeyPrefix == "" {
		a.RedisKey = strings.Clone(name)
	}
	a.Name = a.RedisKey[len(r.KeyPrefix):]
	if text, ok := any(&a.Key).(*string); ok && *text == name {
		*text = a.Name // the commonest key needs no copy of its own
	} else {
		a.Key = r.Keys.Own(key)
	}
	var err error
	if r.Tags != nil {
		a.Tags, err = OwnTags(r.Tags(a.Key))
	}
	return a, err
}

// OwnTags returns a copy of tags, or an error if one is too long.
func OwnTags(tags []string) ([]string, error) {
	own := make([]string, len(tags))
	for i, tag := range tags {
		if err := keyspace.CheckKey(tag); err != nil {
			return nil, fmt.Errorf("tag %w", err)
		}
		own[i] = strings.Clone(tag)
	}
	return own, nil
}

// Names appends the names under which the entry at a can be invalidated.
func (r *Rules[K, V]) Names(to []bus.Name, a *Address[K]) []bus.Name {
	return TagNames(append(to, bus.KeyName(r.Cache, a.Name), bus.CacheName(r.Cache)), a.Tags)
}

// NamesOf returns every name under which an entry can be invalidated.
func (r *Rules[K, V]) NamesOf(a *Address[K], e *Entry[K, V]) []bus.Name {
	return UseNames(r.Names(nil, a), slices.Collect(e.Value.Uses().All()))
}

// MessageNames returns the names that a message invalidates.
func MessageNames(m bus.Message) []bus.Name {
	names := TagNames(make([]bus.Name, 0, len(m.Tags)+len(m.Keys)+1), m.Tags)
	for _, key := range m.Keys {
		names = append(names, bus.KeyName(m.Cache, key))
	}
	if m.All {
		names = append(names, bus.CacheName(m.Cache))
	}
	return names
}

// TagNames appends the names of tags.
func TagNames(to []bus.Name, tags []string) []bus.Name {
	for _, tag := range tags {
		to = append(to, bus.TagName(tag))
	}
	return to
}

// UseNames appends the names under which uses can be invalidated.
func UseNames(to []bus.Name, uses []xfetch.Use) []bus.Name {
	var caches map[string]bool
	for _, u := range uses {
		if u.Kind != xfetch.Part {
			to = append(to, bus.TagName(u.Name))
			continue
		}
		cache, key, _ := strings.Cut(u.Name, ":")
		to = append(to, bus.KeyName(cache, key))
		if caches == nil {
			caches = map[string]bool{}
		}
		caches[cache] = true
	}
	for cache := range caches {
		to = append(to, bus.CacheName(cache))
	}
	return to
}

// Part returns the use by which a view refers to the entry at a.
func (r *Rules[K, V]) Part(a *Address[K], stamp uint64) xfetch.Use {
	return xfetch.Use{Kind: xfetch.Part, Name: r.Cache + ":" + a.Name, Stamp: stamp}
}

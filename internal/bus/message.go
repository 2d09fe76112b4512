package bus

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/keyspace"
)

// Message says what to invalidate. It converts to and from invalidation.Message.
type Message struct {
	Prefix, Cache string
	Keys, Tags    []string
	All           bool
}

// WithinLimits returns m without the keys and tags that are too long, under which
// nothing can be cached, and an error if there were any.
func (m Message) WithinLimits() (Message, error) {
	var keyErr, tagErr error
	m.Keys, keyErr = withinLimit("key", m.Keys)
	m.Tags, tagErr = withinLimit("tag", m.Tags)
	return m, errors.Join(keyErr, tagErr)
}

func withinLimit(what string, names []string) (kept []string, err error) {
	kept = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		tooLong := keyspace.CheckKey(name)
		if tooLong != nil {
			err = fmt.Errorf("%s %w", what, tooLong)
		}
		return tooLong != nil
	})
	return kept, err
}

// Name is the hash of something that can change: a key, a tag or a whole cache. It has
// a meaning only in this process. A collision costs a load, never a stale read.
type Name uint64

const (
	tagBit Name = 1 // set in the name of a tag, and in no other
	// everything is changed by a message that names all with no cache. It stands for all
	// of L1, and in L2 for every tag.
	everything Name = 0
)

var keySeed, tagSeed, cacheSeed = maphash.MakeSeed(), maphash.MakeSeed(), maphash.MakeSeed()

// KeyName returns the name of a key.
func KeyName(cache, key string) Name {
	return (CacheName(cache) ^ Name(maphash.String(keySeed, key))) &^ tagBit
}

// TagName returns the name of a tag.
func TagName(tag string) Name { return Name(maphash.String(tagSeed, tag)) | tagBit }

// CacheName returns the name that a Clear of the cache changes.
func CacheName(cache string) Name { return Name(maphash.String(cacheSeed, cache)) &^ tagBit }

// A target is one thing to invalidate: a key, a tag, all keys of a cache, or all
// tags.
type target struct {
	cache string // empty for tags
	name  string // empty if all
	all   bool
}

// widened returns the target that covers t and all of its kind.
func (t target) widened() target { return target{cache: t.cache, all: true} }

// bytes is about what it costs to remember t.
func (t target) bytes() int { return 128 + len(t.name) }

func (t target) hash() Name {
	switch {
	case t.all && t.cache == "":
		return everything
	case t.all:
		return CacheName(t.cache)
	case t.cache == "":
		return TagName(t.name)
	default:
		return KeyName(t.cache, t.name)
	}
}

func namesOf(targets []target) []Name {
	names := make([]Name, len(targets))
	for i, t := range targets {
		names[i] = t.hash()
	}
	return names
}

// targets copies m's strings, which may lie in a buffer that the caller uses again.
func (m Message) targets() []target {
	m.Cache = strings.Clone(m.Cache)
	targets := m.borrowedTargets()
	for i := range targets {
		targets[i].name = strings.Clone(targets[i].name)
	}
	return targets
}

func (m Message) borrowedTargets() []target {
	targets := make([]target, 0, len(m.Keys)+len(m.Tags)+1)
	if m.All {
		targets = append(targets, target{cache: m.Cache, all: true})
	}
	for _, key := range m.Keys {
		targets = append(targets, target{cache: m.Cache, name: key})
	}
	for _, tag := range m.Tags {
		targets = append(targets, target{name: tag})
	}
	return targets
}

// messages gathers each run of targets that are of one cache, or are tags.
func messages(targets []target) []Message {
	var ms []Message
	for _, t := range targets {
		if len(ms) == 0 || ms[len(ms)-1].Cache != t.cache {
			ms = append(ms, Message{Cache: t.cache})
		}
		switch m := &ms[len(ms)-1]; {
		case t.all:
			m.All = true
		case t.cache == "":
			m.Tags = append(m.Tags, t.name)
		default:
			m.Keys = append(m.Keys, t.name)
		}
	}
	return ms
}

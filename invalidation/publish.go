// Package invalidation keeps every process's L1 coherent.
//
// An invalidation deletes keys in Redis and then announces them. Announcements
// form a numbered chain, so a subscriber sees when it has missed one, and a
// heartbeat that reads the head of the chain proves how current its L1 is.
//
// Programs need only Publish, Watch and Message. The rest serves package tier, and
// may change.
package invalidation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l2"
)

// Message says what to invalidate.
type Message struct {
	Prefix string // as in tier.ClientConfig
	Cache  string // as in tier.Config; needed for Keys and All

	Keys []string // as Config.Key spells them; integers in decimal
	Tags []string // in every cache of the prefix
	All  bool     // every key of Cache
}

// Publish invalidates from a process that writes the database and holds no cache.
// Call it after the write has committed. Once it returns nil, no load that began
// before the call stays in either tier. It does not retry: after an error, call
// it again. A key or tag that is too long is an error, and the others still go out.
func Publish(ctx context.Context, rdb redis.UniversalClient, m Message) error {
	if m.Cache != "" || m.All || len(m.Keys) > 0 {
		if err := l2.CheckName(m.Cache); err != nil {
			return fmt.Errorf("invalidation: Message.Cache %w", err)
		}
	}
	store, err := l2.Open(rdb, m.Prefix)
	if err != nil {
		return fmt.Errorf("invalidation: %w", err)
	}
	defer store.Close()

	m, tooLong := m.WithinLimits()
	deleted, _, err := remove(ctx, store, m.targets())
	err = cmp.Or(err, store.Announce(ctx, encode("", deleted)))
	if err = errors.Join(err, tooLong); err != nil {
		return fmt.Errorf("invalidation: %w", err)
	}
	return nil
}

// Watch calls seen for each invalidation under a prefix, and ready once it is
// subscribed. It returns when ctx ends or the connection fails. A Message with All
// and no Cache stands for an announcement that makes subscribers drop everything.
func Watch(ctx context.Context, rdb redis.UniversalClient, prefix string, ready func(), seen func(Message)) error {
	store, err := l2.Open(rdb, prefix)
	if err != nil {
		return fmt.Errorf("invalidation: %w", err)
	}
	defer store.Close()
	return store.Listen(ctx, l2.Patience, ready, func(payload string) {
		if a, ok := parse(payload); ok && a.numbered() {
			for _, m := range messages(a.targets) {
				m.Prefix = prefix
				seen(m)
			}
		}
	})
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
		tooLong := l2.CheckKey(name)
		if tooLong != nil {
			err = fmt.Errorf("%s %w", what, tooLong)
		}
		return tooLong != nil
	})
	return kept, err
}

// remove deletes targets from Redis.
func remove(ctx context.Context, store *l2.Store, targets []target) (deleted, failed []target, err error) {
	keys, single := make([]string, 0, len(targets)), make([]target, 0, len(targets))
	for _, t := range targets {
		key := store.TagPrefix() + t.name
		if t.cache != "" {
			key = store.KeyPrefix(t.cache) + t.name
		}
		if !t.all {
			keys, single = append(keys, key), append(single, t)
		} else if sweepErr := store.DeleteAll(ctx, key); sweepErr != nil {
			failed, err = append(failed, t), sweepErr
		} else {
			deleted = append(deleted, t)
		}
	}
	deleted = slices.Grow(deleted, len(single))
	left, deleteErr := store.Delete(ctx, keys)
	for i, t := range single {
		if len(left) > 0 && left[0] == i {
			failed, left = append(failed, t), left[1:]
		} else {
			deleted = append(deleted, t)
		}
	}
	return deleted, failed, cmp.Or(err, deleteErr)
}

// Package invalidation lets a program that holds no cache invalidate the caches of
// others, and watch what is invalidated.
package invalidation

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/keyspace"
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
		if err := keyspace.CheckName(m.Cache); err != nil {
			return fmt.Errorf("invalidation: Message.Cache %w", err)
		}
	}
	store, err := keyspace.Open(rdb, m.Prefix)
	if err != nil {
		return fmt.Errorf("invalidation: %w", err)
	}
	defer store.Close()

	valid, tooLong := bus.Message(m).WithinLimits()
	if err := errors.Join(bus.Publish(ctx, store, valid), tooLong); err != nil {
		return fmt.Errorf("invalidation: %w", err)
	}
	return nil
}

// Watch calls seen for each invalidation under a prefix, and ready once it is
// subscribed. It returns when ctx ends or the connection fails. A Message with All
// and no Cache stands for an announcement that makes subscribers drop everything.
func Watch(ctx context.Context, rdb redis.UniversalClient, prefix string, ready func(), seen func(Message)) error {
	store, err := keyspace.Open(rdb, prefix)
	if err != nil {
		return fmt.Errorf("invalidation: %w", err)
	}
	defer store.Close()
	return bus.Watch(ctx, store, ready, func(m bus.Message) {
		m.Prefix = prefix
		seen(Message(m))
	})
}

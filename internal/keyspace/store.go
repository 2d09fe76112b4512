// Package keyspace is the keys of one prefix in Redis: their names, batched reads, leases,
// and the tokens of tags. docs/wire-format.md describes what they hold.
package keyspace

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/pipe"
)

// Patience is how long a Store from Open waits for a silent node.
const Patience = 5 * time.Second

// Options configures a Store. Every field is required.
type Options struct {
	Prefix  string        // valid by CheckName
	Timeout time.Duration // how long an exchange waits for a silent node
	Logger  *slog.Logger
}

// Store is one process's access to the keys of one prefix. It is safe for
// concurrent use.
type Store struct {
	pipe                  *pipe.Pipe
	prefix, head, channel string
	spareBatches          sync.Pool
}

// New returns a Store on a standalone, Sentinel or Cluster client. It does no I/O.
func New(rdb redis.UniversalClient, o Options) (*Store, error) {
	head := headKey(o.Prefix)
	p, err := pipe.New(rdb, pipe.Options{Prefix: o.Prefix, Home: head, Timeout: o.Timeout, Logger: o.Logger})
	if err != nil {
		return nil, err
	}
	return &Store{pipe: p, prefix: o.Prefix, head: head, channel: channelName(o.Prefix, p.DB())}, nil
}

// Open is New for a program with no source to fall back on: the Store is patient,
// and logs nothing.
func Open(rdb redis.UniversalClient, prefix string) (*Store, error) {
	if err := CheckName(prefix); err != nil {
		return nil, fmt.Errorf("the Prefix %w", err)
	}
	if rdb == nil {
		return nil, errors.New("the Redis client is nil")
	}
	return New(rdb, Options{Prefix: prefix, Timeout: Patience, Logger: slog.New(slog.DiscardHandler)})
}

// Close fails what is unfinished and stops the Store's goroutines.
func (s *Store) Close() { s.pipe.Close() }

// Pipe returns the Store's way to Redis, which the invalidation bus shares.
func (s *Store) Pipe() *pipe.Pipe { return s.pipe }

// HeadKey returns the key of the head of the invalidation chain.
func (s *Store) HeadKey() string { return s.head }

// Channel returns the Pub/Sub channel of invalidations, which is in the head's slot.
func (s *Store) Channel() string { return s.channel }

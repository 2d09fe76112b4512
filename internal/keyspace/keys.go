package keyspace

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// The longest names, in bytes.
const (
	MaxNameBytes = 128     // of a prefix or a cache
	MaxKeyBytes  = 8 << 10 // of a key or a tag
)

// CheckName returns an error unless name can be a prefix or a cache's name. The
// few characters allowed mean nothing to a SCAN pattern, an ACL or a cluster.
func CheckName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
	switch {
	case name == "":
		return errors.New("is required")
	case len(name) > MaxNameBytes:
		return fmt.Errorf("has %d bytes, over the limit of %d", len(name), MaxNameBytes)
	case strings.Trim(name, allowed) != "":
		return fmt.Errorf("is %q, but may hold only letters, digits, '_', '.' and '-'", name)
	}
	return nil
}

// CheckKey returns an error if a key or a tag is too long. Any bytes are allowed.
func CheckKey(key string) error {
	if len(key) > MaxKeyBytes {
		return fmt.Errorf("%.32q... has %d bytes, over the limit of %d", key, len(key), MaxKeyBytes)
	}
	return nil
}

// KeyPrefix returns what precedes a key of the cache in Redis.
func (s *Store) KeyPrefix(cache string) string { return s.prefix + ":" + cache + ":" }

// TagPrefix returns what precedes a tag in the key of its version. No cache has
// an empty name, so this cannot collide with an entry, and nor can the head.
func (s *Store) TagPrefix() string { return s.prefix + "::tag:" }

func headKey(prefix string) string { return prefix + "::head:{" + prefix + "}" }

// channelName shares the head's slot. It names the database, which Pub/Sub ignores.
func channelName(prefix string, db int) string { return headKey(prefix) + ":" + strconv.Itoa(db) }

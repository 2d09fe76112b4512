package tier

import (
	"errors"
	"fmt"
)

var (
	// ErrNotFound means that the source has no such key. A loader returns or wraps
	// it, and that answer is cached for NotFoundTTL. Test for it with errors.Is.
	ErrNotFound = errors.New("tier: not found")

	// ErrQueued means that an invalidation has not reached Redis or the other
	// processes yet. It has taken effect on this Client, which retries it for as
	// long as it lives. The error also wraps the cause.
	ErrQueued = errors.New("tier: invalidation is queued")

	// ErrClosed is returned by every call on a closed Client and its caches.
	ErrClosed = errors.New("tier: client is closed")
)

// notFoundError is how a cache reports ErrNotFound. Its type tells a loader's own
// answer from that of a Get which the loader made for some other key.
type notFoundError struct{ cache string }

func (e *notFoundError) Error() string { return "tier: " + e.cache + ": not found" }
func (e *notFoundError) Unwrap() error { return ErrNotFound }

// errorf returns an error that names the cache.
func (c *Cache[K, V]) errorf(format string, args ...any) error {
	return fmt.Errorf("tier: %s: %w", c.cfg.Name, fmt.Errorf(format, args...))
}
